"""Test Jobs against a scripted cluster, for what a real one does rarely or slowly."""

import json
import os
import threading
from types import SimpleNamespace

import pytest

from orchestrator.backends.kubernetes import jobs as module
from orchestrator.backends.kubernetes.jobs import Jobs
from orchestrator.backends.kubernetes.kubectl import Forbidden, Kubectl
from orchestrator.backends.kubernetes.manifests import PodContents
from orchestrator.backends.kubernetes.placement import Placement
from orchestrator.backends.kubernetes.pod_options import PodOptions
from orchestrator.errors import NotReadyError
from orchestrator.schema.options import ClusterOptions
from orchestrator.terminal import Progress

IMAGE = "registry.test/llm@sha256:1"
DOWN = "Unable to connect to the server: net/http: TLS handshake timeout"
POD = {
    "kind": "Pod",
    "metadata": {"name": "pod"},
    "spec": {"containers": [{"name": "proxy", "image": "mesh"}, {"name": "orch", "image": IMAGE}]},
    "status": {"containerStatuses": [{"name": "orch", "state": {"running": {}}}]},
}
JOB = {"kind": "Job", "metadata": {"name": "job", "labels": {}, "uid": "7"}}


class Scripted:
    """Stands in for `Kubectl`. Each verb fails with its `errors` in turn, and then works."""

    items, create = Kubectl.items, Kubectl.create

    def __init__(self):
        self.errors, self.verbs, self.created, self.deadlines = {}, [], [], []
        self.patched = threading.Semaphore(0)

    def run(self, verb, *arguments, given=None):
        self.verbs.append(verb)
        if errors := self.errors.get(verb):
            raise NotReadyError(errors.pop(0))
        if verb == "patch":
            self.deadlines.append(
                json.loads(arguments[-1].partition("=")[2])["spec"]["activeDeadlineSeconds"]
            )
            self.patched.release()
        self.created += [given] if given else []
        return json.dumps(JOB | {"items": [JOB, POD]})


@pytest.fixture
def jobs(monkeypatch):
    monkeypatch.setattr(module, "POLL_SECONDS", 0.001)
    yield (jobs := Jobs(Scripted(), PodOptions.of(ClusterOptions(runtime="kubernetes")), Progress()))
    jobs.close()


def start(jobs, **hidden):
    placement = Placement(node="a", platform="linux/amd64", arch="cpu", gpus=None)
    with jobs.starting(placement, PodContents(image=IMAGE), hidden, None) as pod:
        return pod


def test_a_cluster_that_is_away_for_a_while_costs_no_node_and_is_mentioned_once(jobs, capsys):
    exists = 'Error from server (AlreadyExists): jobs.batch "job" already exists'
    jobs.kubectl.errors = {"create": [DOWN, exists], "get": [DOWN] * 2, "patch": ["anything else"] * 2}

    assert start(jobs, TOKEN="sesame") == POD

    [secret] = jobs.kubectl.created
    assert secret["metadata"]["ownerReferences"][0]["uid"] == "7" and "delete" not in jobs.kubectl.verbs
    said = capsys.readouterr().err
    assert said.count("Warning") == 1 and f"{DOWN}. orch tries such a call again for up to 1 min 30 s" in said


@pytest.mark.parametrize(
    ("verb", "words", "patience_seconds"),
    [
        ("get", 'Error from server (Forbidden): User "me" cannot list resource "pods"', 90),
        ("create", 'admission webhook "policy" denied the request: no timeout is set', 90),
        ("create", "error validating data: unknown field", 90),
        ("patch", DOWN, 0),
    ],
)
def test_a_refusal_is_not_tried_again_and_neither_is_a_call_whose_time_is_up(
    jobs, monkeypatch, verb, words, patience_seconds
):
    monkeypatch.setattr(module, "RETRY_SECONDS", patience_seconds)
    jobs.kubectl.errors = {verb: [words]}

    with pytest.raises(NotReadyError) as raised:
        start(jobs)

    assert raised.value.cause == words and jobs.kubectl.verbs.count(verb) == 1


def test_a_jobs_deadline_stays_ten_minutes_ahead_and_is_blamed_once_it_has_passed(jobs, monkeypatch):
    clock = SimpleNamespace(seconds=1000)
    monkeypatch.setattr(module, "_now", lambda: clock.seconds)
    monkeypatch.setattr(module, "RENEW_SECONDS", 0.01)
    start(jobs)
    name = jobs.kubectl.created[0]["metadata"]["name"]

    clock.seconds += 500
    while jobs.kubectl.deadlines[-1] == 600:
        assert jobs.kubectl.patched.acquire(timeout=60)
    assert (jobs.kubectl.deadlines[0], jobs.kubectl.deadlines[-1]) == (600, 1100)

    jobs.release(name)
    clock.seconds += 10_000
    reason = jobs.why_it_ended(name)
    assert reason.name == "DeadlineExceeded" and "awake" in reason.remedy


@pytest.mark.parametrize(
    ("printed", "kind", "cause"),
    [
        (
            "E0101 10:00:00.1 7 memcache.go:265] noise\nWarning: aside\n"
            "Error from server (Forbidden): denied the request:\n\nlimits:\n  cpu: it cannot be\n    unset\n",
            NotReadyError,
            "`kubectl get pods` failed: Error from server (Forbidden): denied the request: "
            "limits: cpu: it cannot be unset",
        ),
        (
            words := 'Error from server (Forbidden): User "me" cannot list resource "pods" here',
            Forbidden,
            words,
        ),
        (
            words := "F0101 10:00:00.1 7 main.go:1] fatal",
            NotReadyError,
            f"`kubectl get pods` failed: {words}",
        ),
    ],
)
def test_kubectls_whole_complaint_is_kept_without_its_log_lines(printed, kind, cause, tmp_path, monkeypatch):
    (tmp_path / "kubectl").write_text('#!/bin/sh\nprintf %s "$PRINTED" >&2\nexit 1\n')
    (tmp_path / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PRINTED", printed)

    with pytest.raises(NotReadyError) as raised:
        Kubectl("test", "bench", tmp_path).run("get", "pods")

    assert (raised.type, raised.value.cause) == (kind, cause)
