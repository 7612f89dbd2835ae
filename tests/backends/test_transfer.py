"""Sending data to a node whose disk hangs."""

import sys
from contextlib import closing

import pytest

from orchestrator.backends.nodes import remote
from orchestrator.errors import NotReadyError
from orchestrator.paths import Workspace


class Here(remote.Route):
    name, test, python = "near", "", sys.executable

    def wrap(self, command):
        return list(command)


def test_a_transfer_that_the_node_stops_taking_in_ends_and_names_the_node(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "STALL_SECONDS", 0.2)
    node = remote.RemoteNode(Here(), str(tmp_path / "there"), Workspace(tmp_path))
    with closing(node), pytest.raises(NotReadyError, match="The image could not be sent to near: it stalled"):
        node.feed(["sleep", "60"], lambda pipe: pipe.write(bytes(1 << 20)), "The image")
