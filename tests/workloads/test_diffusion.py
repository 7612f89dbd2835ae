import pytest
import torch

from orchestrator.harness.pytorch import rehearse
from tests.workloads.stepping import new_trainer, weights


@pytest.fixture
def diffusion(workload):
    return workload("diffusion")


@pytest.mark.catalog("diffusion")
def test_a_standard_step_runs_on_stable_diffusion_2(diffusion):
    job = diffusion.job("diffusion-single", "standard", args={"precision": "fp32", "batch_size": 2})

    model = rehearse(job, diffusion.module().task(job)).model

    counts = [len(weights(part)) for part in (model.unet, model.vae, model.text_encoder)]
    assert counts == [865_910_724, 83_653_863, 340_387_840]


@pytest.mark.slow
def test_the_unet_learns_and_the_frozen_parts_stay_frozen(diffusion):
    trainer = new_trainer(diffusion, learning_rate=3e-3)
    frozen = torch.nn.ModuleList([trainer.model.vae, trainer.model.text_encoder])
    before, (batch, _) = weights(frozen), trainer.next_batch()

    def loss_at_fixed_noise():
        torch.manual_seed(0)
        return trainer.model(*batch)

    first = loss_at_fixed_noise()
    for _ in range(15):
        trainer.step()

    assert loss_at_fixed_noise() < 0.8 * first
    assert torch.equal(weights(frozen), before)


@pytest.mark.slow
def test_each_counted_image_passes_through_all_three_models(diffusion):
    trainer, seen = new_trainer(diffusion, precision="bf16", batch_size=3), []
    for part in (trainer.model.vae.encoder, trainer.model.text_encoder, trainer.model.unet):
        part.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))

    assert [trainer.step().units] * 3 == seen


def test_real_weights_are_read_from_the_declared_files(diffusion, tmp_path):
    source = new_trainer(diffusion).model
    torch.nn.utils.vector_to_parameters(weights(source) / 2, source.parameters())
    for name, part in source.named_children():
        part.save_pretrained(tmp_path / "weights" / name)
    globs = diffusion.definition.benchmarks["diffusion-single"].pretrained["standard"].files
    declared = {path for pattern in globs for path in (tmp_path / "weights").glob(pattern)}

    loaded = new_trainer(diffusion, weights_dir=str(tmp_path / "weights"))

    assert declared == set((tmp_path / "weights").glob("*/*"))
    assert torch.equal(weights(loaded.model), weights(source))
    assert loaded.step().loss.isfinite()
