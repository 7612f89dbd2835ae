import copy
import dataclasses

import pytest
import torch

from orchestrator.harness.facts import read_facts
from tests.standins.graphs import capture_on_cpu
from tests.workloads.stepping import opened, weights


@pytest.fixture
def rlhf(workload):
    return workload("rlhf")


@pytest.fixture
def new_agent(rlhf):
    def build(weights_dir=None, **args):
        job = rlhf.job("rlhf-single", args={"precision": "fp32", **args}, weights_dir=weights_dir)
        with opened(job) as device:
            return rlhf.module().Agent(device)

    return build


def test_the_standard_policy_is_pythia_160m(rlhf):
    with torch.device("meta"):
        models = rlhf.module("models").Models(rlhf.job("rlhf-single", "standard"))

    assert len(weights(models.learner.policy)) == len(weights(models.reference)) == 162_322_944


def test_the_policy_and_the_value_model_learn_and_the_other_two_stay_frozen(new_agent):
    agent = new_agent(learning_rate=1e-3)
    models = agent.models
    parts = [models.learner.policy, models.learner.value, models.reference, models.reward]
    before = [weights(part) for part in parts]

    first = agent.update()

    assert [torch.equal(weights(part), old) for part, old in zip(parts, before, strict=True)] == [0, 0, 1, 1]
    assert first.divergence == 0 != agent.update().divergence


def test_the_policy_raises_the_score_of_its_responses(new_agent):
    agent = new_agent(learning_rate=3e-3, batch_size=32)

    scores = torch.stack([agent.update().score for _ in range(20)])

    assert scores[-3:].mean() > scores[0] + 0.5


def test_responses_and_their_probabilities_are_those_of_the_librarys_own_sampling(new_agent):
    agent, prompts = new_agent(batch_size=3), torch.randint(64, (3, 6))
    policy = agent.learner.policy
    for weight in policy.parameters():
        torch.nn.init.normal_(weight, std=0.3)  # so that each token depends on all before it
    agent.sampler.catch_up()
    library = copy.deepcopy(policy.model)
    library.set_attn_implementation("eager")
    sampling = {"do_sample": True, "temperature": policy.temperature, "top_k": 0, "eos_token_id": None}

    torch.manual_seed(1)
    expected = library.generate(
        prompts, **sampling, max_new_tokens=4, output_scores=True, return_dict_in_generate=True
    )
    torch.manual_seed(1)
    texts = agent.sampler.decoder.write(prompts)

    assert torch.equal(texts, expected.sequences)
    torch.testing.assert_close(
        policy(texts), library.compute_transition_scores(texts, expected.scores, normalize_logits=True)
    )


def test_the_counted_tokens_are_those_that_were_sampled(new_agent, monkeypatch):
    agent, sampled = new_agent(batch_size=16, response_tokens=20), []

    def multinomial(*args, original=torch.multinomial, **options):
        sampled.append(original(*args, **options))
        return sampled[-1]

    monkeypatch.setattr(torch, "multinomial", multinomial)
    agent.update()

    assert torch.cat(sampled).numel() == agent.tokens_per_update


def test_captured_graphs_learn_exactly_what_eager_steps_do(new_agent, monkeypatch, tmp_path):
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))

    def trained():
        agent = new_agent(learning_rate=1e-2, precision="bf16")
        agent.speed_up()
        torch.manual_seed(0)
        return torch.tensor([agent.update() for _ in range(3)]), weights(agent.learner)

    eager = trained()
    capture_on_cpu(monkeypatch)
    torch.testing.assert_close(trained(), eager, rtol=0, atol=0)
    assert read_facts(tmp_path)["tuning"]["graph_capture"]


@pytest.mark.parametrize("stale", [False, True])
def test_responses_from_an_outdated_policy_fail_the_check(rlhf, monkeypatch, tmp_path, stale):
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))
    main = rlhf.module()
    if stale:
        monkeypatch.setattr(main.Sampler, "catch_up", lambda _: None)

    main.main(rlhf.job("rlhf-single", steps=1, args={"learning_rate": 1e-2}))

    failed = [check["name"] for check in read_facts(tmp_path)["checks"] if not check["passed"]]
    assert failed == ["decoding"] * stale


def test_ranks_step_along_the_mean_of_their_gradients(new_agent, monkeypatch):
    alone = new_agent(epochs=1)
    alone.update()
    first_of_two, sent = new_agent(epochs=1), []
    first_of_two.device = dataclasses.replace(first_of_two.device, ranks=2)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda mine: sent.append(mine.add_(mine)))

    first_of_two.update()

    assert len(sent) == 1
    torch.testing.assert_close(*([each.grad for each in agent.parameters] for agent in (alone, first_of_two)))


def test_real_weights_start_all_four_models(new_agent, tmp_path):
    source = new_agent().models.reference.model
    torch.nn.init.ones_(source.get_input_embeddings().weight)
    source.save_pretrained(tmp_path / "weights")

    models = new_agent(weights_dir=str(tmp_path / "weights")).models

    trunks = [models.learner.policy.model.base_model, models.reference.model.base_model]
    for trunk in [*trunks, models.learner.value.trunk, models.reward.trunk]:
        assert torch.equal(weights(trunk), weights(source.base_model))
