"""Read images from a registry with no engine, by the OCI distribution protocol."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import IO, Any, cast

import requests
from docker.auth import load_config, resolve_repository_name
from docker.errors import DockerException
from docker.utils import parse_repository_tag

from orchestrator.builder import network
from orchestrator.builder.oci.layers import StoredImage
from orchestrator.errors import BuildError

TIMEOUT_SECONDS = (network.REACH_SECONDS, 180)
_MANIFESTS = (
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")


class Registry:
    """A read-only client of image registries, for one platform."""

    def __init__(self, platform: str) -> None:
        self._platform = platform
        self._found: dict[str, tuple[_Repository, list[str]]] = {}

    def find(self, reference: str) -> StoredImage | None:
        name, version = parse_repository_tag(reference)
        repository = _Repository(name)
        try:
            manifest = self._manifest(repository, version or "latest")
            config = manifest and repository.get(f"blobs/{manifest['config']['digest']}")
            if not manifest or not config:
                return None
            self._found[reference] = repository, [layer["digest"] for layer in manifest["layers"]]
            return StoredImage.from_config(config.content)
        except (KeyError, TypeError, ValueError) as error:
            raise BuildError(f"{repository.host} doesn't answer as a registry does.") from error

    def open_layer(self, reference: str, index: int) -> IO[bytes]:
        repository, digests = self._found[reference]
        response = repository.get(f"blobs/{digests[index]}")
        if response is None:
            raise BuildError(f"A layer of {reference} is missing.", "Push the image again.")
        response.raw.auto_close = False  # else a buffered reader finds it closed, and not ended
        return cast(IO[bytes], response.raw)

    def _manifest(self, repository: _Repository, version: str) -> dict[str, Any] | None:
        response = repository.get(f"manifests/{version}")
        manifest = response.json() if response else None
        if manifest is None or "manifests" not in manifest:
            return manifest
        for entry in manifest["manifests"]:
            if "{os}/{architecture}".format_map(entry["platform"]) == self._platform:
                response = repository.get(f"manifests/{entry['digest']}")
                return response.json() if response else None
        return None


class _Repository:
    def __init__(self, name: str) -> None:
        self.host, self._name = resolve_repository_name(name)
        address = "registry-1.docker.io" if self.host == "docker.io" else self.host
        # As with Docker, only a registry on this machine may go without TLS.
        self._url = f"{'http' if _LOOPBACK.fullmatch(self.host) else 'https'}://{address}/v2/{self._name}"
        self._session = network.session()
        self._session.headers["Accept"] = ", ".join(_MANIFESTS)

    def get(self, path: str) -> requests.Response | None:
        """Return the response for a path, logging in if asked to, or None if it is not found."""
        try:
            response = self._session.get(f"{self._url}/{path}", stream=True, timeout=TIMEOUT_SECONDS)
            if response.status_code == requests.codes.unauthorized:
                self._log_in(response.headers.get("WWW-Authenticate", ""))
                response = self._session.get(f"{self._url}/{path}", stream=True, timeout=TIMEOUT_SECONDS)
        except requests.RequestException as error:
            raise BuildError(f"{self.host} is out of reach: {network.explain(error)}.") from error
        if response.status_code == requests.codes.not_found:
            return None
        if not response.ok:
            remedy = f"If it is private, run `apptainer registry login docker://{self.host}`."
            raise BuildError(f"{self.host} refused {self._name}: HTTP {response.status_code}.", remedy)
        return response

    def _log_in(self, challenge: str) -> None:
        credentials = _credentials(self.host)
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer") or "realm" not in fields:
            self._session.auth = credentials
            return
        asked = {"service": fields.get("service"), "scope": f"repository:{self._name}:pull"}
        self._session.headers.pop("Authorization", None)
        answer = self._session.get(fields["realm"], params=asked, auth=credentials, timeout=TIMEOUT_SECONDS)
        if answer.ok:
            token = answer.json().get("token") or answer.json().get("access_token")
            self._session.headers["Authorization"] = f"Bearer {token}"


def _credentials(host: str) -> tuple[str, str] | None:
    """Return a registry's user and password: from Apptainer's variables, or else from a saved login."""
    user, password = (os.environ.get(f"APPTAINER_DOCKER_{part}") for part in ("USERNAME", "PASSWORD"))
    if user and password:
        return user, password
    files = [
        os.path.expanduser("~/.apptainer/docker-config.json"),  # noqa: PTH111 (never raises)
        os.environ.get("REGISTRY_AUTH_FILE") or f"{os.environ.get('XDG_RUNTIME_DIR')}/containers/auth.json",
    ]
    for file in (*(file for file in files if Path(file).is_file()), None):
        try:
            saved = load_config(file).resolve_authconfig(host) or {}
        except DockerException:  # a credential helper that isn't installed here
            continue
        saved = {key.lower(): value for key, value in saved.items()}
        if saved.get("username") and saved.get("password"):
            return saved["username"], saved["password"]
    return None
