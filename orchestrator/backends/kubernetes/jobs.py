"""Create one command's Kubernetes Jobs, wait for their pods within a deadline, and delete them at the end."""

from __future__ import annotations

import itertools
import json
import math
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TypeVar

from orchestrator.backends.kubernetes import manifests, reasons
from orchestrator.backends.kubernetes.kubectl import Kubectl, Object
from orchestrator.backends.kubernetes.manifests import COMMAND_LABEL, JOB_LABEL, PULL_SECONDS, PodContents
from orchestrator.backends.kubernetes.placement import Placement
from orchestrator.backends.kubernetes.pod_options import PodOptions
from orchestrator.backends.kubernetes.reasons import Reason
from orchestrator.errors import NotReadyError
from orchestrator.owner import OWNER_LABEL, is_dead
from orchestrator.terminal import Progress, duration

T = TypeVar("T")

POLL_SECONDS = 1.0
SLOWEST_POLL_SECONDS = 5.0
MENTION_SECONDS = 10.0
"""How long a pod waits before orch says why. A shorter wait is usual, as for the scheduler's next round."""
HANDOVER_SECONDS = 120.0
"""How long the node's last pod may take to give back its GPUs, before that counts as an obstacle."""
STATUS_SECONDS = 30.0
"""How long a kubelet may take to report that a pod has ended."""
RETRY_SECONDS = 90.0
"""How long a call is tried again, as while an API server restarts."""
LEASE_SECONDS = 600.0
"""How long a Job outlives its last renewal. Neither a sidecar nor a half-open connection can keep its pod longer."""
RENEW_SECONDS = 120.0
_REFUSED = re.compile(r"\((Forbidden|NotFound|Invalid|BadRequest)\)|denied the request| is invalid")
_UNREACHABLE = re.compile(
    r"Unable to connect|connection.* (refused|reset|lost)|gave no answer|(?i:timeout|timed out)|\bEOF\b"
    r"|\((ServiceUnavailable|TooManyRequests|InternalError)\)|etcdserver"
)


def _now() -> float:
    """Return the time on a clock that, like the cluster's, goes on while this machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


@dataclass
class _Lease:
    """A Job's deadline, which orch keeps pushing forward. The cluster counts it from the Job's start."""

    began: float
    ends: float = math.inf
    released: threading.Event = field(default_factory=threading.Event)


class Jobs:
    """The Jobs of one orch command, in one namespace. Threads may share it."""

    def __init__(self, kubectl: Kubectl, pod_options: PodOptions, progress: Progress) -> None:
        self.kubectl, self.pod_options, self.progress = kubectl, pod_options, progress
        self._id, self._numbers = secrets.token_hex(4), itertools.count(1)
        self._closed = threading.Event()
        self._creating = threading.Lock()
        self._has_created = False
        self._leases: dict[str, _Lease] = {}
        self._retrying = threading.Lock()
        """Taken for good by the first thread to say that the cluster does not answer."""

    @contextmanager
    def starting(
        self, placement: Placement, contents: PodContents, hidden: Mapping[str, str], replaced: str | None
    ) -> Iterator[Object]:
        """Yield a new pod once it runs, for the block to connect to. If either fails, its Job is deleted.

        `replaced` is the Job whose pod is leaving that node.
        """
        name = f"orch-{self._id}-{next(self._numbers)}"
        self._leases[name] = _Lease(_now())
        job = self._create(manifests.job(name, self._id, placement, contents, self.pod_options))
        try:
            if hidden:
                self._create(manifests.secret(job or self._get("job", name), hidden))
            pod = self._wait(name, placement, replaced)
            if not (image := reasons.container(pod)["image"]).endswith(contents.image.rpartition("@")[2]):
                raise NotReadyError(
                    f"The cluster put {image} in the place of {contents.image}.",
                    "Have the namespace exempted from the webhook that changes images.",
                )
            yield pod
            self._renew(name)
            threading.Thread(target=self._keep_renewing, args=(name,), daemon=True).start()
        except NotReadyError:
            self.delete(name)
            raise

    def why_it_ended(self, name: str) -> Reason | None:
        """Return why a Job's pod has ended, or None if the cluster does not say so in time."""
        if _now() > self._leases[name].ends:
            words = f"orch could not renew its Job's deadline for {duration(LEASE_SECONDS)}"
            return Reason("DeadlineExceeded", words, final=True)
        deadline = time.monotonic() + STATUS_SECONDS
        while time.monotonic() < deadline:
            with suppress(NotReadyError):
                if reason := reasons.ending(self._job_and_pod(name)[1]):
                    return reason
            if self._closed.wait(POLL_SECONDS):
                break
        return None

    def release(self, name: str) -> None:
        """Stop renewing a Job's deadline."""
        if lease := self._leases.get(name):
            lease.released.set()

    def delete(self, name: str) -> None:
        self.release(name)
        with suppress(NotReadyError):  # `close` tries again
            self.kubectl.run(
                "delete", "job", name, "--ignore-not-found", "--wait=false", "--cascade=foreground"
            )

    def remove_orphans(self) -> None:
        """Delete the Jobs of this machine's dead orchs. One that still waits would be first in the queue."""
        ours = ",".join(map("=".join, manifests.MANAGED.items()))
        for metadata in (job["metadata"] for job in self._items("jobs", f"--selector={ours}")):
            if is_dead(metadata.get("annotations", {}).get(OWNER_LABEL, "")):
                self.delete(metadata["name"])
                self.progress.say(f"Removed the abandoned Job {metadata['name']}")

    def close(self) -> None:
        """Create no more Jobs, and wait until all are gone, with their pods and Secrets."""
        self._closed.set()
        with self._creating:
            if not self._has_created:
                return
        selector = f"--selector={COMMAND_LABEL}={self._id}"
        self.progress.status("Removing the pods")
        try:
            self.kubectl.run("delete", "jobs", selector, "--cascade=foreground")
        except NotReadyError as error:
            self.progress.say(
                f"Warning: some pods may be left. {error.cause} They end by themselves; to see them: "
                + self.kubectl.as_typed("get", "pods", selector)
            )
        self.progress.clear()

    def _create(self, manifest: Object) -> Object | None:
        """Return the new object, or None if an attempt whose answer was lost had made it. Its name is unique."""

        def create() -> Object | None:
            with self._creating:
                self._pause(0)
                self._has_created = True
                try:
                    return self.kubectl.create(manifest)
                except NotReadyError as error:
                    if "(AlreadyExists)" not in error.cause:
                        raise
                    return None

        try:
            return self._with_retries(create, only=_UNREACHABLE)
        except NotReadyError as error:
            raise NotReadyError(
                error.cause, error.remedy or Reason("FailedCreate", error.cause).remedy
            ) from None

    def _renew(self, name: str) -> None:
        lease = self._leases[name]

        def patch() -> None:
            ends = _now() + LEASE_SECONDS
            change = json.dumps({"spec": {"activeDeadlineSeconds": math.ceil(ends - lease.began)}})
            self.kubectl.run("patch", "job", name, "--type=merge", f"--patch={change}")
            lease.ends = ends

        self._with_retries(patch)

    def _keep_renewing(self, name: str) -> None:
        lease = self._leases[name]
        while not (lease.released.wait(RENEW_SECONDS) or self._closed.is_set() or _now() > lease.ends):
            with suppress(NotReadyError):  # if the lease runs out, `why_it_ended` says so
                self._renew(name)

    def _with_retries(self, call: Callable[[], T], only: re.Pattern[str] | None = None) -> T:
        """Repeat a call that is safe to repeat, unless the cluster has refused it or its error lacks `only`."""
        began = time.monotonic()
        while True:
            try:
                return call()
            except NotReadyError as error:
                waited = time.monotonic() - began
                is_final = _REFUSED.search(error.cause) or (only and not only.search(error.cause))
                if is_final or waited > RETRY_SECONDS or self._closed.is_set():
                    raise
                if self._retrying.acquire(blocking=False):
                    self.progress.say(
                        f"Warning: {error.cause.rstrip('.')}. "
                        f"orch tries such a call again for up to {duration(RETRY_SECONDS)}."
                    )
            self._pause(min(SLOWEST_POLL_SECONDS, POLL_SECONDS + waited / 4))

    def _items(self, kinds: str, selection: str) -> list[Object]:
        return self._with_retries(lambda: self.kubectl.items(kinds, selection))

    def _get(self, kind: str, name: str) -> Object:
        return json.loads(self._with_retries(lambda: self.kubectl.run("get", kind, name, "--output=json")))

    def _wait(self, name: str, placement: Placement, replaced: str | None) -> Object:
        """Return a Job's pod once it runs. Time under an obstacle counts against the site's limit."""
        began = looked = time.monotonic()
        held_seconds, mentioned = 0.0, set()
        while True:
            self._pause(min(SLOWEST_POLL_SECONDS, POLL_SECONDS + (looked - began) / 20))
            job, pod = self._find(name)
            if pod and reasons.is_running(pod) and not reasons.ending(pod):
                return pod
            subject = f"--field-selector=involvedObject.name={pod['metadata']['name'] if pod else name}"
            obstacle = reasons.obstacle(job, pod, self._items("events", subject))
            if obstacle and not obstacle.final and replaced and looked - began < HANDOVER_SECONDS:
                obstacle, replaced = None, replaced if self._find(replaced)[1] else None
            held_seconds += time.monotonic() - looked if obstacle else 0
            looked = time.monotonic()
            where, waited = f"The pod for {placement.name}", duration(looked - began)
            if obstacle and (obstacle.final or held_seconds > self.pod_options.wait_seconds):
                when = "can't start" if obstacle.final else f"did not start in {waited}"
                raise NotReadyError(f"{where} {when}: {obstacle}.", obstacle.remedy)
            if looked - began - held_seconds > PULL_SECONDS:
                raise NotReadyError(f"{where} did not start in {waited}.", "Check the node and its registry.")
            if obstacle and held_seconds > MENTION_SECONDS and obstacle.name not in mentioned:
                mentioned.add(obstacle.name)
                self.progress.say(
                    f"{where} waits, for up to {duration(self.pod_options.wait_seconds)}: {obstacle}."
                )
            self.progress.status(f"Starting the pod for {placement.name}: {waited}")

    def _find(self, name: str) -> tuple[Object | None, Object | None]:
        return self._with_retries(lambda: self._job_and_pod(name))

    def _job_and_pod(self, name: str) -> tuple[Object | None, Object | None]:
        found = {
            each["kind"]: each for each in self.kubectl.items("jobs,pods", f"--selector={JOB_LABEL}={name}")
        }
        return found.get("Job"), found.get("Pod")

    def _pause(self, seconds: float) -> None:
        if self._closed.wait(seconds):
            raise NotReadyError("orch is stopping.")
