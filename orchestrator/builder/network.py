"""How this site reaches packages and images: proxies, mirrors and certificates, all read from the host."""

from __future__ import annotations

import configparser
import os
import re
import sys
from pathlib import Path

from orchestrator.harness.redaction import redact

TORCH_INDEX = "https://download.pytorch.org/whl"
REACH_SECONDS = 15
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")


def redacted(text: str) -> str:
    """Text less the user names and passwords in its URLs."""
    return redact(text, [])


def torch_index(folder: str) -> str:
    return f"{(os.environ.get('ORCH_TORCH_INDEX') or TORCH_INDEX).rstrip('/')}/{folder}"


def apt_mirror() -> str | None:
    return os.environ.get("ORCH_APT_MIRROR") or None


def through_hub_mirror(reference: str) -> str:
    """Where to pull one of Docker Hub's images from. Other registries' images are left as they are."""
    mirror = os.environ.get("ORCH_HUB_MIRROR", "").rstrip("/")
    first, slash, _ = reference.partition("/")
    if slash and (first == "localhost" or re.search("[.:]", first)):
        return reference
    return f"{mirror or 'docker.io'}/{reference if slash else f'library/{reference}'}"


def ca_bundle() -> Path | None:
    named = [*(os.environ.get(name) for name in _CA_VARIABLES), _pip_setting("cert")]
    return next((Path(path).absolute() for path in named if path and Path(path).is_file()), None)


def proxies() -> dict[str, str]:
    """In both letter cases, since apt reads one and other tools the other."""
    found = {name: os.environ.get(name) or os.environ.get(name.upper()) for name in _PROXY_VARIABLES}
    return {case: value for name, value in found.items() if value for case in (name, name.upper())}


def uv_settings() -> dict[str, str]:
    """What a site has told pip or the system, in the words of uv, whose own settings come first."""
    bundle = ca_bundle()
    settings = {"SSL_CERT_FILE": str(bundle)} if bundle else {"UV_SYSTEM_CERTS": "1"}
    if not {"UV_DEFAULT_INDEX", "UV_INDEX_URL"} & os.environ.keys():
        settings["UV_DEFAULT_INDEX"] = _pip_setting("index-url")
    settings["UV_EXTRA_INDEX_URL"] = _pip_setting("extra-index-url")
    settings["UV_INSECURE_HOST"] = _pip_setting("trusted-host")
    return {name: " ".join(value.splitlines()) for name, value in settings.items() if value}


def unreachable(url: str) -> str | None:
    """Why a page can't be had, if it can't. uv would retry for a long time, and then say less."""
    import requests

    try:
        with requests.get(url, stream=True, timeout=REACH_SECONDS, verify=verification()) as response:
            return None if response.ok else f"HTTP {response.status_code}"
    except requests.RequestException as error:
        return explain(error)


def explain(error: Exception) -> str:
    """A failed request in a few words, and none from the URL."""
    import requests

    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate is not trusted; name your site's CA bundle in SSL_CERT_FILE"
    return "no answer in time" if isinstance(error, requests.Timeout) else "no connection"


def system_bundle() -> Path | None:
    import ssl

    return Path(path) if (path := ssl.get_default_verify_paths().cafile) else None


def verification() -> str | bool:
    """The `verify` of requests, which left alone would ignore a CA that the site added to the system."""
    return str(bundle) if (bundle := ca_bundle() or system_bundle()) else True


def _pip_setting(name: str) -> str:
    if value := os.environ.get(f"PIP_{name.upper().replace('-', '_')}"):
        return value
    home = os.path.expanduser("~")  # noqa: PTH111 (Path.home raises for a user with no passwd entry)
    user = os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
    files = ["/etc/pip.conf", f"{home}/.pip/pip.conf", f"{user}/pip/pip.conf", f"{sys.prefix}/pip.conf"]
    parser = configparser.RawConfigParser()
    try:
        parser.read([*files, os.environ.get("PIP_CONFIG_FILE", "")])
    except (configparser.Error, UnicodeError):  # pip's to report
        return ""
    return parser.get("install", name, fallback="") or parser.get("global", name, fallback="")
