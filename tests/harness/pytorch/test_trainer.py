import dataclasses
import itertools
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from orchestrator.harness.pytorch import Device, Trainer, data_loader, rehearse, to_device
from orchestrator.harness.pytorch.updates import UpdateInBackward
from tests.harness.pytorch import tasks
from tests.harness.pytorch.tasks import job, language, vision

PLAIN_SGD = partial(torch.optim.SGD, lr=1)


def trainer(task, **args):
    with Device.open(job(args)) as device:
        return Trainer(task, device)


def weights(model):
    return nn.utils.parameters_to_vector(each.contiguous() for each in model.parameters()).detach()


def first_step(task, **args):
    """Under plain SGD at rate 1, what a step takes from the weights is its gradient."""
    subject = trainer(dataclasses.replace(task, optimizer=PLAIN_SGD), **args)
    before = weights(subject.model)
    return subject.step(grad_norm=True), before - weights(subject.model)


@pytest.mark.parametrize("count", [2, 4])
def test_accumulated_microbatches_give_the_gradient_of_one_larger_batch(count):
    tokens = torch.randint(tasks.VOCABULARY, (8, tasks.LENGTH + 1))
    whole, expected = first_step(language(batch=lambda: tokens))
    step, gradient = first_step(language(loader=lambda _: tokens.chunk(count)), accumulation=count)
    torch.testing.assert_close(gradient, expected)
    torch.testing.assert_close(step.loss, whole.loss)
    assert step.units == whole.units == 8 * tasks.LENGTH


@pytest.mark.parametrize("option", ["activation_checkpointing", "update_in_backward"])
def test_saving_memory_leaves_the_step_as_it_was(option):
    (plain, expected), (step, gradient) = first_step(language()), first_step(language(), **{option: True})
    torch.testing.assert_close(gradient, expected)
    torch.testing.assert_close(step.grad_norm, plain.grad_norm)


def test_activation_checkpointing_runs_each_block_twice():
    subject, calls = trainer(language(), activation_checkpointing=True), []
    subject.model.blocks[0].norm.register_forward_hook(lambda *_: calls.append(1))
    subject.step()
    assert len(calls) == 2


def test_updating_in_backward_holds_less_than_a_bucket_and_ends_with_the_same_weights(monkeypatch):
    monkeypatch.setattr(UpdateInBackward, "BUCKET_BYTES", 2048)
    subject, held = trainer(language(), update_in_backward=True), []
    for parameter in subject.parameters:
        parameter.register_hook(
            lambda _: held.append(sum(p.nbytes for p in subject.parameters if p.grad is not None))
        )
    subject.step(), subject.step()
    plain = trainer(language())
    plain.step(), plain.step()
    assert 0 < max(held) < 2048
    torch.testing.assert_close(weights(subject.model), weights(plain.model))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_norm_is_of_unscaled_gradients_before_clipping(precision):
    _, gradient = first_step(language())
    step, clipped = first_step(language(max_grad_norm=0.01), precision=precision)
    assert step.grad_norm == pytest.approx(float(gradient.norm()), rel=0.01)
    assert clipped.norm() == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize("args", [{}, {"update_in_backward": True}, {"precision": "fp16"}], ids=str)
def test_a_probe_gives_the_steps_figures_and_changes_nothing(args):
    subject = trainer(language(), **args)
    before = weights(subject.model)
    step, _ = first_step(language(), **args)
    probe = subject.probe(subject.next_batch()[0])
    assert (probe.loss, probe.grad_norm) == pytest.approx((float(step.loss), float(step.grad_norm)))
    assert torch.equal(weights(subject.model), before)
    assert all(parameter.grad is None for parameter in subject.parameters)


def test_frozen_parts_stay_frozen_and_the_hook_sees_each_update():
    def model():
        built = tasks.Transformer()
        built.blocks[0].requires_grad_(False)
        return built

    seen = []
    subject = trainer(language(model=model, after_step=lambda model: seen.append(weights(model.blocks[1]))))
    frozen = weights(subject.model.blocks[0])
    subject.step(), subject.step()
    assert torch.equal(weights(subject.model.blocks[0]), frozen)
    assert [torch.equal(each, weights(subject.model.blocks[1])) for each in seen] == [False, True]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_step_reads_no_value_from_the_device(precision):
    subject = trainer(language(max_grad_norm=1), precision=precision, accumulation=2)
    with tasks.FaultyKernel("_local_scalar_dense", inputs=lambda _: pytest.fail("a value was read")):
        assert subject.step().loss.shape == ()


def test_momentum_is_sound_after_a_first_step_that_overflowed():
    factors = iter([1e30, 1])
    task = vision(
        loss=lambda *given: vision().loss(*given) * next(factors) / 100,
        optimizer=partial(torch.optim.SGD, lr=1, momentum=0.9),
    )
    subject = trainer(task, precision="fp16")
    before = weights(subject.model)
    subject.step()
    norm = subject.step(grad_norm=True).grad_norm
    torch.testing.assert_close((before - weights(subject.model)).norm(), norm, rtol=1e-3, atol=0)


def test_convolutions_and_their_batches_are_channels_last():
    subject = trainer(vision())
    for tensor in (subject.model[0].weight, subject.next_batch()[0][0]):
        assert tensor.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"precision": "fp64"}, "no precision 'fp64'. The choices are fp32, tf32"),
        ({"accumulation": 0}, "`accumulation` must be a whole number from 1 up, not 0"),
        ({"parallelism": "zero"}, "must be ddp or fsdp"),
        ({"activation_checkpointing": True}, "names no blocks"),
        ({"update_in_backward": True, "accumulation": 2}, "does not go with accumulation"),
    ],
)
def test_a_bad_argument_is_named(args, message):
    with pytest.raises(SystemExit, match=message):
        trainer(vision(), **args)


def test_a_device_that_torch_does_not_see_is_never_swapped_for_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="sees 0 cuda devices"), Device.open(job(arch="cuda")):
        pass


def test_an_empty_loader_is_an_error_and_not_a_hang():
    with pytest.raises(SystemExit, match="no batches"):
        trainer(vision(loader=lambda _: [])).step()


def test_ranks_share_each_epoch_of_a_loader_that_never_ends():
    def read(rank):
        device = dataclasses.replace(Device.meta(job(loader_workers=0)), rank=rank, ranks=2)
        batches = itertools.islice(data_loader(TensorDataset(torch.arange(12)), device, 3), 4)
        return torch.cat([batch[0] for batch in batches]).view(2, 6)

    first, second = torch.cat([read(0), read(1)], dim=1).tolist()
    assert sorted(first) == sorted(second) == list(range(12))
    assert first != second


def test_a_batch_moves_whole_whatever_holds_its_tensors():
    @dataclasses.dataclass
    class Crops:
        large: list
        name: str

    moved = to_device({"crops": Crops([torch.ones(1)], "x"), "count": 3}, Device.meta(job()))
    assert (moved["crops"].large[0].is_meta, moved["crops"].name, moved["count"]) == (True, "x", 3)


def test_a_rehearsal_finds_a_wrong_shape_at_a_size_that_no_memory_holds():
    def task(width):
        return vision(
            model=lambda: nn.Sequential(nn.Flatten(), nn.Linear(192, 2**20), nn.Linear(width, 2**20))
        )

    assert sum(parameter.numel() for parameter in rehearse(job(), task(2**20)).parameters) > 2**40
    with pytest.raises(RuntimeError, match=r"reduction dim|cannot be multiplied"):
        rehearse(job(), task(2**19))
