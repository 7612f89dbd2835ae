"""Download models from Hugging Face, or from the mirror that HF_ENDPOINT names.

huggingface_hub is not used: it keeps files outside `--base`, and starts a broken download again from zero.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from http import HTTPStatus
from urllib.parse import quote, urljoin, urlsplit

import requests

from orchestrator.builder import network
from orchestrator.builder.weights.source import ModelFile, ModelListing, UnavailableError, wanted_names
from orchestrator.catalog.benchmark import Pretrained
from orchestrator.errors import InputError, NotReadyError
from orchestrator.files import CHUNK_BYTES

TOKEN_VARIABLES = ("HF_TOKEN", "MILABENCH_HF_TOKEN")
DEFAULT_ENDPOINT = "https://huggingface.co"
TIMEOUT_SECONDS = (30, 300)
MAX_REDIRECTS = 5
REFUSALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


class Hub:
    """A client of the Hugging Face Hub's HTTP API."""

    def __init__(self) -> None:
        self._endpoint = (os.environ.get("HF_ENDPOINT") or DEFAULT_ENDPOINT).rstrip("/")
        self._variable = next((name for name in TOKEN_VARIABLES if os.environ.get(name, "").strip()), None)
        self._session = network.session()
        # Sizes and offsets are those of the file, not of a compressed copy.
        self._session.headers["Accept-Encoding"] = "identity"
        if self._variable:
            self._session.auth = _Bearer(self._variable)

    @property
    def remedy(self) -> str:
        token = f"check that {self._variable} holds" if self._variable else "set HF_TOKEN to"
        return (
            f"For a gated model, accept its terms at its URL and {token} a read token of that account. "
            "Or leave out --pretrained: seeded weights need no account."
        )

    def list_files(self, model: Pretrained) -> ModelListing:
        answer = self._request("GET", f"{self._endpoint}/api/models/{model.repository}")
        self._require(answer, model)
        try:
            described = answer.json()
            revision = str(described["sha"])
            names = [str(file["rfilename"]) for file in described["siblings"]]
        except (ValueError, KeyError, TypeError):
            raise self._unreachable("its answer is not a model's description") from None
        files = (self._describe(model, revision, name) for name in wanted_names(model, names))
        return ModelListing(revision, tuple(files))

    def read(self, file: ModelFile, start: int) -> Iterator[bytes]:
        headers = {"Range": f"bytes={start}-"} if start else {}
        try:
            with self._session.get(
                file.location, headers=headers, stream=True, timeout=TIMEOUT_SECONDS
            ) as got:
                if not got.ok:
                    raise ConnectionError(f"the server answered {got.status_code}")
                skip = 0 if got.status_code == HTTPStatus.PARTIAL_CONTENT else start
                for chunk in got.iter_content(CHUNK_BYTES):
                    yield chunk[skip:]
                    skip = max(0, skip - len(chunk))
        except requests.RequestException as error:
            # Its text may hold a signed link to the file.
            raise ConnectionError(f"the transfer broke off ({type(error).__name__})") from None

    def _describe(self, model: Pretrained, revision: str, name: str) -> ModelFile:
        """Return a file's size and checksum.

        Anyone may list a gated model. Only asking for a file shows whether this token may read it.
        """
        url = f"{self._endpoint}/{model.repository}/resolve/{quote(revision, safe='')}/{quote(name)}"
        head = self._request("HEAD", url, follow=False)
        # A large file is described by its redirect to storage; a renamed model redirects within the hub.
        for _ in range(MAX_REDIRECTS):
            if not head.is_redirect or urlsplit(head.headers["Location"]).netloc:
                break
            head = self._request("HEAD", urljoin(head.url, head.headers["Location"]), follow=False)
        self._require(head, model)
        own_size = "" if head.is_redirect else head.headers.get("Content-Length", "")
        size = head.headers.get("X-Linked-Size") or own_size
        # A mirror that serves the file itself gives its digest as the plain ETag, which a proxy may mark as weak.
        tag = head.headers.get("X-Linked-Etag") or head.headers.get("ETag", "")
        digest = re.fullmatch(r'(?:W/)?"?([0-9a-f]{64})"?', tag)
        return ModelFile(name, url, int(size) if size.isdecimal() else None, digest[1] if digest else None)

    def _request(self, method: str, url: str, follow: bool = True) -> requests.Response:
        try:
            return self._session.request(method, url, allow_redirects=follow, timeout=TIMEOUT_SECONDS)
        except requests.RequestException as error:
            raise self._unreachable(network.explain(error)) from None

    def _require(self, response: requests.Response, model: Pretrained) -> None:
        if response.ok:
            return
        if response.status_code not in REFUSALS:
            raise self._unreachable(f"it answered {response.status_code}")
        if response.status_code == HTTPStatus.UNAUTHORIZED and self._variable:
            why = f"refused the token in {self._variable}"
        elif model.gated or response.headers.get("X-Error-Code") == "GatedRepo":
            lacking = "the token's account has no access" if self._variable else "there is no token"
            why = f"is gated, and {lacking}"
        else:
            why = "does not exist, or is private"
        raise UnavailableError(f"{why}: {self._shown}/{model.repository}")

    def _unreachable(self, why: str) -> NotReadyError:
        return NotReadyError(
            f"The model hub at {self._shown} can't be used: {why}.",
            "Check the network and HF_ENDPOINT, or copy the models from a folder with --weights-from.",
        )

    @property
    def _shown(self) -> str:
        """Return the hub's address for messages, without the password that a mirror's may carry."""
        return re.sub(r"(?:(?<=//)|^(?!\w+://)).*@", "", self._endpoint)


class _Bearer(requests.auth.AuthBase):
    """The token for a request. requests drops it on a redirect, so storage servers never see it."""

    def __init__(self, variable: str) -> None:
        self._token = os.environ[variable].strip()
        if not re.fullmatch(r"[!-~]+", self._token):
            raise InputError(
                f"{variable} holds a space or another character that no token has.", "Copy it again."
            )

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request
