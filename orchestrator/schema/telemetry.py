"""Define the figures that result.json holds from a launch's sensors."""

from __future__ import annotations

from pydantic import Field

from orchestrator.schema.base import Record


class ErrorsBefore(Record):
    """The errors that a device counted between its previous launch and this one."""

    seconds: float
    """The time between the two readings."""
    ecc_corrected: int = 0
    ecc_uncorrected: int = 0
    link_errors: dict[str, int] = Field(default_factory=dict)
    driver_events: dict[str, int] = Field(default_factory=dict)


class DeviceTelemetry(Record):
    """One device's sensor figures over the measured window. A figure with no sensor is null."""

    id: str
    label: str
    mean_utilization_pct: float | None = None
    mean_power_watts: float | None = None
    power_limit_watts: float | None = None
    mean_clock_mhz: float | None = None
    max_clock_mhz: float | None = None
    """The highest clock speed that the device is rated for."""
    max_temperature_celsius: float | None = None
    peak_memory_mib: float | None = None
    throttle_shares: dict[str, float] | None = None
    """The fraction of the readings that gave each reason for throttling."""
    slowdown_share: float | None = None
    """The fraction of the readings that showed a thermal or hardware slowdown."""
    ecc_corrected: int | None = None
    """The number of corrected ECC errors during the launch. `ecc_uncorrected` covers the same time."""
    ecc_uncorrected: int | None = None
    pcie_generation: int | None = None
    """The highest PCIe generation seen under load, since an idle link slows down. So is `pcie_width`."""
    pcie_max_generation: int | None = None
    pcie_width: int | None = None
    pcie_max_width: int | None = None
    link_errors: dict[str, int] | None = None
    """The errors during the launch on its PCIe link and its links to other GPUs, for each kind that was read."""
    driver_events: dict[str, int] | None = None
    """How often its driver reported each fault during the launch, such as `Xid 79`. It is null if unwatched."""
    errors_before: ErrorsBefore | None = None
    """It is null if no counter grew since the device's previous launch."""
    busy_before: str | None = None
    """The evidence that something else was using the device just before the launch."""
    lost: bool = False

    @property
    def had_uncorrected_errors(self) -> bool:
        """Return whether its memory had an uncorrected error, during the launch or since its previous one."""
        return bool(self.ecc_uncorrected or (self.errors_before and self.errors_before.ecc_uncorrected))


class Telemetry(Record):
    """One launch's sensor figures. Power and energy cover all its devices, but not the host."""

    devices: tuple[DeviceTelemetry, ...] = ()
    peak_memory_mib: float | None = None
    """The peak memory of the fullest device, as its driver counts it."""
    mean_power_watts: float | None = None
    energy_joules: float | None = None
    joules_per_unit: float | None = None
    share_of_peak: float | None = None
    """The rate as a fraction of the datasheet peak, for a benchmark of pure arithmetic or memory bandwidth."""
    mfu: float | None = None
    """The model FLOPs utilization: a model's FLOPs per second as a fraction of the datasheet peak."""
    peak: float | None = None
    """The datasheet figure of one device, in `peak_unit`."""
    peak_unit: str | None = None
    host_cpu_pct: float | None = None
    host_memory_mib: float | None = None
    port_errors: dict[str, int] | None = None
    """The errors during the launch on each of the node's RDMA ports whose counters were read."""
    port_errors_before: dict[str, int] | None = None
    """The errors on those ports between the node's previous launch and this one. It is null if there were none."""
