"""Run kubectl in one namespace of one cluster, with the user's own kubeconfig and login."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from orchestrator.errors import NotReadyError, UnknownNameError

Object = dict[str, Any]
"""A Kubernetes object, or a part of one."""

TIMEOUT_SECONDS = 60.0
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_LOG_LINE = re.compile(r"[IWEF]\d{4} \d\d:\d\d:|Warning: ")
"""How kubectl's own log lines and the server's warnings begin."""
_MAX_ERROR_CHARACTERS = 2000
_NO_CLUSTER = "Set KUBECONFIG to your cluster's file, and choose a context with --kube-context."


class Forbidden(NotReadyError):
    """The cluster answered, and refused."""


@dataclass(frozen=True)
class Kubectl:
    """kubectl, fixed to one context and namespace, so that changing the current context does not move a run."""

    context: str | None
    """None inside a pod, where kubectl uses the pod's own account."""
    namespace: str
    cache: Path
    """The workspace's cache folder. kubectl would otherwise write to ~/.kube/cache."""

    @classmethod
    def configured(cls, context: str | None, namespace: str | None, cache: Path) -> Self:
        """Read the kubeconfig, without calling the cluster. Without one kubectl would try localhost:8080."""
        if not shutil.which("kubectl"):
            raise NotReadyError("kubectl is not installed.", "Install it, or choose another --runtime.")
        config = json.loads(_run(["kubectl", "config", "view", "--output=json"], "config view"))
        contexts = {each["name"]: each["context"] for each in config.get("contexts") or ()}
        servers = {each["name"]: each["cluster"].get("server") for each in config.get("clusters") or ()}
        if context and contexts and context not in contexts:
            raise UnknownNameError("context", context, contexts)
        chosen = contexts.get(context := context or config.get("current-context"), {})
        if servers.get(chosen.get("cluster")):
            return cls(context, namespace or chosen.get("namespace") or "default", cache)
        is_in_a_pod = os.environ.get("KUBERNETES_SERVICE_HOST")
        if not context and is_in_a_pod and (_SERVICE_ACCOUNT / "token").exists():
            return cls(None, namespace or (_SERVICE_ACCOUNT / "namespace").read_text().strip(), cache)
        raise NotReadyError("No Kubernetes cluster is in reach: the kubeconfig names none.", _NO_CLUSTER)

    def command(self, *arguments: str) -> list[str]:
        return self._words(f"--cache-dir={self.cache / 'kubectl'}", *arguments)

    def as_typed(self, *arguments: str) -> str:
        """Return the command as advice to the user."""
        return shlex.join(self._words(*arguments))

    def _words(self, *arguments: str) -> list[str]:
        context = [f"--context={self.context}"] if self.context else []
        return ["kubectl", *context, f"--namespace={self.namespace}", *arguments]

    def run(self, *arguments: str, given: Object | None = None) -> str:
        """Return what kubectl prints. Raise NotReadyError, with the cluster's own words, if it fails."""
        return _run(self.command(*arguments), " ".join(arguments[:2]), given)

    def version(self) -> str:
        try:
            return json.loads(self.run("get", "--raw=/version"))["gitVersion"]
        except NotReadyError as error:
            remedy = f"`{self.as_typed('get', 'pods')}` must work with no prompt."
            raise NotReadyError(f"No Kubernetes cluster is in reach. {error.cause}", remedy) from None

    def items(self, kinds: str, *selection: str) -> list[Object]:
        return json.loads(self.run("get", kinds, *selection, "--output=json"))["items"]

    def create(self, manifest: Object) -> Object:
        return json.loads(self.run("create", "--filename=-", "--output=json", given=manifest))


def _run(command: list[str], what: str, given: Object | None = None) -> str:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True) as process:
        try:
            output, errors = process.communicate(
                json.dumps(given).encode() if given else b"", TIMEOUT_SECONDS
            )
        except BaseException as stop:
            if isinstance(stop, subprocess.TimeoutExpired):
                process.kill()
                raise NotReadyError(f"`kubectl {what}` gave no answer in {TIMEOUT_SECONDS:g} s.") from None
            if not given:  # after Ctrl-C, what is being created must exist before it can be deleted
                process.kill()
            raise
    if not process.returncode:
        return output.decode(errors="replace")
    said = _error_message(errors.decode(errors="replace"))
    if re.search(r"\(Forbidden\).* cannot \w+ (resource|path) ", said):
        raise Forbidden(said, "Have an administrator give you orch's Role, as the Kubernetes guide says.")
    raise NotReadyError(f"`kubectl {what}` failed: {said}")


def _error_message(errors: str) -> str:
    """Return kubectl's error on one line. A policy's refusal or a failed validation takes several."""
    lines = [line for line in errors.splitlines() if line.strip()]
    own = [line for line in lines if not _LOG_LINE.match(line)] or lines[-1:]
    return " ".join(" ".join(own).split())[:_MAX_ERROR_CHARACTERS]
