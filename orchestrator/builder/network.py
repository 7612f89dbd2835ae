"""Read the host's proxy, mirror and CA certificate settings, and hide their passwords in logs."""

from __future__ import annotations

import os
import re
import sys
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from orchestrator.catalog.secret_args import has_secret
from orchestrator.errors import InputError
from orchestrator.harness.redaction import SHORTEST_PASSWORD, redact

if TYPE_CHECKING:
    import requests

TORCH_INDEX = "https://download.pytorch.org/whl"
REACH_SECONDS = 15
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
_LOGIN = re.compile(r"(?:^|\s|://)([^\s:/]*):(?!//)(\S+)@(?!sha256:)")


def redacted(text: str) -> str:
    """Return the text without the logins in its URLs, and without this process's passwords in any spelling."""
    return redact(text, _passwords(tuple(os.environ.items())))


@lru_cache(maxsize=1)
def _passwords(variables: tuple[tuple[str, str], ...]) -> list[str]:
    """Return the secrets in the variables and in pip's settings, longest first.

    A tool may print a proxy with no scheme, or the part of a password before a slash, which no pattern finds.
    A short password is hidden only after its user's name, since hiding it everywhere would ruin a log.
    """
    found: set[str] = set()
    for name, value in (*variables, *uv_settings().items()):
        if logins := _LOGIN.findall(value):
            for user, password in logins:
                pieces = (password, *re.split("[/?#@]", password))
                found |= {f"{user}:{password}", *(each for each in pieces if len(each) >= SHORTEST_PASSWORD)}
        elif name != "PWD" and len(value) >= SHORTEST_PASSWORD and has_secret({name: value}):
            found.add(value)
    spellings = {each for secret in found for each in (secret, unquote(secret), quote(secret, safe=""))}
    return sorted(spellings, key=len, reverse=True)


def torch_index(folder: str) -> str:
    """Return the URL of one folder of PyTorch's package index, or of its mirror."""
    return f"{(os.environ.get('ORCH_TORCH_INDEX') or TORCH_INDEX).rstrip('/')}/{folder}"


def conda_channel() -> str:
    """Return the name of the channel conda-forge, or the URL of its mirror."""
    return os.environ.get("ORCH_CONDA_MIRROR") or "conda-forge"


def apt_mirror() -> str | None:
    return os.environ.get("ORCH_APT_MIRROR") or None


def through_hub_mirror(reference: str) -> str:
    """Return the name to pull an image by: Docker Hub's go through ORCH_HUB_MIRROR, if it is set."""
    mirror = os.environ.get("ORCH_HUB_MIRROR", "").rstrip("/")
    if "@" in mirror:
        raise InputError(
            "ORCH_HUB_MIRROR takes HOST[/PATH], with no password.", "Run `docker login` instead."
        )
    first, slash, _ = reference.partition("/")
    if slash and (first == "localhost" or re.search("[.:]", first)):
        return reference
    return f"{mirror or 'docker.io'}/{reference if slash else f'library/{reference}'}"


def ca_bundle() -> Path | None:
    """Return the CA bundle that the user named, if any."""
    named = [*(os.environ.get(name) for name in _CA_VARIABLES), _pip_setting("cert")]
    return next((Path(path).absolute() for path in named if path and Path(path).is_file()), None)


def proxies() -> dict[str, str]:
    """Return the proxy variables in both letter cases, since apt reads one and other tools the other."""
    found = {name: os.environ.get(name) or os.environ.get(name.upper()) for name in _PROXY_VARIABLES}
    for name in ("http_proxy", "https_proxy"):
        if (address := found[name]) and "://" not in address:  # curl and uv assume this scheme; apt doesn't
            found[name] = f"http://{address}"
    return {case: value for name, value in found.items() if value for case in (name, name.upper())}


def uv_settings() -> dict[str, str]:
    """Return pip's and the system's index and certificate settings as uv's variables."""
    bundle = ca_bundle()
    settings = {"SSL_CERT_FILE": str(bundle)} if bundle else {"UV_SYSTEM_CERTS": "1"}
    if not {"UV_DEFAULT_INDEX", "UV_INDEX_URL"} & os.environ.keys():
        settings["UV_DEFAULT_INDEX"] = _pip_setting("index-url")
    settings["UV_EXTRA_INDEX_URL"] = _pip_setting("extra-index-url")
    settings["UV_INSECURE_HOST"] = _pip_setting("trusted-host")
    return {name: " ".join(value.splitlines()) for name, value in settings.items() if value}


def unreachable(url: str) -> str | None:
    """Return why a URL can't be fetched, or None. uv would retry for a long time, and then say less."""
    import requests

    try:
        with session().get(url, stream=True, timeout=REACH_SECONDS) as response:
            return None if response.ok else f"HTTP {response.status_code}"
    except requests.RequestException as error:
        return explain(error)


def explain(error: Exception) -> str:
    """Return the cause of a failed request in a few words, without its URL."""
    import requests

    if isinstance(error, requests.HTTPError):
        return f"HTTP {error.response.status_code}"
    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate is not trusted; name your organization's CA bundle in SSL_CERT_FILE"
    return "no answer in time" if isinstance(error, requests.Timeout) else "no connection"


def system_bundle() -> Path | None:
    """Return the system's CA bundle, if Python's ssl module knows one."""
    import ssl

    return Path(path) if (path := ssl.get_default_verify_paths().cafile) else None


def session() -> requests.Session:
    """Return an HTTP session that trusts the site's CA. By itself, requests ignores SSL_CERT_FILE and the system's."""
    import requests

    made = requests.Session()
    if bundle := ca_bundle() or system_bundle():
        # With each request, since REQUESTS_CA_BUNDLE would win over the session's own `verify`.
        made.request = partial(made.request, verify=str(bundle))  # type: ignore[method-assign]
    return made


def _pip_setting(name: str) -> str:
    import configparser

    if value := os.environ.get(f"PIP_{name.upper().replace('-', '_')}"):
        return value
    home = os.path.expanduser("~")  # noqa: PTH111 (Path.home raises for a user with no passwd entry)
    user = os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
    files = ["/etc/pip.conf", f"{home}/.pip/pip.conf", f"{user}/pip/pip.conf", f"{sys.prefix}/pip.conf"]
    parser = configparser.RawConfigParser()
    try:
        parser.read([*files, os.environ.get("PIP_CONFIG_FILE", "")])
    except (configparser.Error, UnicodeError):  # a malformed pip.conf counts as empty
        return ""
    return parser.get("install", name, fallback="") or parser.get("global", name, fallback="")
