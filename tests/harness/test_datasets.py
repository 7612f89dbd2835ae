import numpy as np
import pytest
import torch
from PIL import Image

from orchestrator.harness import Job
from orchestrator.harness.datasets import images, text, tokens
from orchestrator.harness.datasets.jpegs import Jpegs
from orchestrator.harness.pytorch import Device


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def job(folder, **fields):
    return Job(benchmark="reader", args={}, seed=0, data_dir=str(folder), **fields)


def test_jpegs_depend_on_the_seed_alone(tmp_path):
    for name, seed in [("first", 1), ("again", 1), ("other", 2)]:
        Jpegs(count=12, classes=3, width=64, height=48, seed=seed).write(tmp_path / name)
    first, again, other = (contents(tmp_path / name) for name in ("first", "again", "other"))
    assert first == again
    assert len({*first.values(), *other.values()}) == 24


def test_full_size_jpegs_are_as_heavy_as_photographs(tmp_path):
    Jpegs(count=12, classes=3, width=500, height=375, seed=0).write(tmp_path)
    assert all(90_000 < len(content) < 130_000 for content in contents(tmp_path).values())
    assert {Image.open(path).size for path in tmp_path.rglob("*.jpg")} == {(500, 375), (375, 500)}


def test_workers_decode_every_picture_once_in_a_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_RESULTS", str(tmp_path))
    Jpegs(count=12, classes=3, width=64, height=48, seed=0).write(tmp_path)
    with Device.open(job(tmp_path, loader_workers=1)) as device:
        pixels, labels = next(iter(images.image_loader(device, 12, images.random_crop(32))))
    assert (pixels.shape, pixels.dtype) == ((12, 3, 32, 32), torch.uint8)
    assert labels.bincount().tolist() == [4, 4, 4]


def test_normalizing_bytes_equals_torchvisions_transform_and_keeps_the_layout():
    from torchvision.transforms.functional import normalize

    pixels = images.random_pixels(2, 3, 8, 8).to(memory_format=torch.channels_last)
    expected = normalize(pixels / 255, images.IMAGENET_MEAN, images.IMAGENET_STD)
    torch.testing.assert_close(images.normalize(pixels), expected)
    assert images.normalize(pixels).is_contiguous(memory_format=torch.channels_last)


def test_tokens_follow_zipfs_law_and_are_cut_into_whole_sequences(tmp_path):
    tokens.write_tokens(tmp_path, count=200_000, seed=0)
    ids = np.load(tmp_path / tokens.FILE)
    counts = np.bincount(ids)
    assert counts[9:19].sum() / counts[99:109].sum() == pytest.approx(np.log(2) / np.log(1.1), rel=0.1)
    sequences = text.Sequences(job(tmp_path), length=60_000, vocabulary=512)
    assert torch.cat([sequences[i] for i in range(len(sequences))]).tolist() == (ids[:180_000] % 512).tolist()


def test_a_missing_or_short_data_set_is_explained(tmp_path):
    with pytest.raises(SystemExit, match="Give it a `dataset`"):
        text.Sequences(Job(benchmark="reader", args={}, seed=0), 8, 512)
    tokens.write_tokens(tmp_path, count=4, seed=0)
    with pytest.raises(SystemExit, match="too few for a sequence of 8"):
        text.Sequences(job(tmp_path), 8, 512)
