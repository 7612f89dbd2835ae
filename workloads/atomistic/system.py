"""What is timed: a potential, a structure's graph and a loss, seeded or from a user's files."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

import ase.build
import ase.io
import torch
import yaml
from ase import Atoms
from flashcart.data.graph import graph_from_ase
from flashcart.model.flashcart import FlashCartPotential
from flashcart.training.loss import LossFunction, loss_from_config

DIAMOND_LATTICE_ANGSTROM = 3.567

# The settings of FlashCart's SPICE models, in full: its constructor's defaults are those of a smaller one.
SPICE = {
    "elements": ["H", "C", "N", "O", "F", "P", "S", "Cl", "Br", "I"],
    "r_max": 6.0,
    "l_max_hidden_feats": 2,
    "l_max_edge_attrs": 3,
    "n_radial": 8,
    "nonlinearity": True,
    "gate_activation": "silu",
    "layer_norm": True,
    "radial_mapping": "cosine",
    "path_reduced_product": False,
    "avg_neighbors": 158,  # diamond's, at this cutoff
}
MODELS: dict[str, dict[str, Any]] = {
    "tiny": {
        "n_interactions": 2,
        "correlation": 2,
        "n_hidden_feats": 4,
        "l_max_hidden_feats": 1,
        "l_max_edge_attrs": 1,
    },
    "69k": {"n_interactions": 2, "correlation": 3, "n_hidden_feats": 20, "path_reduced_product": True},
    "0.5M": {"n_interactions": 3, "correlation": 5, "n_hidden_feats": 32},
    "1.1M": {"n_interactions": 3, "correlation": 3, "n_hidden_feats": 64},
    "3.0M": {"n_interactions": 3, "correlation": 5, "n_hidden_feats": 88},
    "5.6M": {"n_interactions": 4, "correlation": 5, "n_hidden_feats": 104},
}
SPICE_LOSS = {
    "weighted_sum": [
        {"property": "energy", "reduce": "mae", "normalization": "per_atom"},
        {"property": "forces", "reduce": "norm_mean"},
    ]
}


class Refusal(SystemExit):
    """An input that can't be timed. Its text names the cause and the fix."""


def seeded_model(name: str, backend: str | None, where: torch.device) -> FlashCartPotential:
    if name not in MODELS:
        raise Refusal(f"There is no model {name!r}. The choices are {', '.join(MODELS)}.")
    return _build(SPICE | MODELS[name], backend, where).to(where)


def saved_model(checkpoint: Path, backend: str | None, where: torch.device) -> FlashCartPotential:
    """Without a `backend`, the one that it was saved with, where the device has it."""
    try:
        model = _build(FlashCartPotential.load_model_config(checkpoint), backend, where)
        model.load_weights(checkpoint)
    except (
        AttributeError,
        EOFError,
        KeyError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
        pickle.UnpicklingError,
        yaml.YAMLError,
    ) as error:
        raise Refusal(
            f"FlashCart can't load the checkpoint ({_brief(error)}). Give a folder that it wrote, unchanged."
        ) from error
    return model.float().to(where)


def diamond(cells: int) -> Atoms:
    """A cube of `cells` conventional cells a side, of 8 atoms each."""
    return ase.build.bulk("C", "diamond", a=DIAMOND_LATTICE_ANGSTROM, cubic=True).repeat(cells)


def first_frame(path: Path) -> Atoms:
    try:
        return ase.io.read(path, index=0, do_not_split_by_at_sign=True)
    except Exception as error:  # each of ASE's hundred readers fails in its own way
        raise Refusal(
            f"ASE can't read {path.name} ({_brief(error)}). Give a structure whose extension names its format."
        ) from error


def graph_of(atoms: Atoms, model: FlashCartPotential, where: torch.device) -> Any:
    if not len(atoms):
        raise Refusal("The structure has no atoms. Give one whose first frame has some.")
    if lacking := sorted(
        set(atoms.get_chemical_symbols()) - set(Atoms(model.elements).get_chemical_symbols())
    ):
        raise Refusal(
            f"The structure has {', '.join(lacking)}, which the model lacks: it knows "
            f"{', '.join(map(str, model.elements))}. Give a model that has every element of the structure."
        )
    bare = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc)  # the file's own labels go
    graph = graph_from_ase(bare, model.elements, model.r_max, device=where)
    if not graph.edge_index.shape[1]:
        raise Refusal(
            f"No two atoms are within the cutoff of {model.r_max:g} Å. Check the structure's units."
        )
    return graph


def training_loss(config: Path | None = None) -> LossFunction:
    """A run's `train_loss`, or that of the SPICE models."""
    try:
        loss = loss_from_config(yaml.safe_load(config.read_bytes())["train_loss"] if config else SPICE_LOSS)
    except (AttributeError, KeyError, TypeError, ValueError, yaml.YAMLError) as error:
        raise Refusal(
            f"config.yaml has no usable train_loss ({_brief(error)}). Correct it, or give --phase inference."
        ) from error
    if loss.compute_keys["compute_stress"] or loss.compute_keys["compute_virials"]:
        raise Refusal(
            "The loss has a stress or virial term, which is not timed. Drop it, or give --phase inference."
        )
    return loss


def _build(config: dict[str, Any], backend: str | None, where: torch.device) -> FlashCartPotential:
    if backend not in (None, "pytorch", "triton"):
        raise Refusal(f"There is no backend {backend!r}. The choices are pytorch and triton.")
    if backend == "triton" and where.type != "cuda":  # FlashCart would take PyTorch's path without a word
        raise Refusal(f"FlashCart's Triton kernels don't run on {where.type}. Choose the pytorch backend.")
    wanted = backend == "triton" if backend else config.get("use_triton", False)
    return FlashCartPotential.from_config(config | {"use_triton": bool(wanted) and where.type == "cuda"})


def _brief(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300].rstrip(" :")
