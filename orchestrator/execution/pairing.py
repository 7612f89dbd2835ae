"""Schedule the pairs of nodes that test a fabric, in rounds in which no node is in two pairs."""

from __future__ import annotations

import random

Pair = tuple[int, int]
RANDOM_ROUNDS = 4
"""They give each node enough partners to tell 10% from noise, and reach links that the hypercube's rounds miss."""


def pair_rounds(nodes: int, *, all_pairs: bool = False) -> list[list[Pair]]:
    """Return rounds of pairs of the positions 0 to `nodes` - 1. No pair comes twice.

    There are log2(nodes) + 4 rounds, or as many as all pairs need if that is asked for or no more. Round r of
    the first ones joins nodes 2**r apart, so with hosts in rack order the early rounds stay under one switch.
    """
    levels = (nodes - 1).bit_length()
    if all_pairs or nodes - 1 + nodes % 2 <= levels + RANDOM_ROUNDS:
        return _round_robin(nodes)
    chance, rounds = random.Random(nodes), []
    used: set[Pair] = set()
    partners = [0] * nodes
    for level in range(levels + RANDOM_ROUNDS):
        pairs = [(a, b) for a in range(nodes) if a < (b := a ^ 1 << level) < nodes and (a, b) not in used]
        if 0 < 2 * len(pairs) < nodes:  # free some partners for the nodes that this round leaves out
            pairs = chance.sample(pairs, max(0, len(pairs) - 2))
        idle = sorted(set(range(nodes)).difference(*pairs), key=lambda n: (partners[n], chance.random()))
        while idle:  # those with the fewest partners so far choose first, so the odd one out changes
            first = idle.pop(0)
            if free := [other for other in idle if (min(first, other), max(first, other)) not in used]:
                idle.remove(other := chance.choice(free[:-1] if len(idle) % 2 == 0 and free[1:] else free))
                pairs.append((min(first, other), max(first, other)))
        for a, b in pairs:
            partners[a], partners[b] = partners[a] + 1, partners[b] + 1
        used.update(pairs)
        rounds.append(sorted(pairs))
    return rounds


def _round_robin(nodes: int) -> list[list[Pair]]:
    """Return every pair, by the circle method of tournaments. With an odd number, one node rests in each round."""
    last = nodes - 1 + nodes % 2
    rounds = (
        [(turn, last), *(((turn + step) % last, (turn - step) % last) for step in range(1, (last + 1) // 2))]
        for turn in range(last)
    )
    return [sorted((min(pair), max(pair)) for pair in pairs if max(pair) < nodes) for pairs in rounds]
