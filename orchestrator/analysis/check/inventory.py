"""Judge the clauses under `devices`: the devices' number and model, that they are alike, and that each was measured."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from orchestrator.analysis.check.clauses import Clause, Evidence, Part, clause, fact, unknown, with_parts
from orchestrator.hardware import inventory
from orchestrator.hardware.inventory import Mismatch
from orchestrator.hardware.machine import Device, Machine
from orchestrator.results.condition import machines_under_load, name_of
from orchestrator.results.reader import Run
from orchestrator.schema.contract import DeviceTerms
from orchestrator.terminal import some

MIN_MEMORY_SHARE = 0.9
"""Of the quoted device's memory. Drivers reserve different amounts, and ECC takes a sixteenth of GDDR."""


def device_clauses(
    terms: DeviceTerms, nodes: Mapping[str, Machine], baseline: Run | None, used: Iterable[Device] = ()
) -> Iterator[Clause]:
    """Yield the clauses under `devices`. `used` are the launches' devices, which differ if a run was resumed."""
    machines = list(nodes.values())
    if terms.nodes is not None:
        duplicates = _duplicate_nodes(machines)
        reason = f"These have the same cards as another node: {some(duplicates, 4)}." if duplicates else None
        distinct = len(machines) - len(duplicates)
        yield clause(
            "devices.nodes", None, str(terms.nodes), fact(distinct == terms.nodes, str(distinct), reason)
        )
    if terms.count is not None:
        counts = sorted({len(machine.devices) for machine in machines})
        odd = [machine.hostname for machine in machines if len(machine.devices) != terms.count]
        reason = f"Not met by {some(odd, 4)}." if len(machines) > 1 else None
        found = fact(counts == [terms.count], " and ".join(map(str, counts)), reason)
        yield clause("devices.count", None, f"{terms.count} on each node", found)
    if terms.model:
        names = sorted({device.name for group in (used, *(m.devices for m in machines)) for device in group})
        right = bool(names) and all(any(_words(m) <= _words(name) for m in terms.model) for name in names)
        yield clause("devices.model", None, " or ".join(terms.model), fact(right, ", ".join(names)))
    if terms.as_quoted:
        quoted = list(machines_under_load(baseline.env, baseline.results).values()) if baseline else []
        required = " or ".join(dict.fromkeys(map(_described, quoted))) or "the baseline's"
        yield clause("devices.as_quoted", None, required, _as_quoted(nodes, quoted))
    if terms.alike:
        yield clause("devices.alike", None, "no odd card or node", _alike(nodes))


def unmeasured_clauses(run: Run) -> Iterator[Clause]:
    """Yield a clause if launches had other cards than those listed, as in a resumed run or a new pod."""
    hosts = {node.name: node.machine.hostname for node in run.env.nodes}
    serials = {(node.name, d.id): d.serial for node in run.env.nodes for d in node.machine.devices}

    def is_listed(node: str, hostname: str | None, device: Device) -> bool:
        if (place := (node, device.id)) not in serials:
            return False
        if serials[place] and device.serial:
            return serials[place] == device.serial
        # NVIDIA's IDs are unique. A PCI address stands for the same card only on the same machine.
        if device.arch not in ("cuda", "cpu") and hostname not in (None, hosts[node]):
            return False
        # Not every image can read a serial number. The first that is read holds for the later launches.
        serials[place] = serials[place] or device.serial
        return True

    elsewhere: Counter[str] = Counter()
    for result in sorted(run.counted, key=lambda result: result.start_unix_seconds):
        # Not any(): `is_listed` must see every device, to learn its serial number.
        if [d for d in result.devices if not is_listed(result.node, result.hostname, d)]:
            elsewhere[result.node] += 1
    if elsewhere:
        parts = (
            Part(name=node, outcome="inconclusive", found=f"other cards in {launches} of its launches")
            for node, launches in elsewhere.most_common()
        )
        reason = (
            f"Some launches had other cards than those listed for {some(list(elsewhere), 4)}, "
            "as when a run is resumed elsewhere or its pods hold only part of a node. "
            "Run it afresh, on whole nodes."
        )
        yield clause("devices", None, "each one measured", unknown(reason, parts))


def _alike(nodes: Mapping[str, Machine]) -> Evidence:
    evidence = _with_mismatches(fact(True, "all alike"), inventory.mismatches(nodes), len(nodes) > 1)
    if evidence.outcome == "pass" and any(machine.ports is None for machine in nodes.values()):
        return unknown("The run was made by a release that took no inventory.")
    return (
        evidence.model_copy(update={"found": f"{len(evidence.parts)} unlike"}) if evidence.parts else evidence
    )


def _as_quoted(nodes: Mapping[str, Machine], quoted: Sequence[Machine]) -> Evidence:
    if not quoted:
        return unknown("No baseline was given.")
    # A baseline may be a whole fleet, of which one node of each make-up will do.
    kinds = {
        (_described(m), inventory.describe_cards(m.devices), m.cpu, m.network): m for m in quoted
    }.values()
    unlike, lesser = {}, []
    for name, machine in nodes.items():
        if models := [each for each in kinds if _matches(machine.devices, each.devices)]:
            fewest = min((list(inventory.shortfalls(name, machine, each)) for each in models), key=len)
            lesser += fewest
        else:
            unlike[name] = machine
    parts = [Part(name=name, outcome="fail", found=_described(machine)) for name, machine in unlike.items()]
    found = some(list(dict.fromkeys(map(_described, (unlike or nodes).values()))), 2)
    return _with_mismatches(fact(True, found), lesser, len(nodes) > 1, parts)


def _with_mismatches(
    evidence: Evidence, mismatches: Iterable[Mismatch], several_nodes: bool, others: Sequence[Part] = ()
) -> Evidence:
    """Return the evidence with a part for each odd card or node. A trait that went unread is inconclusive."""
    by_name = defaultdict(list)
    for odd in mismatches:
        by_name[name_of(odd.node, odd.device, several_nodes=several_nodes)].append(odd)
    parts = [
        Part(
            name=name,
            outcome="inconclusive" if all(odd.value is None for odd in odds) else "fail",
            found="; ".join(map(str, odds)),
        )
        for name, odds in by_name.items()
    ]
    evidence = with_parts(evidence, [*others, *parts])
    if evidence.outcome != "inconclusive":
        return evidence
    unread = some([f"{part.name} ({part.found})" for part in parts], 4)
    return evidence.model_copy(update={"reason": f"The inventory is incomplete for {unread}."})


def _matches(ours: Sequence[Device], quoted: Sequence[Device]) -> bool:
    """Return whether two nodes have the same devices. A driver can rename a model, but not change its PCI ID."""

    def in_order(devices: Sequence[Device]) -> list[Device]:
        return sorted(devices, key=lambda device: (device.name, device.memory_mib or 0))

    return len(ours) == len(quoted) and all(
        (own.name == theirs.name or (own.pci_id is not None and own.pci_id == theirs.pci_id))
        and (own.memory_mib or 0) >= MIN_MEMORY_SHARE * (theirs.memory_mib or 0)
        for own, theirs in zip(in_order(ours), in_order(quoted), strict=True)
    )


def _described(machine: Machine) -> str:
    kinds = Counter(
        f"{d.name} ({d.memory_mib / 1024:.0f} GiB)" if d.memory_mib else d.name for d in machine.devices
    )
    return (
        " and ".join(f"{number} \N{MULTIPLICATION SIGN} {kind}" for kind, number in kinds.items())
        or "no device"
    )


def _duplicate_nodes(machines: Sequence[Machine]) -> list[str]:
    """Return the nodes that repeat another's cards, as when a list of hosts has one machine under two names."""
    seen: set[tuple[str, str | None]] = set()
    duplicates = []
    for machine in machines:
        # Only NVIDIA's IDs are unique. The others are PCI addresses, which need the serial number too.
        cards = {(d.id, d.serial) for d in machine.devices if d.serial or d.arch == "cuda"}
        if cards & seen:
            duplicates.append(machine.hostname)
        seen |= cards
    return duplicates


def _words(name: str) -> set[str]:
    """Return a name's whole words, so that A10 is not found in A100, nor L40 in L40S."""
    return set(re.findall(r"[^\W_]+", name.casefold()))
