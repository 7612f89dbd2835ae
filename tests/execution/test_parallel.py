"""A trial waits for all its nodes at once. The tests count overlapping calls, and measure no time."""

import os
import signal
import threading
from collections import defaultdict

import pytest

from benchmarks.scale import DEVICES, Fleet, SimulatedNode, simulate
from orchestrator.errors import Interrupted

pytestmark = pytest.mark.slow

NODES = 40  # more than are connected to at once
PATIENCE_SECONDS = 60
EACH_DEVICE = "  each: {layout: per-device}\n"


@pytest.fixture
def ends_together(monkeypatch):
    """Launches have ended by the time that they are let go, so one pass of the loop finds them all."""
    monkeypatch.setattr(Fleet, "end_later", lambda fleet, launch: launch.end())


def test_every_node_is_asked_each_question_at_the_same_time(tmp_path, monkeypatch, ends_together):
    questions = ("telemetry", "open_results", "passthrough", "close_results")
    all_nodes = {question: threading.Barrier(NODES, timeout=PATIENCE_SECONDS) for question in questions}
    asked = defaultdict(list)

    def round_trip(node, question):
        if question in all_nodes:
            all_nodes[question].wait()
            asked[node.name].append(question)

    monkeypatch.setattr(SimulatedNode, "round_trip", round_trip)
    run = simulate(tmp_path, NODES, 0, benchmarks="  whole: {layout: all-devices}\n")

    assert run.summary.verdict == "PASS"
    assert list(asked.values()) == [[*questions, "telemetry"]] * NODES


def test_the_pairs_of_a_round_ask_for_their_ports_at_the_same_time(tmp_path, monkeypatch):
    both_pairs, met = threading.Barrier(2, timeout=PATIENCE_SECONDS), []

    def round_trip(node, question):
        if question == "free_port":
            met.append(both_pairs.wait())

    monkeypatch.setattr(SimulatedNode, "round_trip", round_trip)
    run = simulate(tmp_path, 4, 0, benchmarks="  pairs: {layout: multi-node, paired: true}\n")

    assert len(met) == len(run.plan.trials)


def test_a_nodes_launches_start_in_order(tmp_path, monkeypatch):
    started, passthrough = defaultdict(list), SimulatedNode.passthrough

    def note(node, devices):
        started[node.name].append(devices[0].index)
        return passthrough(node, devices)

    monkeypatch.setattr(SimulatedNode, "passthrough", note)
    simulate(tmp_path, 3, 0, benchmarks=EACH_DEVICE)

    assert list(started.values()) == [list(range(DEVICES))] * 3


def test_a_single_node_needs_no_thread(tmp_path, monkeypatch):
    callers = set()
    monkeypatch.setattr(SimulatedNode, "round_trip", lambda *_: callers.add(threading.current_thread()))

    simulate(tmp_path, 1, 0, benchmarks=EACH_DEVICE)

    assert callers == {threading.current_thread()}


def fail():
    raise ZeroDivisionError


def interrupt():
    os.kill(os.getpid(), signal.SIGINT)


@pytest.mark.parametrize(
    ("accident", "error", "starts"),
    [(fail, ZeroDivisionError, 2 * DEVICES + 1), (interrupt, Interrupted, 3 * DEVICES)],
)
def test_an_accident_while_nodes_are_starting_leaves_nothing_running(
    tmp_path, monkeypatch, accident, error, starts
):
    launches, happened = [], threading.Event()

    class UntilStopped:
        returncode, output, descriptor = None, "", None

        def write(self, text):
            launches.append(self)

        def close_input(self):
            self.returncode = 1

        def ended(self):
            return self.returncode is not None

    def round_trip(node, question):
        if question == "open_results" and node.name != "n1":  # the others start only after the accident
            assert happened.wait(PATIENCE_SECONDS)
        elif question == "open_results" and len(launches) == 1 and not happened.is_set():
            happened.set()
            accident()

    monkeypatch.setattr(SimulatedNode, "round_trip", round_trip)
    monkeypatch.setattr(SimulatedNode, "start", lambda node, command: UntilStopped())
    with pytest.raises(error):
        simulate(tmp_path, 3, 0, benchmarks=EACH_DEVICE)

    assert [launch.returncode for launch in launches] == [1] * starts
