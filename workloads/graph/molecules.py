"""The recipe of a data set of molecules, grown in three dimensions from chains and rings.

Like those of PCQM4Mv2, they have about 14 heavy atoms and as many bonds, and no hydrogens. They are
plausible in size, degree and distances, not in chemistry.
"""

from __future__ import annotations

import multiprocessing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from orchestrator.harness import Job

FILE = "molecules.npz"
BOND_ANGSTROMS = 1.45
BOND_ANGLE = np.radians(117)
CLEARANCE_ANGSTROMS = 2.0
"""The least distance between atoms that are not bonded."""
RING_SHARE = 0.75
"""Of the attempts to add something."""
ELEMENTS_BY_DEGREE = {
    1: (6, 6, 6, 6, 7, 8, 8, 8, 9, 17),
    2: (6, 6, 6, 6, 6, 6, 6, 7, 8, 16),
    3: (6, 6, 6, 6, 6, 6, 6, 6, 7, 7),
}


class Molecule(NamedTuple):
    elements: np.ndarray
    positions: np.ndarray
    bonds: np.ndarray
    """Pairs of atoms, each bond once."""
    target: float
    """The property to learn: the mean Coulomb repulsion between its nuclei, scaled to be near 1."""


@dataclass
class Skeleton:
    positions: np.ndarray = field(default_factory=lambda: np.array([[0, 0, 0], [BOND_ANGSTROMS, 0, 0]]))
    bonds: list[tuple[int, int]] = field(default_factory=lambda: [(0, 1)])

    def try_attaching(self, size: int, random: np.random.Generator) -> None:
        """Bond one atom, or a flat ring of `size`, to a random atom, if it has a free valence and there is room."""
        first = len(self.positions)
        anchor = int(random.integers(first))
        neighbours = [a + b - anchor for a, b in self.bonds if anchor in (a, b)]
        if len(neighbours) == max(ELEMENTS_BY_DEGREE):
            return
        outward = _unit((self.positions[anchor] - self.positions[neighbours]).sum(0))
        if len(neighbours) == 1:
            outward = -np.cos(BOND_ANGLE) * outward + np.sin(BOND_ANGLE) * _across(outward, random)
        start = self.positions[anchor] + BOND_ANGSTROMS * outward
        added = start + _ring(size, outward, _across(outward, random))
        distances = np.linalg.norm(added[:, None] - self.positions, axis=-1)
        distances[0, anchor] = np.inf
        if distances.min() >= CLEARANCE_ANGSTROMS:
            self.positions = np.concatenate([self.positions, added])
            self.bonds.append((anchor, first))
            self.bonds += [(first + i, first + (i + 1) % size) for i in range(size) if size > 1]


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


def _across(direction: np.ndarray, random: np.random.Generator) -> np.ndarray:
    vector = random.normal(size=3)
    return _unit(vector - vector @ direction * direction)


def _ring(size: int, along: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The corners of a regular polygon that starts at the origin and reaches `along`."""
    if size == 1:
        return np.zeros((1, 3))
    angles = 2 * np.pi * np.arange(size)[:, None] / size
    radius = BOND_ANGSTROMS / (2 * np.sin(np.pi / size))
    return radius * ((1 - np.cos(angles)) * along + np.sin(angles) * across)


def molecule(seed: int, index: int) -> Molecule:
    random = np.random.default_rng([seed, index])
    atoms = int(np.clip(round(random.normal(14.2, 2.6)), 4, 20))
    skeleton = Skeleton()
    while left := atoms - len(skeleton.positions):
        ring = int(random.integers(5, 7))
        skeleton.try_attaching(ring if ring <= left and random.random() < RING_SHARE else 1, random)
    bonds = np.array(skeleton.bonds)
    choices = np.array([ELEMENTS_BY_DEGREE[degree] for degree in np.bincount(bonds.ravel())])
    elements = choices[np.arange(atoms), random.integers(choices.shape[1], size=atoms)]
    a, b = np.triu_indices(atoms, 1)
    distances = np.linalg.norm(skeleton.positions[a] - skeleton.positions[b], axis=1)
    repulsions = elements[a] * elements[b] / distances
    return Molecule(elements, skeleton.positions.astype(np.float32), bonds, float(repulsions.mean() / 15))


def write(folder: Path, count: int, seed: int) -> None:
    with multiprocessing.Pool(min(8, multiprocessing.cpu_count())) as pool:
        elements, positions, bonds, targets = zip(
            *pool.map(partial(molecule, seed), range(count)), strict=True
        )
    np.savez(
        folder / FILE,
        elements=np.concatenate(elements),
        positions=np.concatenate(positions),
        bonds=np.concatenate(bonds),
        targets=np.array(targets),
        atom_starts=np.cumsum([0, *map(len, elements)]),
        bond_starts=np.cumsum([0, *map(len, bonds)]),
    )


class Collection:
    """What `write` wrote. It stays in a few flat arrays, which loader workers share without copying."""

    def __init__(self, folder: Path) -> None:
        with np.load(folder / FILE) as file:
            self._arrays = dict(file)

    def __len__(self) -> int:
        return len(self._arrays["targets"])

    def __getitem__(self, index: int) -> Molecule:
        arrays = self._arrays
        atoms, bonds = (
            slice(*arrays[starts][index : index + 2]) for starts in ("atom_starts", "bond_starts")
        )
        return Molecule(
            arrays["elements"][atoms],
            arrays["positions"][atoms],
            arrays["bonds"][bonds],
            arrays["targets"][index],
        )


if __name__ == "__main__":
    job = Job.load()
    write(job.results_dir, job.args["count"], job.seed)
