import itertools

import pytest
import torch

from orchestrator.harness.pytorch import rehearse
from tests.workloads.stepping import new_trainer, weights


@pytest.fixture
def dinov2(workload):
    return workload("dinov2")


@pytest.mark.catalog("dinov2")
def test_a_standard_step_runs_on_vit_giant(dinov2):
    job = dinov2.job(
        "dinov2-giant-single", "standard", args={"batch_size": 2, "activation_checkpointing": False}
    )

    model = rehearse(job, dinov2.module().task(job)).model

    assert len(weights(model.student.backbone)) == len(weights(model.teacher.backbone)) == 1_136_480_768


def test_the_teacher_follows_the_student_and_gets_no_gradient(dinov2):
    trainer = new_trainer(dinov2, learning_rate=0.01, teacher_momentum=0.9)
    student, teacher = trainer.model.student, trainer.model.teacher
    start = weights(student)
    assert torch.equal(weights(teacher), start)

    trainer.backward(trainer.next_batch()[0])
    assert all(parameter.grad is not None for parameter in student.parameters())
    assert all(parameter.grad is None for parameter in teacher.parameters())
    trainer.step()

    assert (weights(student) - start).abs().mean() > 0.001
    torch.testing.assert_close(weights(teacher), 0.9 * start + 0.1 * weights(student))


def test_recomputing_the_blocks_changes_no_gradient(dinov2):
    def gradients(recompute):
        trainer = new_trainer(dinov2, fixed_batch=True, activation_checkpointing=recompute)
        trainer.backward(trainer.next_batch()[0])
        return [parameter.grad for parameter in trainer.parameters]

    torch.testing.assert_close(gradients(True), gradients(False))


def test_the_student_learns_a_fixed_batch(dinov2):
    trainer = new_trainer(dinov2, fixed_batch=True, learning_rate=3e-3, activation_checkpointing=False)

    losses = [trainer.step().loss for _ in range(20)]

    assert losses[-1] < 0.8 * losses[0]


def test_the_counted_crops_are_those_that_the_teacher_sees_whole_and_the_student_masked(dinov2):
    trainer, seen = new_trainer(dinov2, batch_size=3, local_crops=4), []
    for network in (trainer.model.teacher, trainer.model.student):
        network.backbone.embeddings.register_forward_pre_hook(
            lambda _, inputs, options: seen.append(
                (*inputs[0].shape[::3], options["bool_masked_pos"] is not None)
            ),
            with_kwargs=True,
        )

    units = trainer.step().units

    assert seen == [(units, 42, False), (units, 42, True), (12, 28, False)]


@pytest.fixture
def library_model(dinov2):
    """With weights large enough for every layer to matter."""
    model = dinov2.module().backbone(dinov2.job("dinov2-giant-single"))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model


@pytest.mark.parametrize("training", [False, True])
def test_packed_crops_get_the_tokens_that_the_library_gives_each_size(dinov2, library_model, training):
    backbone = dinov2.module("backbone").Backbone(library_model, drop_rate=0).train(training)
    large, small, masks = torch.randn(3, 3, 42, 42), torch.randn(5, 3, 28, 28), torch.rand(3, 9) < 0.5

    tokens = backbone([large, small], masks)

    expected = [library_model(large, bool_masked_pos=masks), library_model(small)]
    torch.testing.assert_close(tokens, [each.last_hidden_state for each in expected])


def test_stochastic_depth_skips_whole_crops_of_each_size(dinov2, library_model):
    backbone, seen = dinov2.module("backbone").Backbone(library_model, drop_rate=0.4), []
    backbone.blocks[0].layers[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[2]))
    backbone.blocks[0].layers[0].register_forward_hook(
        lambda _, inputs, output: seen.append((output != inputs[0]).any(1))
    )

    backbone([torch.randn(5, 3, 42, 42), torch.randn(10, 3, 28, 28)])

    (first, second), changed = seen
    crop_of_row = torch.arange(15).repeat_interleave(torch.tensor([10] * 5 + [5] * 10))
    assert set(changed.nonzero()[:, 0].tolist()) == {*first.tolist(), *second.tolist()}
    assert len(first.unique()) == 3 * 10 + 6 * 5
    assert crop_of_row[first].unique_consecutive(return_counts=True)[1].tolist() == [10] * 3 + [5] * 6
    assert not torch.equal(first, second)


def test_every_batch_masks_half_of_its_crops_by_as_many_patches(dinov2):
    for _ in range(5):
        sizes = dinov2.module("crops").patch_masks(8, side=16).sum(1)

        assert sorted(sizes.tolist()) == [0, 0, 0, 0, 39, 64, 90, 116]


def test_targets_are_distributions_that_use_all_prototypes_alike(dinov2):
    scores = 0.1 * torch.rand(64, 8, generator=torch.Generator().manual_seed(0))
    scores[:, 0] += 0.8

    targets = dinov2.module("losses").balanced_targets(scores)

    torch.testing.assert_close(targets.sum(1), torch.ones(64))
    torch.testing.assert_close(targets.sum(0), torch.full((8,), 8.0), rtol=0.01, atol=0)


def test_the_image_loss_compares_each_pair_of_different_views(dinov2):
    scores, targets = torch.randn(5, 3, 7), torch.randn(2, 3, 7).softmax(-1)
    pairs = [
        (student, teacher) for student, teacher in itertools.product(range(5), range(2)) if student != teacher
    ]

    entropies = [torch.nn.functional.cross_entropy(scores[s] / 0.1, targets[t]) for s, t in pairs]

    torch.testing.assert_close(dinov2.module("losses").dino(scores, targets), torch.stack(entropies).mean())


def test_real_weights_start_the_student_and_the_teacher(dinov2, library_model, tmp_path):
    library_model.save_pretrained(tmp_path / "weights")
    crops = torch.randn(2, 3, 42, 42)

    model = new_trainer(dinov2, weights_dir=str(tmp_path / "weights")).model.eval()

    for network in (model.student, model.teacher):
        torch.testing.assert_close(network.backbone([crops]), [library_model(crops).last_hidden_state])


@pytest.mark.catalog("dinov2")
def test_sharding_the_student_and_the_teacher_changes_no_loss(dinov2):
    args = {"precision": "fp32", "learning_rate": 0.01, "teacher_momentum": 0.5}
    sharded, replicated = (
        dinov2.launch(dinov2.job("dinov2-giant-gpus", args={**args, "parallelism": parallelism}), ranks=2)
        for parallelism in ("fsdp", "ddp")
    )

    assert sharded.losses == pytest.approx(replicated.losses, rel=1e-3)
    assert sharded.units == 3 * 2 * 4
