"""Define a contract: the YAML file with the terms that a run must meet."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from orchestrator.schema.fields import Amount, AnyCase, Name, OneOrMore, Seconds, UserModel, Word
from orchestrator.schema.metric import Statistic

Basis = Literal["node", "device", "joule", "price"]
MIN_HASH_DIGITS = 8
DEVICE_ALLOWANCE_PCT = 3
"""How far under a node's share of the baseline one device may fall by default. Chips differ more than their sums."""


def _without_percent_sign(value: Any) -> Any:
    return value.strip().removesuffix("%").strip() if isinstance(value, str) else value


def _not_a_fraction(percent: float) -> float:
    if percent <= 2:  # 0.95 meant as 95% would let any machine pass
        raise ValueError(
            f"{percent:g} is read as {percent:g}%. For {100 * percent:g}%, write {100 * percent:g}."
        )
    return percent


def _hash(text: str) -> str:
    digits = text.strip().lower().removeprefix("sha256:")
    if len(digits) < MIN_HASH_DIGITS or digits.strip("0123456789abcdef"):
        raise ValueError(
            f"{text!r} is not a hash. Copy it, or its first {MIN_HASH_DIGITS} digits, from a run."
        )
    return digits


def _names_as_keys(value: Any) -> Any:
    """Read `benchmarks: [resnet50, t5]` as a list of benchmarks with no terms of their own."""
    names = [value] if isinstance(value, str) else value
    is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return dict.fromkeys(names) if is_list else value


def _has_a_word(text: str) -> str:
    if not any(character.isalnum() for character in text):
        raise ValueError("it names no model. Write one, such as H100, or remove the line.")
    return text


Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
Percent = Annotated[float, Field(gt=0), BeforeValidator(_without_percent_sign)]
Share = Annotated[Percent, AfterValidator(_not_a_fraction)]
Hash = Annotated[Word, AfterValidator(_hash)]


def same_hash(wanted: str, found: str | None) -> bool:
    """Return whether two hashes agree. Either may be the other's beginning, as reports shorten them."""
    found = (found or "").removeprefix("sha256:")
    return len(found) >= MIN_HASH_DIGITS and (found.startswith(wanted) or wanted.startswith(found))


class Terms(UserModel):
    """A part of a contract. It refuses a key with no value, whose default would silently drop a clause."""

    @model_validator(mode="before")
    @classmethod
    def _mark_blanks(cls, data: Any) -> Any:
        """Replace each missing value by `...`, so that `_refuse_blanks` reports it at its own key."""
        if not isinstance(data, dict):
            return data
        return {key: ... if value is None else value for key, value in data.items()}

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_blanks(cls, value: Any) -> Any:
        if value is ...:
            raise ValueError("it has no value. Fill it in, or remove the line.")
        return value


class SharedTerms(Terms):
    """Terms that the contract can set for every benchmark, and a benchmark for itself."""

    min_baseline_pct: Share | None = None
    """The least score of each node, as a share of the baseline run's."""
    min_device_baseline_pct: Share | None = None
    """The least rate of each device, as a share of that of the baseline run's mean device."""
    max_device_spread_pct: Annotated[Percent, Field(lt=100)] | None = None
    """How far the slowest device may fall below the fastest. A job over several devices is compared by node."""
    min_duration_seconds: Seconds | None = None
    """The shortest time that any launch may have measured for."""


class MetricTerms(Terms):
    """Limits on one metric of each copy of a benchmark, in the metric's own unit."""

    min: float | None = None
    max: float | None = None
    case: Word | None = None
    """The case that the limits are for. Without one, they hold in every case."""
    statistic: Annotated[Statistic, AnyCase] | None = None
    """The statistic that the run must have taken. A fingerprint covers only that of the primary metric."""
    of: Name | None = None
    """The values that the run must have taken it of, by the name under which the program reports them."""

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("it sets no limit. Add `max` or `min`.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("its `min` is above its `max`, so nothing could pass. Swap them.")
        return self


class BenchmarkTerms(SharedTerms):
    """The terms for one benchmark."""

    weight: Amount = 1
    """How much the benchmark counts in the ranks of `orch compare`."""
    min_rate: Positive | None = None
    """The least rate of each copy, in the benchmark's unit: `perf` in a report."""
    min_score: Positive | None = None
    """The least rate of each node: `score` in a report."""
    metrics: dict[Name, Annotated[OneOrMore[MetricTerms], Field(min_length=1)]] = Field(default_factory=dict)
    """Limits on its metrics by name, such as `{wait: {max: 200}}`. A list gives each case its own."""
    fingerprint: Hash | None = None

    @property
    def device_baseline_pct(self) -> float | None:
        """Return the share of the baseline that each device is held to, whether it is stated or implied."""
        implied = self.min_baseline_pct and max(self.min_baseline_pct - DEVICE_ALLOWANCE_PCT, 1)
        return self.min_device_baseline_pct or implied


class DeviceTerms(Terms):
    """The terms for the number and the model of the devices."""

    count: Count | None = None
    """The number of devices on each node."""
    model: OneOrMore[Annotated[Word, AfterValidator(_has_a_word)]] = ()
    """Words that each device's name must hold. With a list, any one will do."""
    nodes: Count | None = None
    as_quoted: bool = False
    """Whether each node must have a baseline node's devices and CPU, and no less memory, power, links or network."""
    alike: bool = False
    """Whether every card and every node must be like its siblings in parts, firmware, settings and links."""


class Contract(SharedTerms):
    """The terms that `orch check` holds a run to, and that `orch compare` ranks by."""

    description: str = ""
    basis: Annotated[Basis, AnyCase] | None = None
    """What `orch compare` ranks by: the score for each node, device, joule or unit of money."""
    benchmarks: Annotated[dict[Name, BenchmarkTerms], BeforeValidator(_names_as_keys)] = Field(
        default_factory=dict
    )
    """The benchmarks that must be `ok`. Without any, the terms cover those of the baseline, or of the run."""
    score: Name | None = None
    """A named score of the suite. The run must have it, and `min_score` and `orch compare` use it."""
    min_score: Positive | None = None
    score_set: Hash | None = None
    """The names, weights and fingerprints that `min_score` was worked out for."""
    baseline: Word | None = None
    """The quoted run, relative to this file."""
    no_slowdown: bool = False
    no_ecc_errors: bool = False
    """Whether every card must be free of uncorrected memory errors, during the run and before it."""
    no_hardware_errors: bool = False
    """Whether the run must be free of lost cards, faults that a driver reports, and new errors on any link."""
    no_slow_links: bool = False
    """Tests of pairs of nodes must find no slow node and no slow link, and neither may any of pairs of devices."""
    devices: DeviceTerms = Field(default_factory=DeviceTerms)
    size: Annotated[Name, AnyCase] | None = None
    seed: int | None = None
    repeats: Count | None = None
    """The least number of trials of each benchmark."""
    nodes_per_job: Annotated[int, Field(ge=2)] | None = None
    """The number of nodes in each job of a multi-node benchmark."""
    images: dict[Name, OneOrMore[Hash]] = Field(default_factory=dict)
    """The hash of each workload's image, or a list with one for each stack that is allowed."""

    @model_validator(mode="after")
    def _clauses_are_complete(self) -> Self:
        if self.min_score is not None and self.score_set is None:
            raise ValueError(
                "min_score needs a score_set, or dropping a slow benchmark could meet it. "
                "Copy `score_set` from the summary.json of a run of your suite."
            )
        if self.baseline and not self.needs_baseline:
            raise ValueError("it names a baseline, but no share of it. Add `min_baseline_pct: 95`, say.")
        if not self.model_dump(exclude_defaults=True, exclude={"description", "basis"}):
            raise ValueError("it has no clause. Add one, such as `benchmarks: {resnet50: {min_rate: 900}}`.")
        return self

    @property
    def needs_baseline(self) -> bool:
        """Return whether any clause refers to a quoted run."""
        return self.devices.as_quoted or any(
            terms.min_baseline_pct or terms.min_device_baseline_pct
            for terms in (self, *self.benchmarks.values())
        )

    def terms_of(self, benchmark: str) -> BenchmarkTerms:
        """Return a benchmark's own terms, over those that the contract sets for all."""
        own = self.benchmarks.get(benchmark, BenchmarkTerms())
        shared = {key: getattr(own, key) or getattr(self, key) for key in SharedTerms.model_fields}
        return own.model_copy(update=shared)
