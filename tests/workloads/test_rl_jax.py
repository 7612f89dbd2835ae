"""Each test launches a program, which keeps JAX's threads and arrays out of the process that tests torch."""

from statistics import mean

import pytest

from tests.support import write_files

# The workload's own program, on a simulator that tells the host of each step that it takes.
COUNTED = """
    import sys

    import jax
    import numpy as np

    sys.path.insert(0, ".")
    import main

    job, counts, means = main.Job.load(), [], []

    def count(rewards):
        counts.append(rewards.size)
        means.append(float(np.mean(rewards)))
        return np.asarray(rewards)

    def counted(reward):
        return jax.pure_callback(count, reward, reward, vmap_method="broadcast_all")

    if job.args["algorithm"] == "dqn":
        from gymnax.environments.bsuite.catch import Catch

        def step_env(*args, original=Catch.step_env):
            observation, state, reward, *rest = original(*args)
            return observation, state, counted(reward), *rest

        Catch.step_env = step_env
    else:
        from brax.envs.fast import Fast

        def step(*args, original=Fast.step):
            state = original(*args)
            return state.replace(reward=counted(state.reward))

        Fast.step = step

    main.main(job)
    job.record(simulated=sum(counts), rewards=[np.mean(means[:40]), np.mean(means[-40:])])
"""
EASY = {
    "dqn": {"environment": "Catch-bsuite", "environments": 16, "replay_batch": 64, "exploration_steps": 500},
    "ppo": {"environment": "fast", "environments": 16, "episode_steps": 20, "reward_scale": 10},
}


@pytest.fixture
def rl(workload):
    return workload("rl-jax")


@pytest.fixture
def counted(tmp_path):
    return ["python", write_files(tmp_path, {"counted.py": COUNTED}) / "counted.py"]


@pytest.mark.catalog("rl-jax")
@pytest.mark.parametrize("benchmark", EASY)
def test_the_agent_raises_its_reward_and_counts_the_steps_that_were_simulated(rl, counted, benchmark):
    args = {**EASY[benchmark], "learning_rate": 3e-3, "updates_per_call": {"dqn": 20, "ppo": 2}[benchmark]}

    launched = rl.launch(rl.job(benchmark, steps=20, args=args), command=counted)

    rewards = [sample["metrics"]["reward"] for sample in launched.samples]
    assert mean(rewards[-3:]) > {"dqn": 0.05, "ppo": 1.5 * rewards[0]}[benchmark] > rewards[0]
    assert launched.units == launched.facts["simulated"]


@pytest.mark.catalog("rl-jax")
def test_brax_learns_and_counts_the_steps_of_all_devices_after_the_two_epochs_that_compile(rl, counted):
    job = rl.job("brax", steps=18, args={**EASY["ppo"], "learning_rate": 3e-3}, device_ids=("0", "1"))

    launched = rl.launch(job, command=counted)

    assert len(launched.facts["devices"]) == 2
    assert launched.units == launched.facts["simulated"] * 18 / 20
    first, last = launched.facts["rewards"]
    assert last > 1.25 * first > 0
    assert sum(sample["seconds"] for sample in launched.samples) < launched.facts["compile_seconds"]


@pytest.mark.slow
def test_an_agent_that_does_not_learn_fails_a_check(rl):
    launched = rl.launch(rl.job("dqn", args={"learning_rate": 0}))

    assert [check["name"] for check in launched.facts["checks"] if not check["passed"]] == ["weights-change"]


@pytest.mark.slow
def test_falling_back_to_the_cpu_fails_the_launch(rl, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")

    with pytest.raises(AssertionError, match="runs on cpu, and this launch is for cuda"):
        rl.launch(rl.job("dqn", arch="cuda"))


@pytest.mark.catalog("rl-jax")
@pytest.mark.parametrize(
    ("benchmark", "fewer", "parameters"),
    [
        ("dqn", {}, 601 * 120 + 121 * 84 + 85 * 4),
        ("ppo", {}, 2 * (12 * 256 + 257 * 256) + 257 * (3 + 1) + 3),
        ("brax", {"environments": 32}, None),
    ],
)
def test_the_standard_simulators_and_networks_run(rl, benchmark, fewer, parameters):
    launched = rl.launch(rl.job(benchmark, "standard", steps=2, args={"updates_per_call": 1, **fewer}))

    assert launched.facts.get("parameters") == parameters
    assert {check["passed"] for check in launched.facts["checks"]} == {True}
    assert "kernels" in {check["name"] for check in launched.facts["checks"]}
