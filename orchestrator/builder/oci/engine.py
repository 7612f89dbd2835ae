"""Build, find and move images in Docker or Podman, through the Docker SDK."""

from __future__ import annotations

import contextlib
import io
import re
import secrets
import sys
import tarfile
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from docker.errors import APIError, DockerException, NotFound
from docker.utils import parse_repository_tag
from requests import RequestException
from urllib3.exceptions import HTTPError

from orchestrator.builder.log import BuildLog
from orchestrator.builder.network import redacted
from orchestrator.builder.oci.connection import ENGINES, EngineName, connect, kill_podman_steps
from orchestrator.builder.oci.context import context_chunks
from orchestrator.builder.oci.layers import StoredImage, short_name
from orchestrator.errors import BuildError, NotReadyError
from orchestrator.files import CHUNK_BYTES
from orchestrator.owner import OWNER_LABEL, this_owner
from orchestrator.programs import INDIRECT_COMMAND

BASE_LABEL = "orch.base"
"""The label that every image built by orch has, and no other."""
HELPER_PREFIX = "orch-helper-"
OTHER_CPU_REMEDY = "An image for another CPU needs QEMU's binfmt handlers, as in qemu-user-static."
ENGINE_ERRORS = (DockerException, RequestException, HTTPError)
_STEP_IMAGE = re.compile(r"^ ?-{2,3}> ([0-9a-f]{11,64})$", re.MULTILINE)
_STEP_CONTAINER = re.compile(r"Running in ([0-9a-f]{12})")
_QUOTED_STEP = re.compile(r"^(The command|building at STEP) .*(non-zero code:|exit status) ", re.DOTALL)
_STEP_FROM = re.compile(r"^step \d+/\d+ ?: (FROM)?", re.IGNORECASE | re.MULTILINE)


class Engine:
    """A connection to Docker or Podman, for work on its images."""

    def __init__(self, name: EngineName) -> None:
        self.name = name
        self.api: Any = connect(name)
        self._pulled: set[str] = set()
        self.pushed_digests: dict[str, str] = {}
        """The registry's digest of each image that was pushed, by the name that it was pushed under."""

    def find(self, reference: str) -> StoredImage | None:
        """Return the image with this name or ID, or None."""
        try:
            found = self.api.inspect_image(reference)
        except NotFound:
            return None
        config = found.get("Config") or {}
        return StoredImage(
            id=found["Id"],
            platform=f"{found['Os']}/{found['Architecture']}",
            layers=tuple(found["RootFS"].get("Layers") or ()),
            env=tuple(config.get("Env") or ()),
            labels=config.get("Labels") or {},
            digests=tuple(found.get("RepoDigests") or ()),
            pulled=short_name(reference) in self._pulled or bool((found.get("Identity") or {}).get("Pull")),
        )

    def for_platform(self, reference: str, platform: str) -> str | None:
        """Return the name by digest of one platform's image, where containerd's store has several under `reference`.

        Asked to build on them all, Docker takes the one for its own CPU, whatever the build's platform.
        """
        answer = self.api.get(self.api._url("/images/{0}/json", reference), params={"manifests": True})
        for manifest in (answer.json().get("Manifests") if answer.ok else None) or ():
            described = manifest["Descriptor"].get("platform") or {}
            if f"{described.get('os')}/{described.get('architecture')}" == platform:
                return f"{parse_repository_tag(reference)[0]}@{manifest['ID']}"
        return None

    def get(self, reference: str) -> StoredImage:
        """Return an image that should exist, or raise BuildError."""
        if found := self.find(reference):
            return found
        raise BuildError(f"The image {reference} was removed while orch was using it.", "Try again.")

    @contextlib.contextmanager
    def building(
        self, reference: str, dockerfile: str, files: Path, log: BuildLog, platform: str | None
    ) -> Iterator[str]:
        """Build an image with no network, and yield its ID for checking.

        It is tagged if the block ends well, and otherwise removed.
        """
        self._debug("build", reference)
        build = _Build(self, log)
        try:
            log.wait_for(lambda: build.run(context_chunks(dockerfile, files), platform), build.cancel)
            yield build.image
            if self.find(reference) is None:  # else an orch with another --base was quicker
                self.tag(build.image, reference)
                build.image = ""
        finally:
            if build.image:
                self.remove(build.image)

    def tag(self, image: str, reference: str) -> None:
        self._debug("tag", image, reference)
        self.api.tag(image, *parse_repository_tag(reference), force=True)

    def remove(self, reference: str) -> bool:
        """Remove an image unless a container or another image needs it, and return whether it went."""
        self._debug("rmi", reference)
        try:
            self.api.remove_image(reference)
        except ENGINE_ERRORS:
            return False
        return True

    def pull(self, reference: str, platform: str, log: BuildLog) -> str | None:
        """Pull an image, and return why that failed, or None."""
        self._debug("pull", "--platform", platform, reference)
        failure = _transfer(
            lambda: self.api.pull(reference, stream=True, decode=True, platform=platform), log
        )
        if not failure:
            self._pulled.add(short_name(reference))
        return failure

    def push(self, reference: str, log: BuildLog) -> str | None:
        """Push an image, and return why that failed, or None."""
        self._debug("push", reference)

        def events() -> Iterator[dict[str, Any]]:
            for event in self.api.push(reference, stream=True, decode=True):
                if digest := re.search(r"digest: (sha256:[0-9a-f]{64})", event.get("status") or ""):
                    self.pushed_digests[reference] = digest[1]
                yield event

        return _transfer(events, log)

    def load(self, archive: Path | Iterable[bytes], log: BuildLog) -> str | None:
        """Load an image archive, and return why that failed, or None."""
        self._debug("load", archive if isinstance(archive, Path) else "-")
        opened = archive.open("rb") if isinstance(archive, Path) else contextlib.nullcontext(iter(archive))
        with opened as data:
            failure = _transfer(lambda: self.api.load_image(data) or (), log)
        if self.name == "docker":
            self._restore_names()
        return failure

    def load_file(self, archive: Path, log: BuildLog) -> None:
        """Load the file that `--image-archive` names, as a step of the build. Raises BuildError."""
        with log.step(f"loading {archive}"):
            if failure := self.load(archive, log):
                raise BuildError(
                    f"{archive} could not be loaded: {failure}.", "`orch build --save` writes one."
                )

    def _restore_names(self) -> None:
        """Rename the images that Podman saved as localhost/NAME, which to Docker is another name."""
        for image in self.api.images():
            for alias in image.get("RepoTags") or ():
                if alias.startswith("localhost/orch") and not self.find(short_name(alias)):
                    self.tag(alias, short_name(alias))
                    self.remove(alias)

    def save(self, references: Iterable[str]) -> Iterator[bytes]:
        """Yield one archive of several images. The SDK's own call saves one, and would repeat shared layers."""
        names = {"names": list(references)}
        self._debug("save", *names["names"])
        with self.api.get(self.api._url("/images/get"), params=names, stream=True) as response:
            self.api._raise_for_status(response)
            yield from response.iter_content(CHUNK_BYTES)

    def output_of(self, image: str, command: list[str]) -> tuple[int, str]:
        """Run a short command with no network, and return its exit code and output (with stderr if it failed)."""
        with self.container(image, command) as container:
            try:
                self.api.start(container)
            except APIError as error:
                return 127, str(error.explanation)
            code = self.api.wait(container)["StatusCode"]
            return code, self.api.logs(container, stdout=True, stderr=code != 0).decode(errors="replace")

    def copy_out(self, image: str, path: str, destination: IO[bytes]) -> None:
        """Write a tar stream of a path in an image, which needn't be able to run here."""
        with self.container(image, ["true"]) as container:
            destination.writelines(self.api.get_archive(container, path)[0])
        destination.seek(0)

    def read(self, image: str, path: str) -> bytes:
        """Return the bytes of a file in an image, or none if there is no such file."""
        stream = io.BytesIO()
        try:
            self.copy_out(image, path, stream)
        except NotFound:
            return b""
        with tarfile.open(fileobj=stream) as tar:
            file = tar.extractfile(tar.getmembers()[0])
            return file.read() if file else b""

    @contextlib.contextmanager
    def container(
        self, image: str, command: list[str], online_env: dict[str, str] | None = None
    ) -> Iterator[str]:
        """Create a container without starting it, yield its name, and remove it afterwards.

        It has the host's network if `online_env` is given, and none otherwise.
        """
        name, network = HELPER_PREFIX + secrets.token_hex(6), "none" if online_env is None else "host"
        self._debug("create", "--name", name, "--network", network, image, *command)
        host = self.api.create_host_config(network_mode=network, log_config={"type": "json-file"})
        try:
            self.api.create_container(
                image,
                command[1:],
                entrypoint=command[:1],
                name=name,
                user="0",
                labels={OWNER_LABEL: this_owner()},
                environment=online_env,
                host_config=host,
            )
            yield name
        finally:
            with contextlib.suppress(*ENGINE_ERRORS):
                self.api.remove_container(name, force=True, v=True)

    def _debug(self, *request: object) -> None:
        """Write a request to the run's debug log. Logins and containers' variables are never passed here."""
        words = [redacted(str(word).partition("\n")[0]) for word in request]
        sys.audit(INDIRECT_COMMAND, f"{self.name}-api", words)


class _Build:
    """One running build.

    A cancelled one is followed to its end, since an engine that is hung up on keeps the step's image.
    """

    def __init__(self, engine: Engine, log: BuildLog) -> None:
        self.image = ""
        """The newest image that this build has made."""
        self._api = engine.api
        self._log = log
        self._container = ""
        self._in_first_step = True
        self._cancelled = threading.Event()

    def run(self, context: Iterator[bytes], platform: str | None) -> None:
        events = self._api.build(
            fileobj=self._until_cancelled(context),
            custom_context=True,
            decode=True,
            nocache=True,  # tags are the cache; the engine's own would share untagged images between builds
            rm=True,
            forcerm=True,
            network_mode="none",
            use_config_proxy=False,
            platform=platform,
        )
        failure = None
        for event in events:
            self._read_output(event.get("stream", ""))
            self.image = (event.get("aux") or {}).get("ID", self.image)
            failure = _error_in(event) or failure
        if failure or not self.image:
            reason = _QUOTED_STEP.sub("a step ended with code ", failure or "it made no image").strip()
            raise self._log.failure(f"The build failed: {reason}.", build_remedy(self._log))

    def cancel(self) -> None:
        self._cancelled.set()
        kill_podman_steps()
        if self._container:
            with contextlib.suppress(*ENGINE_ERRORS):
                self._api.kill(self._container)

    def _read_output(self, text: str) -> None:
        self._log.write(text)
        if step := _STEP_FROM.search(text):
            self._in_first_step = bool(step[1])
        if container := _STEP_CONTAINER.search(text):
            self._container = container[1]
        if (image := _STEP_IMAGE.search(text)) and not self._in_first_step:
            self.image = image[1]

    def _until_cancelled(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            if self._cancelled.is_set():
                raise BuildError("The build was cancelled.")
            yield chunk


def build_remedy(log: BuildLog) -> str:
    """Return advice for the failure that a build's log shows, if it is a known one."""
    if log.mentions("exec format error", "Exec format error"):
        return OTHER_CPU_REMEDY
    if log.mentions("no space left", "No space left"):
        return "Free some of the engine's disk; `orch clean --images` removes stale images."
    if log.mentions("Unable to locate package"):
        return "Check the package's name. A base that was made through ORCH_APT_MIRROR needs it set again."
    return "Set ORCH_APT_MIRROR or HTTP_PROXY if apt needs one." if log.mentions("Failed to fetch") else ""


def any_engine() -> Engine:
    """Return Docker or else Podman, whichever answers, to build images for Apptainer."""
    for name in ENGINES:
        with contextlib.suppress(NotReadyError):
            return Engine(name)
    raise NotReadyError(
        "Apptainer can't build images, and neither Docker nor Podman answers.",
        "Build them elsewhere with `orch build --save FILE` or `--registry R --push`, "
        "and name them here with --image-archive FILE or --registry R.",
    )


def explained(error: Exception | str) -> str:
    """Return an engine's error without passwords, or the web page that a proxy may have answered with."""
    text = str(getattr(error, "explanation", None) or error)
    return redacted(re.sub(r"(?s)error parsing (HTTP \d+) response body.*", r"\1", text)).strip().rstrip(".")


def _error_in(event: dict[str, Any]) -> str | None:
    """Return an event's error message. Docker has deprecated `error`, and Podman may send nothing else."""
    return (event.get("errorDetail") or {}).get("message") or event.get("error")


def _transfer(start: Callable[[], Iterable[dict[str, Any]]], log: BuildLog) -> str | None:
    """Follow a pull, push or load, and return why it failed, or None.

    Hanging up stops a transfer and leaves nothing behind, so a signal needs no care here.
    """
    try:
        for event in start():
            if failure := _error_in(event):
                return explained(failure)
            line = " ".join(str(event[key]) for key in ("id", "status", "stream") if event.get(key))
            if (progress := event.get("progressDetail") or {}).get("current"):
                share = f"{progress['current'] / progress['total']:.0%}" if progress.get("total") else ""
                log.show(f"{line} {share}")
            else:
                log.write(line)
    except ENGINE_ERRORS as error:
        return explained(error)
    return None
