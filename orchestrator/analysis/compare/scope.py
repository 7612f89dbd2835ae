"""Choose what a comparison covers: its basis, its benchmarks and weights, and the runs that have them all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.analysis.compare.inputs import TIME_AS_A_RATE, ComparedBenchmark, ComparedRun, mismatch
from orchestrator.errors import InputError, UnknownNameError
from orchestrator.schema.contract import Basis, Contract
from orchestrator.schema.plan import PlannedScore
from orchestrator.terminal import some


@dataclass(frozen=True)
class Scope:
    """The benchmarks of a comparison, and what is left out of it."""

    basis: Basis
    weights: Mapping[str, float]
    """Of every benchmark that is shown."""
    scored: Mapping[str, float]
    left_out: Mapping[tuple[str, str], str]
    """The reason, by bid and benchmark."""
    unranked: Mapping[str, str]
    """The reason, by bid."""

    def common_to(self, *bids: ComparedRun) -> list[str]:
        """Return the benchmarks that none of these bids is left out of."""
        return [name for name in self.weights if all((bid.name, name) not in self.left_out for bid in bids)]


def choose_scope(
    bids: Sequence[ComparedRun],
    contract: Contract | None,
    score: str | None,
    basis: Basis | None,
    force: bool,
) -> Scope:
    """Return the scope for the bids that passed their audits and did not fail the contract."""
    definition = _definition(bids, score) if score and bids else None
    implied: Basis = "price" if any(bid.price for bid in bids) else definition.per if definition else "node"
    basis = basis or (contract.basis if contract else None) or implied
    if basis == "price" and (unpriced := [bid.name for bid in bids if bid.price is None]):
        raise InputError(
            f"The ranks are by price, and {unpriced[0]} has none.",
            "Give each run a --price, or choose a --basis.",
        )
    if score:
        return _fixed(bids, definition.weights if definition else {}, basis, force)
    if contract is None:
        return _in_common(bids, basis, force)
    weights = {name: terms.weight for name, terms in contract.benchmarks.items()}
    if not any(weights.values()):
        raise InputError(
            "The contract weights no benchmark to rank by.",
            "List some under `benchmarks`, or name a `score`.",
        )
    return _fixed(bids, weights, basis, force)


def _definition(bids: Sequence[ComparedRun], name: str) -> PlannedScore:
    """Return a named score as the runs define it. They must agree, or one bidder could choose the weights."""
    defined = [(bid.name, score) for bid in bids if bid.audited for score in bid.audited.run.plan.scores]
    if not (found := [(bid, score) for bid, score in defined if score.name == name]):
        known = [score.name for _, score in defined]
        raise UnknownNameError("named score", name, known, "" if known else "These runs' suites define none.")
    (first, definition), *others = found
    for bid, score in others:
        if (score.per, score.weights) != (definition.per, definition.weights):
            raise InputError(
                f"{first} and {bid} define the score {name} with different benchmarks or weights.",
                "Pin your own with `score` and `score_set` in a contract.",
            )
    return definition


def _in_common(bids: Sequence[ComparedRun], basis: Basis, force: bool) -> Scope:
    """Return the scope that scores the benchmarks common to all runs, by the first run's weights."""
    standards: dict[str, ComparedBenchmark] = {}
    for bid in bids:
        standards |= {name: result for name, result in bid.benchmarks.items() if name not in standards}
    weights = {name: result.weight for name, result in standards.items()}
    left_out = {
        (bid.name, name): reason
        for name, standard in standards.items()
        for bid in bids
        if (reason := _why_left_out(bid, name, weights[name], basis, None if force else standard))
    }
    lacking = {name for _, name in left_out}
    scored = {name: weight for name, weight in weights.items() if weight and name not in lacking}
    unranked = {} if scored else {bid.name: "no weighted benchmark is common to all the runs" for bid in bids}
    return Scope(basis, weights, scored, left_out, unranked)


def _fixed(bids: Sequence[ComparedRun], weights: Mapping[str, float], basis: Basis, force: bool) -> Scope:
    """Return the scope of the benchmarks that a contract or --score names. A run that lacks one drops out alone."""
    scored = {name: weight for name, weight in weights.items() if weight}
    left_out = {}
    for name in weights:
        versions = [bid.benchmarks[name] for bid in bids if name in bid.benchmarks]
        standard = None if force else _reference_version(versions)
        for bid in bids:
            if reason := _why_left_out(bid, name, weights[name], basis, standard):
                left_out[bid.name, name] = reason
    unranked = {}
    for bid in bids:
        if lacking := [name for name in scored if (bid.name, name) in left_out]:
            unranked[bid.name] = f"incomplete, with no result to compare for {some(lacking, 3)}"
    return Scope(basis, weights, scored, left_out, unranked)


def _why_left_out(
    bid: ComparedRun, name: str, weight: float, basis: Basis, standard: ComparedBenchmark | None
) -> str | None:
    if (result := bid.benchmarks.get(name)) is None:
        return "not in the run"
    if result.score is None:
        return f"{result.status}: {result.reason}" if result.reason else result.status
    if weight and result.is_time_as_a_rate:
        return TIME_AS_A_RATE
    if standard and (reason := mismatch(result, standard)):
        return f"unlike: it has {reason}"
    return None if bid.figures(name, basis) else "its energy was not measured"


def _reference_version(results: Sequence[ComparedBenchmark]) -> ComparedBenchmark | None:
    """Choose the version of a benchmark that all runs must match.

    One with the catalog's arguments comes first, and then the one with the commonest code and number of nodes.
    """
    votes = Counter(result.fingerprint for result in results)
    sizes = Counter(result.nodes_per_job for result in results if result.score)
    return min(
        results,
        key=lambda o: (o.altered, -votes[o.fingerprint], o.score is None, -sizes[o.nodes_per_job]),
        default=None,
    )
