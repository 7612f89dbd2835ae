import ast
import sys

import pytest

from orchestrator.backends.nodes.agent_client import agent_files
from tests.support import ROOT


def imported(files):
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    plain = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return plain | {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}


@pytest.mark.parametrize("folder", sorted((ROOT / "workloads").iterdir()), ids=lambda folder: folder.name)
def test_a_workload_imports_only_the_harness_of_orch(folder):
    own = {name for name in imported(folder.rglob("*.py")) if name.split(".")[0] == "orchestrator"}

    assert own
    assert [name for name in own if not name.startswith("orchestrator.harness")] == []


def test_what_is_sent_to_other_nodes_needs_only_the_standard_library_and_pynvml():
    files = agent_files()
    sent = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for file in files
    }

    needed = {name for name in imported(files) if name.split(".")[0] not in sys.stdlib_module_names}

    assert needed - sent == {"pynvml"}
