"""Start or resume a run from a loaded kit, and pack the finished run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.builder import providers
from orchestrator.builder.providers import Provider
from orchestrator.catalog.workload import Workload
from orchestrator.errors import BuildError, InputError, NotReadyError
from orchestrator.execution import resume
from orchestrator.execution.sources import RepeatedRun, ResumedRun
from orchestrator.harness.redaction import HIDDEN
from orchestrator.kit.installed import InstalledKit
from orchestrator.kit.load import missing_models
from orchestrator.results import archive
from orchestrator.results.reader import read_run
from orchestrator.schema.environment import BuildOptions, Environment, RuntimeName
from orchestrator.schema.experiment import Experiment
from orchestrator.schema.options import ClusterOptions, MeasureOptions
from orchestrator.schema.plan import Plan
from orchestrator.terminal import Progress


def new_run(
    installed: InstalledKit,
    experiment: Experiment,
    measure: MeasureOptions,
    where: ClusterOptions,
    secrets: Mapping[str, str],
) -> RepeatedRun:
    """Return the source of a run of the kit's plan or rehearsal, with the vendor's variables and nodes."""
    stored, runtime = experiment.request, _runtime(installed, where.runtime)
    if stored.nodes_per_job and where.nodes_per_job not in (None, stored.nodes_per_job):
        raise InputError(f"The kit fixes jobs of {stored.nodes_per_job} nodes.", "Leave out --nodes-per-job.")
    fixed = {"arch": stored.arch, "platform": stored.platform, "build": stored.build, "runtime": runtime}
    job_size = {"nodes_per_job": stored.nodes_per_job or where.nodes_per_job}
    secrets = {name: value for name, value in secrets.items() if stored.env.get(name) != value}
    added = {name: value for name, value in measure.env.items() if value != HIDDEN or name in secrets}
    remedy = f"Remove {installed.folder}, and load the kit again."
    return RepeatedRun(
        experiment=experiment.with_options(
            workload_dirs=installed.workload_dirs,
            env=stored.env | added,
            public_env=(*(name for name in stored.public_env if name not in secrets), *measure.public_env),
        ),
        cluster_options=where.model_copy(update=fixed | job_size),
        entries=resume.entries_of(
            experiment.benchmarks, installed.workload_dirs, "The kit's files have changed", remedy
        ),
        secrets=secrets,
        provider=_images(installed, runtime),
    )


def resumed_run(
    installed: InstalledKit, path: Path, variables: Mapping[str, str], *, retry_failed: bool
) -> ResumedRun:
    """Return the source of the rest of a run that was started from this kit."""
    if path.is_dir():  # or else ResumedRun says what is wrong
        plan, kit = read_run(path).plan, installed.file.kit
        if not (is_run_of(plan, kit.plan) or is_run_of(plan, kit.rehearsal)):
            raise InputError(f"{path} is not a run of this kit.", "Name the kit that it was started from.")
    source = ResumedRun.at(path, installed.base, variables, retry_failed=retry_failed)
    return replace(source, provider=_images(installed, _runtime(installed, source.cluster_options.runtime)))


def is_run_of(plan: Plan, stored: Experiment) -> bool:
    """Return whether a run's plan is that of one of the kit's experiments."""

    def settings(each: Plan | Experiment) -> object:
        return each.seed, each.size, [(b.name, b.fingerprint, b.measure) for b in each.benchmarks]

    return settings(plan) == settings(stored) and (plan.repeats_wanted or plan.repeats) == stored.repeats


def require_room_for_archive(outdir: Path) -> None:
    """Raise InputError now, and not hours later, if the run's archive could not be written."""
    packed = _archive_of(outdir.resolve())
    if packed.exists():
        raise InputError(f"{packed} exists, and this run would be packed there.", "Choose another --outdir.")
    if packed.parent.is_dir() and not os.access(packed.parent, os.W_OK):
        raise InputError(f"This user can't write {packed}, the run's archive.", "Choose another --outdir.")


def pack_beside(folder: Path) -> Path:
    """Pack a run's folder into a .tar.gz beside it, and return that file's path."""
    archive.pack(folder, _archive_of(folder))
    return _archive_of(folder)


def _archive_of(folder: Path) -> Path:
    return folder.parent / f"{folder.name}.tar.gz"


def _runtime(installed: InstalledKit, option: str) -> RuntimeName:
    if found := [runtime for runtime in installed.runtimes if option in ("auto", runtime)]:
        return found[0]
    into, options = ("", ()) if option == "auto" else (f" into {option}", ("--runtime", option))
    raise NotReadyError(
        f"{installed.file.path} has not been loaded{into} under {installed.base.root}.",
        f"Run `{installed.command('load', *options)}`, or give the --base that it was loaded with.",
    )


def _images(installed: InstalledKit, runtime: RuntimeName) -> Provider:
    remedy = f"Run `{installed.command('load', '--runtime', runtime)}`."
    if not (loaded := installed.environments_in(runtime)):
        cause = f"The kit's images have been removed from {runtime} or replaced, and a kit never builds them."
        raise NotReadyError(cause, remedy)
    if models := missing_models(installed):
        raise NotReadyError(f"The kit's weights have been removed or replaced: {', '.join(models)}.", remedy)
    return _KitImages(loaded, installed, runtime)


@dataclass(frozen=True)
class _KitImages:
    """The provider of a kit's loaded images. A third-party image gets its code and supervisor from this machine."""

    environments: Mapping[str, Environment]
    installed: InstalledKit
    runtime: RuntimeName

    def provide(self, workload: Workload) -> Environment:
        if workload.name not in self.environments:
            raise BuildError(f"The kit has no image of {workload.name}.")
        if not workload.image:
            return self.environments[workload.name]
        target, base = self.installed.file.kit.target, self.installed.base
        return providers.provider(self.runtime, target, BuildOptions(), base, Progress()).provide(workload)
