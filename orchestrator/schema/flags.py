"""Define the warnings on a result. A flag gives evidence and advice, and never withholds a figure."""

from __future__ import annotations

from enum import Enum

from orchestrator.schema.base import Record


class Flag(Record):
    """A warning on a result, with its evidence and advice."""

    kind: str
    """The flag's name, such as `noisy`. A later release may add names."""
    evidence: str
    advice: str

    def __str__(self) -> str:
        return f"{self.evidence.rstrip('.')}. {self.advice}"


class FlagKind(Enum):
    """The kinds of flag, each with its name and advice. Call a kind with the evidence to make a flag."""

    SHORT = "short", "Measure for longer with --duration, or make each step smaller."
    NOISY = "noisy", "Stop other work on the machine, or add trials with --repeat."
    DRIFTING = "drifting", "Run a burn-in with --duration to see where the rate settles."
    UNCHECKED = "unchecked", "Have it compare an output with a reference, and report that with job.check."
    RETRIED = "retried", "Read the earlier attempt's log: a fault that comes and goes is often hardware."
    THROTTLED = "throttled", "Check the cooling and the power supply, then run it again."
    BUSY_DEVICE = "busy device", "Stop what else uses the device, then run it again."
    HOST_BOUND = (
        "host-bound",
        "The figure measures the host too. Check its CPU's clock, its cores for each device, and other work on it.",
    )
    NOT_COMPILED = "not compiled", "The rate may be too low. The launch's log has the compiler's error."
    OUTLIER = "outlier", "Run it alone with --devices to tell the device from what it shares."
    ABOVE_PEAK = "above peak", "Check the datasheet figure, and how the workload counts its work."
    ECC_ERRORS = "ecc errors", "Have the vendor test the device's memory."
    SLOW_LINK = "slow link", "Check the card's slot and riser, and the PCIe settings in the firmware."
    DEVICE_LOST = "device lost", "Look for the cause in the kernel's log, and have the device checked."
    DRIVER_EVENT = "driver event", "Look it up in the kernel's log, and have the vendor check the card."
    LINK_ERRORS = "link errors", "Have the card reseated, and its riser, bridge or baseboard checked."
    PORT_ERRORS = "port errors", "Reseat or replace the port's cable and transceiver."
    WORN_MEMORY = "worn memory", "Reset a card whose repair is pending, and have the vendor test its memory."
    UNUSED_CARD = (
        "unused card",
        "If it should be measured, set it up and run again, or choose it with --arch.",
    )
    UNLIKE = "unlike", "Have it set up as the others are."
    FABRIC = "fabric", "Check the cables and the switches between them."
    SMALLER_JOB = "smaller job", "It is not scored. Repair the node, then use --resume with --retry-failed."
    SOCKETS = "sockets", "Check that the RDMA devices are up, and the NCCL settings given with --env."
    DAMAGED = "damaged", "Have the workload write each sample as one whole line of JSON."

    def __init__(self, word: str, advice: str) -> None:
        self.word = word
        self.advice = advice

    def __call__(self, evidence: str, advice: str | None = None) -> Flag:
        return Flag(kind=self.word, evidence=evidence, advice=advice or self.advice)
