import numpy as np
import pytest

from orchestrator.harness.ppo import Judgement, Objective

OBJECTIVE = Objective(discount=0.9, trace_decay=0.8, clip_range=0.2, value_weight=0.5, entropy_weight=0.01)


def judgement(probabilities, values):
    return Judgement(np.log(probabilities), np.array(values, dtype=float))


def test_an_advantage_is_the_decayed_sum_of_errors_to_the_end_of_its_episode():
    random = np.random.default_rng(0)
    rewards, values, ended = random.normal(size=(7, 3)), random.normal(size=(8, 3)), np.zeros((7, 3))
    ended[2, 0] = ended[6, 1] = 1
    expected = np.zeros((7, 3))
    for start, game in np.ndindex(expected.shape):
        for step in range(start, 7):
            future = 0 if ended[step, game] else 0.9 * values[step + 1, game]
            expected[start, game] += 0.72 ** (step - start) * (
                rewards[step, game] + future - values[step, game]
            )
            if ended[step, game]:
                break

    assert OBJECTIVE.advantages(np, rewards, values[:-1], ended, values[-1]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("probabilities", "policy_loss"),
    [
        ([0.5, 0.5], 0),
        ([0.55, 0.45], -0.1),
        ([0.9, 0.1], -0.2),  # A gain counts up to the clip range,
        ([0.1, 0.9], 0.8),  # and a loss in full.
    ],
)
def test_the_policy_gains_nothing_by_moving_past_the_clip_range(probabilities, policy_loss):
    before, now = judgement([0.5, 0.5], [0, 0]), judgement(probabilities, [0, 0])

    loss = OBJECTIVE.loss(np, now, before, advantages=np.array([1.0, -1.0]), entropy=2)

    assert loss == pytest.approx(policy_loss + 0.5 * 0.5 - 0.01 * 2)


def test_the_critic_gains_nothing_by_moving_past_the_clip_range():
    def loss(value):
        return OBJECTIVE.loss(np, judgement([1], [value]), judgement([1], [0]), advantages=np.ones(1))

    assert loss(0) > loss(0.1) > loss(0.2) == loss(1) == pytest.approx(0.5 * 0.8**2 / 2)
