"""Rank runs, and name the winner if there is one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import get_args

from orchestrator.analysis.compare.differences import differences
from orchestrator.analysis.compare.eligibility import (
    Eligibility,
    conflicting_signers,
    eligibility,
    heated_less,
    unfair_advantage,
)
from orchestrator.analysis.compare.inputs import ComparedRun, mismatch
from orchestrator.analysis.compare.metrics import compare_metrics
from orchestrator.analysis.compare.model import (
    BenchmarkComparison,
    Comparison,
    Drop,
    RankedRun,
    RunResult,
    ScoreComparison,
)
from orchestrator.analysis.compare.scope import Scope, choose_scope
from orchestrator.analysis.significance import Ratio, TrialFigures, combined, holm_corrected, ratio
from orchestrator.analysis.verify.verify import AuditedRun
from orchestrator.errors import InputError
from orchestrator.schema.contract import Basis, Contract
from orchestrator.schema.metric import merit
from orchestrator.terminal import some

BASES: tuple[Basis, ...] = get_args(Basis)


def compare(
    bids: Sequence[ComparedRun],
    contract: Contract | None = None,
    *,
    quoted: AuditedRun | None = None,
    score: str | None = None,
    basis: Basis | None = None,
    force: bool = False,
) -> Comparison:
    """Rank bids, whose names are distinct. `quoted` is the contract's baseline run, if it needs one.

    With `force`, unlike results are compared all the same. It ranks no bid that fails an audit or the contract.
    """
    if len({bid.source for bid in bids}) > 1 and not force:
        raise InputError(
            "milabench's results don't compare with orch's: the code, the units and the statistics all differ.",
            "For a rough look, add --force.",
        )
    judged = {bid.name: eligibility(bid, contract, quoted) for bid in bids}
    eligible = [bid for bid in bids if not judged[bid.name].unranked]
    score = score or (contract.score if contract else None)
    scope = choose_scope(eligible, contract, score, basis, force)
    for bid in eligible:
        own = judged[bid.name]
        cannot_win = (
            own.cannot_win
            or conflicting_signers(bid, eligible)
            or heated_less(bid, eligible, scope)
            or (None if contract else unfair_advantage(bid, eligible, scope, bool(score)))
        )
        judged[bid.name] = replace(own, unranked=scope.unranked.get(bid.name), cannot_win=cannot_win)
    ranked = [bid for bid in eligible if bid.name not in scope.unranked]
    baseline = (ranked or eligible or bids)[0]
    scores = _ranking(ranked, scope.scored, scope.basis)
    leader = next(iter(scores), None)
    leads = [ratio(scores[leader], found) for name, found in scores.items() if leader and name != leader]
    drops = tuple(_drops(leader, ranked, scope)) if leader and leads and leads[0].value > 1 else ()
    if leader and not (contract or score or judged[leader].cannot_win):
        doubt = _other_leader(leader, ranked, scope) or _beaten_head_to_head(leader, ranked, scope)
        judged[leader] = replace(judged[leader], cannot_win=doubt)
    wins = leader and {lead.verdict for lead in leads} == {"faster"} and not judged[leader].cannot_win
    ratios = {bid.name: _benchmark_ratios(bid, baseline, scope) for bid in eligible if bid is not baseline}
    return Comparison(
        baseline=baseline.name,
        basis=scope.basis,
        contract=contract.description if contract else None,
        score=score,
        leader=leader,
        winner=leader if wins else None,
        robust=all(drop.leader == leader for drop in drops) if drops else None,
        notices=tuple(_notices(eligible, scope, baseline, weights_are_fixed=bool(contract or score))),
        runs=tuple(_ranked_run(bid, judged[bid.name], baseline, scope, scores) for bid in bids),
        benchmarks=tuple(_benchmark(name, bids, baseline, scope, ratios) for name in scope.weights),
        metrics=tuple(compare_metrics(eligible, baseline, scope)),
        scores=tuple(_named_scores(ranked)),
        drops=drops,
        differences=tuple(differences([bid.facts for bid in bids], [bid.packages for bid in bids])),
    )


def _score(bid: ComparedRun, weights: Mapping[str, float], basis: Basis) -> TrialFigures | None:
    parts = [(part, weight) for name, weight in weights.items() if (part := bid.figures(name, basis))]
    return combined(parts) if parts and len(parts) == len(weights) else None


def _ranking(
    bids: Sequence[ComparedRun], weights: Mapping[str, float], basis: Basis
) -> dict[str, TrialFigures]:
    """Return the scores by bid, best first."""
    scores = {bid.name: score for bid in bids if (score := _score(bid, weights, basis))}
    return dict(sorted(scores.items(), key=lambda item: -item[1].value))


def _other_leader(leader: str, bids: Sequence[ComparedRun], scope: Scope) -> str | None:
    """Return why the leader can't win, if it leads only by the weights that the first run chose."""
    common = scope.common_to(*bids)
    for bid in bids:
        weights = {name: weight for name in common if (weight := bid.benchmarks[name].weight)}
        if (first := next(iter(_ranking(bids, weights, scope.basis)), leader)) != leader:
            return f"{first} leads by the weights of {bid.name}"
    return None


def _beaten_head_to_head(leader: str, bids: Sequence[ComparedRun], scope: Scope) -> str | None:
    """Return why the leader can't win, if it leads a rival only because a third run lacks some benchmarks."""
    for rival in bids:
        pair = [bid for bid in bids if bid.name in (leader, rival.name)]
        weights = {name: weight for name in scope.common_to(*pair) if (weight := scope.weights[name])}
        if next(iter(_ranking(pair, weights, scope.basis)), leader) != leader:
            return f"{rival.name} is ahead of it on the benchmarks that both have"
    return None


def _ratio(ours: TrialFigures | None, theirs: TrialFigures | None) -> Ratio | None:
    return ratio(ours, theirs) if ours and theirs else None


def _ranked_run(
    bid: ComparedRun,
    judged: Eligibility,
    baseline: ComparedRun,
    scope: Scope,
    scores: Mapping[str, TrialFigures],
) -> RankedRun:
    order = list(scores)
    own = scores.get(bid.name)
    following = order[order.index(bid.name) + 1 :] if own else []
    ratios = {
        basis: found
        for basis in (BASES if own and bid is not baseline else ())
        if (found := _ratio(_score(bid, scope.scored, basis), _score(baseline, scope.scored, basis)))
    }
    return RankedRun(
        name=bid.name,
        run_id=bid.run_id,
        source=bid.source,
        devices=bid.facts.get("Devices"),
        tuned=bid.tuned,
        price=bid.price,
        rank=1 + sum(score.value > own.value for score in scores.values()) if own else None,
        unranked=judged.unranked,
        cannot_win=judged.cannot_win if own else None,
        contract=judged.contract,
        run_sha256=bid.audited.verification.run_sha256 if bid.audited else None,
        signer=bid.audited.verification.signer if bid.audited else None,
        ratios=ratios,
        lead=_ratio(own, scores[following[0]]) if following else None,
    )


def _benchmark_ratios(bid: ComparedRun, baseline: ComparedRun, scope: Scope) -> dict[str, Ratio]:
    compared = scope.common_to(bid, baseline)
    ratios = {n: _ratio(bid.figures(n, scope.basis), baseline.figures(n, scope.basis)) for n in compared}
    return holm_corrected({name: found for name, found in ratios.items() if found})


def _benchmark(
    name: str,
    bids: Sequence[ComparedRun],
    baseline: ComparedRun,
    scope: Scope,
    ratios: Mapping[str, Mapping[str, Ratio]],
) -> BenchmarkComparison:
    results = [
        RunResult(
            run=bid.name,
            status=bid.benchmarks[name].status if name in bid.benchmarks else "missing",
            values=_values(bid, name),
            ratio=ratios.get(bid.name, {}).get(name),
            left_out=scope.left_out.get((bid.name, name)),
            host_bound=bid.benchmarks[name].host_bound if name in bid.benchmarks else None,
        )
        for bid in bids
    ]
    first = next((bid.benchmarks[name] for bid in (baseline, *bids) if name in bid.benchmarks), None)
    return BenchmarkComparison(
        name=name,
        unit=first.unit if first else "",
        host_bound_by_nature=first.host_bound_by_nature if first else None,
        rate_unit=first.rate_unit if first else "",
        better=first.better if first else "higher",
        weight=scope.weights[name],
        scored=name in scope.scored,
        runs=tuple(results),
    )


def _values(bid: ComparedRun, name: str) -> dict[Basis, float]:
    """Return a benchmark's figure on each basis. Those of a node and a device are in its own unit."""
    return {
        basis: merit(found.value, bid.benchmarks[name].better) if basis in ("node", "device") else found.value
        for basis in BASES
        if (found := bid.figures(name, basis))
    }


def _named_scores(bids: Sequence[ComparedRun]) -> Iterator[ScoreComparison]:
    found = defaultdict(list)
    for bid in bids:
        for score in bid.named_scores:
            if score.score is not None:
                found[score.name].append((bid.name, score, score.score))
    for name, runs in found.items():
        first = runs[0][1]
        values = {bid: value for bid, score, value in runs if score.score_set == first.score_set}
        unlike = tuple(bid for bid, _, _ in runs if bid not in values)
        yield ScoreComparison(name=name, per=first.per, values=values, unlike=unlike)


def _drops(leader: str, bids: Sequence[ComparedRun], scope: Scope) -> Iterator[Drop]:
    for dropped in scope.scored if len(scope.scored) > 1 else ():
        scores = _ranking(bids, {name: w for name, w in scope.scored.items() if name != dropped}, scope.basis)
        rival = next(name for name in scores if name != leader)
        against = ratio(scores[leader], scores[rival])
        yield Drop(benchmark=dropped, leader=leader if against.value >= 1 else rival, ratio=against)


def _notices(
    bids: Sequence[ComparedRun], scope: Scope, baseline: ComparedRun, *, weights_are_fixed: bool
) -> Iterator[str]:
    owners = defaultdict(list)
    for bid in bids:
        for notice in bid.notices:
            owners[notice].append(bid.name)
    yield from (
        text if len(names) == len(bids) else f"{', '.join(names)}: {text}" for text, names in owners.items()
    )
    if scope.basis != "price" and any(bid.price for bid in bids):
        yield f"The ranks are per {scope.basis}, and take no account of the prices. `--basis price` does."
    uneven = [
        name
        for name, weight in scope.weights.items()
        if weight and name not in scope.scored and any(bid.figures(name, "node") for bid in bids)
    ]
    if uneven and scope.scored:
        yield (
            f"The ranks leave out {some(uneven)}, which not all the runs share. A run can gain by that; "
            "--contract or --score fixes the list."
        )
    for one, other in combinations(bids, 2):
        if one.run_id == other.run_id and one.source == "orch":
            yield f"{one.name} and {other.name} are one and the same run."
    for bid in bids:
        pairs = {
            name: (bid.benchmarks[name], baseline.benchmarks[name]) for name in scope.common_to(bid, baseline)
        }
        if forced := [name for name, pair in pairs.items() if mismatch(*pair)]:
            yield f"{bid.name}: compared by --force, though unlike: {', '.join(forced)}."
        if changed := [name for name, (a, b) in pairs.items() if a.args != b.args and not mismatch(a, b)]:
            yield f"{bid.name}: run with other arguments than {baseline.name}: {', '.join(changed)}."
        if not weights_are_fixed and any(a.weight != b.weight for a, b in pairs.values()):
            yield f"{bid.name} has other weights. Those of {baseline.name} are used; --contract sets your own."
