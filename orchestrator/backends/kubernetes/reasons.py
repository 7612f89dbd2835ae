"""Find in a pod's status and events why it does not start, or why it ended, and say what to do about it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.backends.kubernetes.kubectl import Object
from orchestrator.backends.kubernetes.pod_options import CONTAINER

OUT_OF_MEMORY = "OOMKilled"
_STARTING = ("ContainerCreating", "PodInitializing")
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff")
_REMEDIES = {  # the first pattern that the cluster's words match
    r"PodSecurity": "Use a namespace whose policy allows this, or adapt the pod with --pod-template.",
    r"must specify|LimitRange|(minimum|maximum) \w+ usage": "Set the pod's `resources` with --pod-template.",
    r"exceeded quota": "Ask for less, or have the namespace's quota raised.",
    r"^FailedCreate": "See the pod with --dry-run, and adapt it with --pod-template.",
    r"^DeadlineExceeded": "Keep this machine awake and connected, and go on with --resume and --retry-failed.",
    r"^Suspended": "Wait for longer with --pod-timeout.",
    r"^FailedScheduling.*Insufficient": "Wait for longer with --pod-timeout, or ask for less, as with --gpu-resource.",
    r"^FailedScheduling.*untolerated taint": "If you may use that node, give its taint with --toleration.",
    r"^FailedScheduling": "Check the node's name, labels and state, or wait for longer with --pod-timeout.",
    r"^(ErrImage|ImagePull|InvalidImage)": "Check that the nodes can reach --registry. "
    "For a private one, name its `imagePullSecrets` with --pod-template.",
    rf"^{OUT_OF_MEMORY}": "Raise --memory-limit or the namespace's default limit, or lower the batch size.",
    r"^Evicted.*(ephemeral|EmptyDir)": "Mount a larger volume with --pod-template, and name it with --remote-base.",
    r"^(Evict|Preempt|Terminat|Delet)": "Once the node is free, go on with --resume and --retry-failed. "
    "Requests and a `priorityClassName` in --pod-template protect a pod.",
    r"": "See `kubectl get events` in the namespace.",
}
_SCHEDULER_SUFFIX = re.compile(r" (no new claims to deallocate|preemption:).*", re.S)
_TRANSIENT = re.compile(
    r"exceeded quota|status unknown for quota|cannot be fulfilled on resourcequotas"
    r"|serviceaccount .*default.* not found|failed calling webhook"
)
_NO_SUCH_IMAGE = re.compile(
    r"not found|unauthorized|forbidden|denied|HTTP response to HTTPS|x509|no match for", re.I
)


class Reason(NamedTuple):
    """The cluster's own name for a cause, and its own words."""

    name: str
    message: str = ""
    final: bool = False
    """Whether waiting can't help."""

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.name, " ".join(self.message.split())[:800].rstrip(".")]))

    @property
    def remedy(self) -> str:
        return next(remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, str(self)))


def container(pod: Object) -> Object:
    """Return orch's container. A webhook may have put others before or after it."""
    return next(each for each in pod["spec"]["containers"] if each["name"] == CONTAINER)


def is_running(pod: Object) -> bool:
    return any(each["name"] == CONTAINER and "running" in each["state"] for each in _statuses(pod))


def obstacle(job: Object | None, pod: Object | None, events: Sequence[Object]) -> Reason | None:
    """Return what keeps a Job's pod from running, or None if it is on its way. `events` are the pod's, or the Job's."""
    if job is None:
        return Reason("Deleted", "someone else deleted its Job", final=True)
    events = sorted(
        ({"reason": "", "message": "", **event} for event in events),
        key=lambda event: (event.get("lastTimestamp") or "", event["reason"].startswith("Failed")),
    )
    is_failing = events and events[-1]["reason"].startswith(("Failed", "NetworkNotReady"))
    warning = Reason(events[-1]["reason"], events[-1]["message"]) if is_failing else None
    if pod is None:
        if failed := _condition(job, "Failed", "True"):
            return Reason(failed["reason"], failed.get("message", ""), final=True)
        if job["spec"].get("suspend"):
            return Reason("Suspended", "a queue has not admitted its Job")
        return warning and warning._replace(final=not _TRANSIENT.search(warning.message))
    if ended := ending(pod):
        return ended
    if unscheduled := _condition(pod, "PodScheduled", "False"):
        return Reason("FailedScheduling", _SCHEDULER_SUFFIX.sub("", unscheduled.get("message", "")))
    return _kubelets_obstacle(pod, events) or warning


def _kubelets_obstacle(pod: Object, events: Sequence[Object]) -> Reason | None:
    """Return why a container waits. Events come before the status, and only they keep the registry's answer."""
    waits = [status["state"].get("waiting") or {} for status in _statuses(pod)]
    stuck = next((wait for wait in waits if wait.get("reason") not in (None, *_STARTING)), None)
    if stuck and stuck["reason"] not in _PULL_FAILURES:
        return Reason(stuck["reason"], stuck.get("message", ""), final=True)
    pulls = [event for event in events if re.match(r"Failed to pull|Pulling|Successfully", event["message"])]
    answers = [event["message"] for event in pulls if event["reason"] == "Failed"]
    if not (stuck or (pulls and pulls[-1]["reason"] == "Failed")):
        return None
    name, message = stuck["reason"] if stuck else "ErrImagePull", (stuck or {}).get("message", "")
    message = answers[-1] if answers else message
    return Reason(name, message, final=bool(_NO_SUCH_IMAGE.search(message)))


def ending(pod: Object | None) -> Reason | None:
    """Return why a pod has ended or is ending, or None if the cluster takes it to be alive."""
    if pod is None:
        return Reason("Deleted", "the pod is gone, as when its node is drained", final=True)
    status = pod["status"]
    if status.get("reason"):  # the kubelet evicted it, or refused it
        return Reason(status["reason"], status.get("message", ""), final=True)
    if disrupted := _condition(pod, "DisruptionTarget", "True"):
        return Reason(disrupted["reason"], disrupted.get("message", ""), final=True)
    if pod["metadata"].get("deletionTimestamp"):
        return Reason("Deleted", "someone else deleted the pod", final=True)
    for each in _statuses(pod):
        ended = each["state"].get("terminated")
        if ended and (fatal := _ends_the_pod(pod, each["name"], ended["exitCode"])):
            limit = fatal.get("resources", {}).get("limits", {}).get("memory")
            words = [f"exit code {ended['exitCode']}", ended.get("message", "")[-400:]]
            if ended.get("reason") == OUT_OF_MEMORY:
                words = [f"its limit is {limit}" if limit else "the node's memory was used up"]
            return Reason(ended.get("reason", "Error"), ", ".join(filter(None, words)), final=True)
    return None


def _ends_the_pod(pod: Object, name: str, exit_code: int) -> Object | None:
    """Return the container of this name, if orch can't go on after its end, as it can after a sidecar's."""
    if name == CONTAINER:
        return container(pod)
    steps = (each for each in pod["spec"].get("initContainers", ()) if each.get("restartPolicy") != "Always")
    return next((each for each in steps if each["name"] == name and exit_code), None)


def _statuses(pod: Object) -> list[Object]:
    return [*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())]


def _condition(described: Object, kind: str, status: str) -> Object | None:
    conditions = described.get("status", {}).get("conditions", ())
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), None)
