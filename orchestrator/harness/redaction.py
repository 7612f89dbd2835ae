"""Decide which variables may be shown, and remove the values of the others from text."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cache

HIDDEN = "***"
SHORTEST_HIDDEN = 8
"""Hiding every `1` or `true` in a log would ruin it, and protect nothing."""
SHORTEST_PASSWORD = 6
SHORTEST_LINE = 4

_TUNING_PREFIXES = (
    "NCCL_", "RCCL_", "HCCL_", "CCL_", "GLOO_", "UCX_", "UCC_", "FI_", "OFI_", "SHARP_", "NVSHMEM_",  # fabrics
    "OMPI_MCA_", "I_MPI_", "MPICH_",
    "OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "DNNL_", "ONEDNN_", "MALLOC_", "LD_", "LC_",  # the CPU and libc
    "CUDA_", "CUBLAS_", "CUBLASLT_", "CUDNN_", "NVIDIA_", "NVTE_",
    "HSA_", "HIP_", "HIPBLASLT_", "ROCR_", "ROCM_", "ROCBLAS_", "MIOPEN_",
    "ZE_", "ZES_", "SYCL_", "ONEAPI_", "IPEX_", "HABANA_", "PT_HPU_",
    "TORCH_", "TORCHINDUCTOR_", "TORCHDYNAMO_", "PYTORCH_", "TRITON_", "XLA_", "JAX_",
)  # fmt: skip
_TUNING_NAMES = {
    "PYTHONPATH", "PYTHONHASHSEED", "PYTHONMALLOC", "PYTHONOPTIMIZE", "PYTHONWARNINGS", "PYTHONUTF8", "PATH",
    "LANG", "TZ", "MASTER_ADDR", "MASTER_PORT", "GPU_MAX_HW_QUEUES", "TOKENIZERS_PARALLELISM", "HF_HUB_OFFLINE",
}  # fmt: skip
_SESSION_PREFIXES = ("SLURM_", "SLURMD_", "PBS_", "LSB_")
_SESSION_NAMES = {"USER", "LOGNAME", "HOST", "HOSTNAME", "TERM", "COLORTERM", "SSH_CLIENT", "SSH_CONNECTION"}
_SECRET_NAME = re.compile(
    r"(^|_)(\w*(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|AUTHORIZATION|WEBHOOK)"
    r"|KEY|PASS|AUTH|PAT|JWT|COOKIE)(_|$)|_PWD$",
    re.IGNORECASE,
)
_JUDGED_FACTS = ("devices", "precision")
"""A variable may happen to hold a device's id or a precision's name, and the result depends on these."""
# Both stop at the end of a JSON string, or they would take the figures that follow it on the line.
_URL_USER = (
    r'(?<=://)((?:(?!"[,:}\]])[^/\s]){1,4096}|[^/\s:@"]{1,256}:(?!\d+/)(?:(?!"[,:}\]])[^\s@]){1,256})'
    r"(?=@(?!sha256:))"
)
_URL_KEY = r'(?i)([?&][\w-]{0,40}(?:token|key|secret|password|signature|sig)=)(?:(?!"[,:}\]])[^&\s])+'
_NUMBERS = r"\d{1,15}(\.\d{1,15})?(\s\d{1,15}(\.\d{1,15})?)*"
_GO_JSON = {ord(sign): f"\\u{ord(sign):04x}" for sign in "&<>"}
_XML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def is_tuning(name: str, value: str) -> bool:
    """Return whether a variable is a known setting of a framework or a library, whose value may be shown."""
    is_known = name in _TUNING_NAMES or name.startswith(_TUNING_PREFIXES)
    return is_known and not is_secret(name, value) and redact(value, []) == value


def is_secret(name: str, value: str) -> bool:
    """Return whether a variable's name says that it holds a secret. Other variables may hold one too."""
    return bool(_SECRET_NAME.search(name)) and not re.fullmatch(r"(?i)[0-9]{0,5}|true|false", value)


def spellings(hidden: Mapping[str, str]) -> list[str]:
    """Return the ways in which a log may spell these variables' values, or those of this process's secrets.

    The longest come first, so that a value that holds another is removed whole.
    """
    return _spellings_of(value for _, value in _removable(hidden))


def spellings_among_figures(hidden: Mapping[str, str]) -> tuple[list[str], list[re.Pattern[str]]]:
    """Return what to remove from output that figures are read from: spellings, and a pattern for each number.

    A figure may hold the digits of a hidden size, or equal it. So a number is removed only after its variable's
    name or, if that name marks a secret, wherever it is not part of a longer number.
    """
    texts, numbers = [], []
    for name, value in _removable(hidden):
        if re.fullmatch(_NUMBERS, value):
            before = r"(?<![\d.])|%\d\d" if is_secret(name, value) else rf"\b{re.escape(name)}\W{{1,6}}"
            numbers.append(re.compile(rf"({before}){re.escape(value)}(?!\.?\d)"))
        else:
            texts.append(value)
    return _spellings_of(texts), numbers


def inherited(public: Container[str]) -> dict[str, str]:
    """Return this process's variables that are neither public, nor known, nor the path of a file."""
    return {
        name: value
        for name, value in os.environ.items()
        if len(value) >= SHORTEST_PASSWORD
        and not (name in public or is_tuning(name, value) or name in _SESSION_NAMES)
        and not name.startswith(_SESSION_PREFIXES)
        and not (value.startswith("/") and os.path.lexists(value.partition(os.pathsep)[0]))
    }


def redact(text: str, secrets: list[str]) -> str:
    """Return the text with `***` in place of these spellings, and of any password or key in a URL."""
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return re.sub(_URL_KEY, rf"\1{HIDDEN}", re.sub(_URL_USER, HIDDEN, text)) if "://" in text else text


def redact_facts(path: str, secrets: list[str]) -> None:
    """Remove these spellings from the texts in a facts.json, which go on into the result and the reports."""

    def cleaned(value: object) -> object:
        if isinstance(value, dict):
            return {redact(key, secrets): cleaned(item) for key, item in value.items()}
        if isinstance(value, list):
            return [cleaned(item) for item in value]
        return redact(value, secrets) if isinstance(value, str) else value

    with (  # a broken file is left for the host to judge
        contextlib.suppress(OSError, ValueError, AttributeError, RecursionError),
        open(os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK), "r+b") as file,
    ):
        facts = json.loads(file.read(16 << 20))
        clean = {key: value if key in _JUDGED_FACTS else cleaned(value) for key, value in facts.items()}
        if (text := json.dumps(clean)) != json.dumps(facts):
            file.seek(0)
            file.truncate(file.write(text.encode()))


def _removable(hidden: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    named = [(name, value) for name, value in os.environ.items() if is_secret(name, value)]
    for name, value in (*named, *hidden.items()):
        if len(value) >= (SHORTEST_PASSWORD if is_secret(name, value) else SHORTEST_HIDDEN):
            yield name, value


def _spellings_of(values: Iterable[str]) -> list[str]:
    found = {spelling for value in values for part in _parts(value) for spelling in _escaped(part)}
    return sorted(found, key=len, reverse=True)


def _parts(value: str) -> set[str]:
    """Return a value, and the pieces in which a program may print it: lines, wrapped words, and a password."""
    lines = [line.strip() for line in value.splitlines()]
    words = [*value.split(), *re.findall(r"^(?:\w+://)?[^:/]*:(.+)@", value)]
    return {
        value,
        *(line for line in lines if len(line) >= SHORTEST_LINE),
        *(word for word in words if len(word) >= SHORTEST_HIDDEN),
    }


@cache
def _escaped(text: str) -> frozenset[str]:
    return frozenset(_escapes(text))


def _escapes(text: str) -> Iterator[str]:
    if re.fullmatch(r"[\w.-]+", text, re.ASCII):
        yield text
        return
    raw = os.fsencode(text)
    quoted = {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
    # Python escapes a single quote only in a string that also holds a double one.
    quoted |= {form(each)[1:-cut] for form in (repr, ascii) for each, cut in ((text, 1), (f'{text}"', 2))}
    quoted |= {repr(raw)[2:-1], repr(raw + b'"')[2:-2]}
    yield from (raw.decode(errors="replace"), *quoted, *(json.dumps(each)[1:-1] for each in quoted))
    yield from (text.replace("'", "'\"'\"'"), text.replace("'", "'\\''"), re.sub(r'([\\"$`])', r"\\\1", text))
    yield re.sub(r"""([ !"$&'()*,;<>?[\\\]^`{|}])""", r"\\\1", text)  # bash's %q
    for each in (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]):
        yield from (each.replace("/", r"\/"), each.translate(_GO_JSON))  # as by PHP and json-c, and by Go
    yield from (text.translate(_XML), text.translate(_XML).replace('"', "&quot;").replace("'", "&#x27;"))
    for unsafe in (rb"[^\w.~-]", rb"[^\w.~/-]", rb"[^\w.~!*'()-]"):  # as by Python twice, and by JavaScript
        for form in (b"%%%02X", b"%%%02x"):
            encoded = re.sub(unsafe, lambda match: form % match[0][0], raw).decode()  # noqa: B023
            yield from (encoded, encoded.replace("%20", "+"))
