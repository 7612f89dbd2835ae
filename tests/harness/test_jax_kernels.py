"""The programs run in another process, which keeps JAX's threads and arrays out of the one that tests torch."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def verdicts():
    command = [sys.executable, "-m", "tests.harness.jax_programs"]
    return json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize(("program", "calls"), [("products", 3), ("bf16", 3), ("convolutions", 3)])
def test_healthy_calls_of_both_passes_agree_with_float64(verdicts, program, calls):
    assert verdicts[program]["passed"], verdicts[program]
    assert verdicts[program]["detail"].startswith(f"{calls} distinct calls agree")


@pytest.mark.parametrize("program", ["products in tf32", "convolutions wrong at the edge"])
def test_a_planted_fault_is_caught_in_every_call(verdicts, program):
    assert not verdicts[program]["passed"]
    assert verdicts[program]["detail"].startswith("3 of 3 distinct calls differ")
