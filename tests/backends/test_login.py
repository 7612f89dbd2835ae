"""Test that a user's login shell and soft limits on a node change nothing."""

import json
import resource
import subprocess
import sys

import pytest

from orchestrator.backends.nodes.ssh import Ssh
from tests import support
from tests.engines import STEADY, python_workload

AWKWARD = [
    "",
    "a b",
    "it's",
    "!x !!",
    "\\",
    "\\n\\c\\0101",
    "$HOME `id` $(id) *",
    "=ls",
    "~",
    "{a,b}",
    '"%s"',
    "é\t",
]


@pytest.mark.parametrize("shell", ["sh", "bash", "tcsh", "fish"])
@pytest.mark.parametrize(
    "words", [AWKWARD, [*AWKWARD, "def f():\n    pass\n\n"]], ids=["one line", "newlines"]
)
def test_every_login_shell_reads_a_command_alike(shell, words, tmp_path):
    echo = [sys.executable, "-S", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
    line = Ssh("a", "a").wrap([*echo, *words])[-1]
    env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
    assert json.loads(subprocess.check_output([support.program(shell), "-c", line], env=env)) == words


def test_a_launch_gets_what_the_hard_limits_allow(orch, tmp_path):
    def login():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (4096, 65536))
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 2048))

    check = """
    import resource
    assert resource.getrlimit(resource.RLIMIT_MEMLOCK) == (65536, 65536)
    assert resource.getrlimit(resource.RLIMIT_NOFILE) == (2048, 2048)
    """
    folder = python_workload(tmp_path / "mine", "job", check + STEADY)
    orch(
        "run",
        "--arch",
        "cpu",
        "--runtime",
        "host",
        "--workloads",
        folder,
        "--select",
        "job",
        preexec_fn=login,
    )
