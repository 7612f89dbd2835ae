from pathlib import Path

import pytest
import torch

from orchestrator.harness.pytorch import rehearse
from tests.workloads.stepping import new_trainer, weights


@pytest.fixture
def vjepa(workload):
    return workload("vjepa")


@pytest.mark.catalog("vjepa")
def test_a_standard_step_runs_on_vit_huge(vjepa):
    job = vjepa.job("vjepa-single", "standard", args={"batch_size": 2})

    model = rehearse(job, vjepa.module().task(job)).model

    assert [len(weights(part)) for part in (model.encoder, model.predictor)] == [631_648_000, 22_279_808]


def test_masked_tokens_never_reach_the_context_encoder(vjepa):
    trainer, lengths = new_trainer(vjepa), []
    clips, _ = trainer.next_batch()
    pixels = clips.frames.float().requires_grad_()
    trainer.model.encoder.transformer.register_forward_pre_hook(
        lambda _, inputs: lengths.append(inputs[0][0].shape[1])
    )

    trainer.model(clips._replace(frames=pixels, splits=clips.splits[:1])).backward()

    by_token = pixels.grad.abs().reshape(2, 2, 2, 3, 4, 16, 4, 16).sum((2, 3, 5, 7)).flatten(1)
    context, hidden = clips.splits[0]
    assert lengths == [context.shape[1]]
    assert [row.nonzero()[:, 0].tolist() for row in by_token] == context.tolist()
    assert not by_token.gather(1, hidden).any()


def test_packed_sequences_get_the_tokens_that_timm_gives_each_length(vjepa):
    module = vjepa.module("transformer")
    block, transformer = module.Block(24, 2, qkv_bias=True), module.Transformer(24, layers=0, heads=2)
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    transformer.layers.append(module.Layer(block))
    batches = [torch.randn(3, 5, 24), torch.randn(2, 9, 24)]

    torch.testing.assert_close(transformer(batches), [transformer.norm(block(each)) for each in batches])


@pytest.mark.parametrize(("blocks", "area"), [(8, 0.15), (2, 0.7)])
def test_a_mask_hides_most_of_a_clip_and_the_same_part_of_each_frame(vjepa, blocks, area):
    vjepa.module("masks").random.seed(0)

    (context,), (hidden,) = vjepa.module("masks").split(1, 8, 14, blocks, area)

    assert sorted([*context.tolist(), *hidden.tolist()]) == list(range(8 * 14 * 14))
    assert 0 < len(context) < len(hidden)
    assert (hidden.view(8, -1) % 14**2 == hidden.view(8, -1)[0]).all()


def test_the_target_follows_the_encoder_and_the_loss_falls(vjepa):
    trainer = new_trainer(vjepa, fixed_batch=True, learning_rate=0.01, target_momentum=0.99)
    start = weights(trainer.model.encoder)

    losses = [trainer.step().loss]
    torch.testing.assert_close(
        weights(trainer.model.target), 0.99 * start + 0.01 * weights(trainer.model.encoder)
    )
    losses += [trainer.step().loss for _ in range(20)]

    assert losses[-1] < 0.8 * losses[0]


def test_the_counted_clips_are_those_that_were_decoded(vjepa, monkeypatch):
    original, decoded = vjepa.module().decode_clip, []

    def decode_clip(*args, **options):
        decoded.append(original(*args, **options))
        return decoded[-1]

    monkeypatch.setattr(vjepa.module(), "decode_clip", decode_clip)

    assert new_trainer(vjepa, batch_size=3).step().units == len(decoded)
    assert decoded[0].shape == (4, 64, 96, 3)
    assert (decoded[0][0] != decoded[0][1]).any()


def test_the_same_seed_gives_the_same_video(vjepa, tmp_path):
    job = vjepa.job("vjepa-single")
    recipe = vjepa.definition.datasets["videos"].args_at("debug")

    vjepa.module("videos").Videos(**recipe, seed=0).write_one(tmp_path / "again.mp4", 1)

    assert (tmp_path / "again.mp4").read_bytes() == Path(job.data_dir, "000001.mp4").read_bytes()


def test_a_clip_longer_than_the_videos_is_explained(vjepa):
    with pytest.raises(ValueError, match="spans 31 frames"):
        new_trainer(vjepa, frame_stride=10).step()
