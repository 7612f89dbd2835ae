"""Refuse arguments that look like secrets, because every plan, report and kit stores its arguments."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Annotated, TypeVar

from pydantic import AfterValidator

from orchestrator.schema.fields import Arguments

T = TypeVar("T")
REMEDY = "Arguments are stored in plans, reports and kits. Pass it with --env NAME, and read it from there."

_SECRET_WORDS = re.compile(
    r"\w*(password|passwd|passphrase|secret|apikey|apitoken)|credentials?|authorization"
)
_AMBIGUOUS_WORDS = {"auth", "bearer", "cookie", "jwt", "key", "pass", "pat", "pw", "pwd", "token", "webhook"}
"""As in `eos_token`, `image_key` and `forward_pass`. They need one of _QUALIFIERS before them, or a random value."""
_QUALIFIERS = re.compile(
    r"access|account|admin|anthropic|api|app|auth|aws|azure|bearer|bot|client|comet|database|db|deploy|encryption"
    r"|face|gh|github|gitlab|hf|hub|huggingface|licen[cs]e|login|mysql|neptune|ngc|oauth|openai|private|proxy"
    r"|refresh|registry|s3|sas|session|signing|slack|smtp|ssh|wandb"
)
_ABOUT_A_SECRET = re.compile(
    r"bits|dim|dir|env|field|file|header|id|len|length|method|mode|name|path|size|source|store|type|var"
)
"""A last word that makes the value a fact about a secret, as in `password_file`."""
_HARMLESS_VALUE = re.compile(
    r"|auto|default|empty|false|no|none|null|true|yes|[-+]?[\d._]+(e[-+]?\d+)?"
    r"|\$\w+|\$\{\w+\}|<[^<>]*>|\[\w*\]",
    re.I,
)
_RANDOM_VALUE = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?=.*[A-Za-z\d]{16})[\w+/=.-]{20,}")
_HEX_VALUE = re.compile(r"[\da-f-]{32,}")
_SECRET_VALUE = re.compile(
    r"""
    (?<![A-Za-z\d])(
        hf_[A-Za-z\d]{30} | gh[opsur]_[A-Za-z\d]{30} | github_pat_\w{30} | glpat-[\w-]{20} | nvapi-[\w-]{30}
      | sk-(ant-|proj-)[\w-]{30} | sk-[A-Za-z\d]{30} | [rs]k_live_\w{20} | xox[abeprs]-[\w-]{20} | pypi-AgE[\w-]{30}
      | A[KS]IA[A-Z\d]{16} | AIza[\w-]{35} | ya29\.[\w-]{30} | wandb_v1_\w{30} | eyJ[\w-]{8,999}\.eyJ[\w-]{8}
      | Bearer\ (?=[\w.+/=-]{0,99}\d)[\w.+/=-]{16}
    )
    | -----BEGIN\ [A-Z ]{0,20}PRIVATE\ KEY
    | hooks\.slack\.com/services/\w | discord(app)?\.com/api/webhooks/\d | \.webhook\.office\.com/\w
    | https?://(?=[\w-]{0,99}\d)[\w-]{20,256}@                    # a token in place of a URL's user
    | ://[^\s/:@"]{0,256}:(?!\d+[/?"]|\$)[^\s@]{1,256}@(?!sha256:)     # a URL's password, and not a port or a tag
    | (?<![^\s=])[\w.-]{1,64}:(?!//|\$)[^\s@]{1,256}@(?!sha256:)[\w.-]+:\d   # the same with no scheme
    | [?&](sig|signature|key|X-Amz-Signature|X-Goog-Signature)=[^&\s$]{16}
    """,
    re.VERBOSE,
)
_ASSIGNMENT = re.compile(r"""(?<![\w.-])(?=(?:([\w.-]{1,80})=|(--[\w.-]{1,80})\s+(?!-))["']?([^\s;&"']+))""")
"""`NAME=VALUE` or `--name VALUE` inside a text, such as a command line, a query or a connection string."""
_FIELD = re.compile(
    r"""["']([\w.-]{1,80})["']\s*:\s*["']([^"']+)|^([\w-]{1,80}): (?:(?:Basic|Bearer|Token) )?(\S{6,})$"""
)
"""`"name": "value"` inside a text of JSON, or a whole text that is an HTTP header."""


def secret_arguments(value: object, path: Sequence[str] = ()) -> Iterator[str]:
    """Yield the dotted name of each argument in `value`, at any depth, that looks like a secret.

    Its name or its value can give it away. Numbers never do, nor do hashes and models' names.
    """
    name = ".".join(path)
    match value:
        case dict():
            for key, item in value.items():
                if _SECRET_VALUE.search(key):
                    yield name
                else:
                    yield from secret_arguments(item, (*path, key))
        case list() | tuple():
            for before, item in pairwise(("", *value)):
                option = isinstance(before, str) and re.fullmatch(r"--?[A-Za-z][\w.-]*", before)
                is_its_value = option and not str(item).startswith("-")
                yield from secret_arguments(item, (*path, before) if is_its_value else path)
        case str():
            inner = ((a or b, text) for a, b, text in _ASSIGNMENT.findall(value))
            fields = ((a or b, c or d) for a, c, b, d in _FIELD.findall(value))
            if _SECRET_VALUE.search(value) or any(
                _is_named_secret(*each) for each in [(name, value), *inner, *fields]
            ):
                yield name


def has_secret(value: object) -> bool:
    """Return whether a text, a list of words or a mapping of arguments holds what looks like a secret."""
    return next(secret_arguments(value), None) is not None


def refuse_secrets(value: T) -> T:
    """Return arguments or a command as they are, or raise a ValueError that names the secrets but not their values."""
    if names := list(dict.fromkeys(secret_arguments(value))):
        raise ValueError(
            f"{' and '.join(name or 'a word of it' for name in names)} looks like a secret. {REMEDY}"
        )
    return value


PublicArguments = Annotated[Arguments, AfterValidator(refuse_secrets)]
"""A program's arguments in a user's file, none of which looks like a secret."""


def _is_named_secret(name: str, value: str) -> bool:
    words = re.findall(r"[a-z][a-z\d]*", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    if not words or _ABOUT_A_SECRET.fullmatch(words[-1]) or _HARMLESS_VALUE.fullmatch(value.strip()):
        return False
    if "webhook" in words and re.match(r"https?://[^/]+/.*[\w-]{12}", value):
        return True
    if "proxy" in words and re.match(r"[^\s/:@]+:(?!//|\$)\S+@", value):
        return True
    for before, word in pairwise(("", *words)):
        if _SECRET_WORDS.fullmatch(word) or (word in _AMBIGUOUS_WORDS and _QUALIFIERS.fullmatch(before)):
            return True
    # Under `key`, hexadecimal digits are more often a hash.
    is_random = _RANDOM_VALUE.fullmatch(value) or (words[-1] != "key" and _HEX_VALUE.fullmatch(value))
    return words in (["token"], ["pwd"]) or (words[-1] in _AMBIGUOUS_WORDS and bool(is_random))
