"""Creates one command's Jobs, waits for their pods within a deadline, and deletes them all at the end."""

from __future__ import annotations

import itertools
import secrets
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from orchestrator.backends.kubernetes import manifests, reasons
from orchestrator.backends.kubernetes.kubectl import Kubectl, Object
from orchestrator.backends.kubernetes.manifests import COMMAND_LABEL, JOB_LABEL, PULL_SECONDS, PodContents
from orchestrator.backends.kubernetes.placement import Placement
from orchestrator.backends.kubernetes.reasons import Reason
from orchestrator.backends.kubernetes.site import Site
from orchestrator.errors import NotReadyError
from orchestrator.owner import OWNER_LABEL, is_dead
from orchestrator.terminal import Progress, duration

POLL_SECONDS = 1.0
SLOWEST_POLL_SECONDS = 5.0
MENTION_SECONDS = 10.0
"""A shorter wait is usual, as for the scheduler's next round."""
HANDOVER_SECONDS = 120.0
"""How long the node's last pod may take to give back its GPUs, before that counts as an obstacle."""
STATUS_SECONDS = 30.0
"""How long a kubelet may take to report that a pod has ended."""


class Jobs:
    """The Jobs of one orch command, in one namespace. Threads may share it."""

    def __init__(self, kubectl: Kubectl, site: Site, progress: Progress) -> None:
        self.kubectl, self.site, self.progress = kubectl, site, progress
        self._id, self._numbers = secrets.token_hex(4), itertools.count(1)
        self._closed = threading.Event()
        self._creating = threading.Lock()
        self._has_created = False

    @contextmanager
    def starting(
        self, placement: Placement, contents: PodContents, hidden: Mapping[str, str], replaced: str | None
    ) -> Iterator[Object]:
        """Yield a new pod once it runs, for the block to connect to. If either fails, its Job is deleted.

        `replaced` is the Job whose pod is leaving that node.
        """
        with self._creating:
            self._pause(0)
            self._has_created = True
            name = f"orch-{self._id}-{next(self._numbers)}"
            job = self._create(manifests.job(name, self._id, placement, contents, self.site))
        try:
            if hidden:
                self._create(manifests.secret(job, hidden))
            pod = self._wait(name, placement, replaced)
            if not (image := pod["spec"]["containers"][0]["image"]).endswith(
                contents.image.rpartition("@")[2]
            ):
                raise NotReadyError(
                    f"The cluster put {image} in the place of {contents.image}.",
                    "Have the namespace exempted from the webhook that changes images.",
                )
            yield pod
            # From here on the pod ends with its agent.
            lifted = '--patch={"spec": {"activeDeadlineSeconds": null}}'
            self.kubectl.run("patch", "job", name, "--type=merge", lifted)
        except NotReadyError:
            self.delete(name)
            raise

    def why_it_ended(self, name: str) -> Reason | None:
        """Return why a Job's pod has ended, or None if the cluster does not say so in time."""
        deadline = time.monotonic() + STATUS_SECONDS
        with suppress(NotReadyError):
            while time.monotonic() < deadline:
                if reason := reasons.ending(self._find(name)[1]):
                    return reason
                self._pause(POLL_SECONDS)
        return None

    def delete(self, name: str) -> None:
        with suppress(NotReadyError):  # `close` tries again
            self.kubectl.run(
                "delete", "job", name, "--ignore-not-found", "--wait=false", "--cascade=foreground"
            )

    def remove_orphans(self) -> None:
        """Delete the Jobs of this machine's dead orchs. One that still waits would be first in the queue."""
        ours = ",".join(map("=".join, manifests.MANAGED.items()))
        for metadata in (job["metadata"] for job in self.kubectl.items("jobs", f"--selector={ours}")):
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
                + " ".join(self.kubectl.command("get", "pods", selector))
            )
        self.progress.clear()

    def _create(self, manifest: Object) -> Object:
        try:
            return self.kubectl.create(manifest)
        except NotReadyError as error:
            raise NotReadyError(
                error.cause, error.remedy or Reason("FailedCreate", error.cause).remedy
            ) from None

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
            obstacle = reasons.obstacle(job, pod, self.kubectl.items("events", subject))
            if obstacle and not obstacle.final and replaced and looked - began < HANDOVER_SECONDS:
                obstacle, replaced = None, replaced if self._find(replaced)[1] else None
            held_seconds += time.monotonic() - looked if obstacle else 0
            looked = time.monotonic()
            where, waited = f"The pod for {placement.name}", duration(looked - began)
            if obstacle and (obstacle.final or held_seconds > self.site.wait_seconds):
                when = "can't start" if obstacle.final else f"did not start in {waited}"
                raise NotReadyError(f"{where} {when}: {obstacle}.", obstacle.remedy)
            if looked - began - held_seconds > PULL_SECONDS:
                raise NotReadyError(f"{where} did not start in {waited}.", "Check the node and its registry.")
            if obstacle and held_seconds > MENTION_SECONDS and obstacle.name not in mentioned:
                mentioned.add(obstacle.name)
                self.progress.say(f"{where} waits, for up to {duration(self.site.wait_seconds)}: {obstacle}.")
            self.progress.status(f"Starting the pod for {placement.name}: {waited}")

    def _find(self, name: str) -> tuple[Object | None, Object | None]:
        found = {
            each["kind"]: each for each in self.kubectl.items("jobs,pods", f"--selector={JOB_LABEL}={name}")
        }
        return found.get("Job"), found.get("Pod")

    def _pause(self, seconds: float) -> None:
        if self._closed.wait(seconds):
            raise NotReadyError("orch is stopping.")
