"""Keeps secrets out of everything that a run folder holds."""

from __future__ import annotations

import re
from collections.abc import Mapping

HIDDEN = "***"
SHORTEST_SECRET = 6
"""Hiding every `1` or `true` in a log would ruin it, and protect nothing."""

_SECRET_NAME = re.compile(
    r"(^|_)(\w*(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY)|KEY|PASS|AUTH)(_|$)",
    re.IGNORECASE,
)
_URL_USER = re.compile(r"(?<=://)[^/\s]{1,4096}(?=@)")
_URL_KEY = re.compile(r"([?&][\w-]{0,40}(?:token|key|secret|password|signature|sig)=)[^&\s]+", re.IGNORECASE)


def is_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not re.fullmatch(
        r"[0-9]{0,5}|true|false", value, re.IGNORECASE
    )


def secrets_in(variables: Mapping[str, str], shortest: int = SHORTEST_SECRET) -> list[str]:
    """Longest first, so that a secret that holds another is hidden whole."""
    found = {value for name, value in variables.items() if is_secret(name, value)}
    return sorted((value for value in found if len(value) >= shortest), key=len, reverse=True)


def redact(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return _URL_KEY.sub(rf"\1{HIDDEN}", _URL_USER.sub(HIDDEN, text)) if "://" in text else text


def secret_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Those that are a secret, or a URL with one in it."""
    return {
        name: value for name, value in variables.items() if redact_variables({name: value})[name] != value
    }


def redact_variables(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: HIDDEN if is_secret(name, value) else redact(value, []) for name, value in variables.items()
    }
