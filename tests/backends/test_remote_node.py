"""Test a node that is reached through its agent, here as a plain child process."""

import os
import select
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from orchestrator.backends.base import GRACE_SECONDS
from orchestrator.backends.kubernetes.pod import KubectlExec
from orchestrator.backends.nodes import agent, remote
from orchestrator.backends.nodes.route import Route
from orchestrator.errors import NotReadyError
from orchestrator.execution.debug_log import debug_log
from orchestrator.paths import Workspace


class Here(Route):
    name, remedy, python = "near", "", sys.executable

    def wrap(self, command):
        return list(command)


@pytest.fixture
def node(tmp_path):
    with closing(remote.RemoteNode(Here(), str(tmp_path / "there"), Workspace(tmp_path))) as node:
        yield node


def end_of(command):
    assert select.select([command.descriptor], [], [], 60)[0] and command.ended()
    return command.returncode, command.output


@pytest.mark.slow
def test_a_silent_node_is_lost_after_the_time_that_its_route_allows(tmp_path):
    route, others = Here(), set(psutil.Process().children())
    route.silence_seconds = 5
    with closing(remote.RemoteNode(route, str(tmp_path / "there"), Workspace(tmp_path))) as node:
        [its_agent] = set(psutil.Process().children()) - others
        its_agent.suspend()

        with pytest.raises(NotReadyError, match="near can't be reached: it has been silent for 5 s"):
            node.exists("/")


def test_a_node_whose_base_cannot_be_made_keeps_no_agent(tmp_path):
    (tmp_path / "file").touch()
    others = set(psutil.Process().children())

    with pytest.raises(NotReadyError, match=r"near: .*Not a directory"):
        remote.RemoteNode(Here(), str(tmp_path / "file" / "base"), Workspace(tmp_path))

    _, alive = psutil.wait_procs(set(psutil.Process().children()) - others, timeout=10)
    assert alive == []


def test_a_pod_may_be_silent_for_longer_than_kubernetes_waits_for_its_node():
    assert KubectlExec.silence_seconds > 50  # kube-controller-manager's --node-monitor-grace-period


def test_a_transfer_that_the_node_stops_taking_in_ends_and_names_the_node(node, monkeypatch):
    monkeypatch.setattr(remote, "STALL_SECONDS", 0.2)
    with pytest.raises(NotReadyError, match="The image could not be sent to near: it stalled"):
        node.feed(["sleep", "60"], lambda pipe: pipe.write(bytes(1 << 20)), "The image")


def test_commands_share_the_agents_connection_and_each_has_its_own_input_and_end(node, tmp_path):
    children = psutil.Process().children()
    with debug_log({}) as log:
        log.save_in(tmp_path)
        echo, sleeper = node.start(["sh", "-c", "cat; exit 7"]), node.start(["sleep", "60"])

    assert psutil.Process().children() == children
    echo.write("é\n")
    echo.close_input()
    assert end_of(echo) == (7, "é\n") and not sleeper.ended()
    sleeper.kill()
    assert end_of(sleeper) == (-9, "")
    assert " near: sleep 60\n" in (tmp_path / "debug.log").read_text()


def test_a_missing_program_fails_only_its_own_command(node):
    code, output = end_of(node.start(["no-such-engine"]))

    assert code == 127 and "no-such-engine" in output
    assert end_of(node.start(["true"])) == (0, "")


def test_what_a_killed_launch_left_on_the_node_is_killed(node, tmp_path):
    os.mkfifo(started := tmp_path / "started")
    ours = node.start(["env", "ORCH_LAUNCH=ours", "sh", "-c", ': >"$0"; read -r line', str(started)])
    other = node.start(["env", "ORCH_LAUNCH=ours-not", "cat"])
    started.read_text()

    node.kill_strays("ours")

    other.close_input()
    assert (end_of(ours)[0], end_of(other)[0]) == (-9, 0)


def test_commands_are_stopped_when_the_controller_goes_though_the_agent_hangs(node, tmp_path):
    os.mkfifo(stopped := tmp_path / "stopped")
    stuck = node.start(["sh", "-c", 'cat; echo stopped >"$0"', str(stopped)])
    stuck.write("x" * 10)
    deaf = node.start(["sleep", "5"])
    node.exists("/")
    deaf.write("x" * (1 << 17))  # more than a pipe holds, so the agent blocks as it would in a driver

    node._agent._process.stdin.close()

    assert stopped.read_text() == "stopped\n" and not deaf.ended()
    for child in psutil.Process(node._agent._process.pid).children():  # or closing would wait for them
        child.kill()


def test_a_question_that_comes_late_or_is_wrong_does_not_lose_the_node(node, tmp_path):
    (folder := tmp_path / "launch").mkdir()
    node.open_results(folder)
    node.close_results(folder)
    closed = node.start(["sleep", "60"])
    closed.close_input()

    node.signal(folder, "stop")
    node.close_results(folder)
    closed.write("late")
    closed.kill()

    assert (end_of(closed)[0], end_of(node.start(["nul\0"]))[0]) == (-9, 127)
    with pytest.raises(NotReadyError, match="near: it has no device cpu9"):
        node._agent.ask("passthrough", ids=["cpu9"])
    assert node.fault is None


@pytest.mark.parametrize("how", ["close", "SIGTERM"])
def test_the_agent_outlives_a_launch_that_tidies_up_and_then_removes_its_results(node, tmp_path, how):
    (folder := tmp_path / "launch").mkdir()
    there = node.open_results(folder)
    node.start(["sh", "-c", 'cat; sleep 1.1; test -d "$0" && touch "$1"', there, str(tmp_path / "tidied")])
    node.exists("/")

    node.close() if how == "close" else node._agent._process.terminate()
    node._agent._process.wait()

    assert (tmp_path / "tidied").exists() and not Path(there).exists()
    assert agent.WIND_DOWN_SECONDS > GRACE_SECONDS


@pytest.fixture
def data(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "a").write_bytes(bytes(30_000))
    (data / "b").hardlink_to(data / "a")
    (data / "c").symlink_to("nowhere")
    return data


@pytest.mark.parametrize(
    ("kept_bytes", "words"),
    [(0, "data did not arrive"), (20_480, r"data/a arrived with \d+ of its 30000 bytes")],
)
def test_inputs_whose_stream_dropped_with_exit_code_0_are_refused_and_sent_again(
    node, data, monkeypatch, kept_bytes, words
):
    dropping = ["sh", "-c", f'head -c {kept_bytes} | "$@"; cat >/dev/null', "sh"]
    with monkeypatch.context() as patch, pytest.raises(NotReadyError, match=f"not be sent to near: {words}"):
        patch.setattr(Here, "wrap", lambda _, command: [*dropping * (command[0] == "tar"), *command])
        node.place(data)

    assert list((node.workspace.cache / "received").iterdir()) == []
    there = Path(node.place(data))
    assert (there / "b").stat().st_size == 30_000 and (there / "c").is_symlink()


def test_inputs_may_lose_the_race_into_their_place_but_not_fail_to_get_there(node, data, tmp_path):
    (partial := tmp_path / "partial").mkdir()

    node._agent.ask("put_in_place", folder=str(partial), home=str(data))

    assert (data / "a").exists()
    with pytest.raises(NotReadyError, match="Not a directory"):
        node._agent.ask("put_in_place", folder=str(partial), home=str(data / "a"))
