import pytest
import torch

LADDER = ["small", "medium", "large", "xl", "xxl", "xxxl"]
MILLIONS = {
    "mlp-ddp": [107, 248, 449, 858, 3430, 9880, 858],
    "cnn-fsdp": [76, 227, 605, 1210, 4840, 9680, 605],
    "vit-fsdp": [87, 204, 632, 1210, 5440, 9670, 1210],
    "text-diffusion": [101, 274, 500, 939, 5500, 11400, 1431],
    "llama-fsdp-tp": [125, 246, 495, 1210, 5930, 11300, 2530, 1990, 20700],
    "hf-accelerate": [135, 362, 495, 1236, 3213, 8030, 1236],
}


@pytest.mark.parametrize("benchmark", MILLIONS)
def test_each_rung_has_its_published_size_and_declares_room_for_adams_state(workload, benchmark):
    scaling = workload("scaling")
    entry = scaling.definition.benchmarks[benchmark]
    for size, millions in zip(
        [*LADDER, "standard", "agpt-2b", "agpt-20b"], MILLIONS[benchmark], strict=False
    ):
        with torch.device("meta"):
            model = scaling.module().task(scaling.job(benchmark, size)).model()
        count = sum(parameter.numel() for parameter in model.parameters())
        assert count / 1e6 == pytest.approx(millions, rel=0.007), size
        assert (entry.memory_gib[size] + entry.sharded_memory_gib.get(size, 0)) * 2**30 > 16 * count, size


def test_every_example_has_ezpzs_name_sizes_and_aliases(workload):
    benchmarks = workload("scaling").definition.benchmarks
    examples = [entry.tags[0].removeprefix("ezpz-") for entry in benchmarks.values()]
    assert examples == ["test", "fsdp", "vit", "fsdp_tp", "diffusion", "hf", "hf_trainer"]
    for entry in benchmarks.values():
        assert list(entry.sizes)[:7] == ["debug", *LADDER]
        assert entry.size_aliases.items() >= {("m", "medium"), ("extra-large", "xl")}
        assert "standard" in entry.sizes and "standard" not in entry.size_aliases
    assert benchmarks["llama-fsdp-tp"].size_aliases["AGPT-20B"] == "agpt-20b"


def test_diffusion_goes_from_the_embedding_to_pure_noise(workload):
    model = (
        workload("scaling").module("denoiser").Denoiser(50, 8, width=16, layers=1, heads=2, timesteps=1024)
    )
    tokens, noise = torch.randint(50, (2, 8)), torch.randn(2, 8, 16)
    first, last = model.noised(tokens, torch.tensor([0, 1023]), noise)
    torch.testing.assert_close(first, model.tokens(tokens[0]), atol=0.06, rtol=0)
    torch.testing.assert_close(last, noise[1], atol=0.06, rtol=0)
