"""Carry out a whole run, stage by stage."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from orchestrator.backends.cluster import connect
from orchestrator.context import Context
from orchestrator.execution.budget import UNLIMITED, Budget
from orchestrator.execution.debug_log import debug_log
from orchestrator.execution.device_locks import lock_devices
from orchestrator.execution.prepare import pin_images, prepare, send_to_nodes
from orchestrator.execution.run_folder import open_run_folder, record_environments
from orchestrator.execution.scheduler import Scheduler
from orchestrator.execution.signals import deferred_signals
from orchestrator.execution.sources import Schedule, Source
from orchestrator.report.run_reports import preload_reports, write_reports
from orchestrator.results.reader import Run


def run(
    source: Source,
    context: Context,
    *,
    outdir: Path | None = None,
    budget: Budget = UNLIMITED,
    on_start: Callable[[Schedule], None] = lambda schedule: None,
    on_end: Callable[[Run], None] = lambda finished: None,
) -> Run:
    """Run benchmarks on a cluster, write the reports, and return the finished run.

    A plan is a list of trials, and a trial is one repeat of one benchmark. A trial is made of launches, each of which
    is one container or process: one on each device for a single-device benchmark, and otherwise one on each node.

    `source` says what to run and where: a new selection, a repeat of another run, or the rest of an unfinished
    one. `context` has the progress display and the workspace, the folder for data, caches and runs (`--base`). The
    results go to `outdir`, or else to a new folder in the workspace. `budget` limits the run's time. `on_start` is
    called before anything is built. `on_end` is called once the reports are written, even if an error or a signal
    has cut the run short. A second call in the same process, while this one runs, raises NotReadyError.
    tests/execution/test_run_function.py has examples.
    """
    with (
        debug_log(source.secrets) as log,  # records every command, with the values of --env hidden
        # Reach this machine, ssh hosts, a Slurm allocation or Kubernetes. A resumed run asks for the nodes that it had.
        connect(source.cluster_options, context, source.resumed_nodes) as all_nodes,
    ):
        all_nodes.preflight(context.progress)  # checks each node's driver, container engine, disk and devices
        # A new plan leaves out the nodes that failed those checks. A resumed one already has its nodes.
        cluster = all_nodes if source.resumed_nodes else all_nodes.without_failed_nodes()
        schedule = source.schedule(cluster)  # the plan, and which of its trials are still to run
        # Pull any third-party image that a benchmark runs in, and tie the benchmark and the plan to its digest.
        source, schedule = pin_images(source, schedule, cluster, context)

        with open_run_folder(source, schedule.plan, cluster, context, outdir) as folder:
            log.save_in(folder.path)  # until the folder existed, the log was kept in memory
            try:
                on_start(schedule)
                context.progress.say(f"Results go to {folder.path}")

                # Build or find each benchmark's artifacts: its image, data and weights.
                # A failed build fails only that benchmark's trials.
                artifacts = prepare(source, schedule.benchmarks, schedule.plan.seed, cluster, context)
                record_environments(folder, artifacts)  # saves which images and libraries were used
                send_to_nodes(cluster, artifacts, context.progress)

                # Keep other runs off these devices, and run the trials. Each launch is saved as it ends.
                with (
                    lock_devices(cluster, schedule.plan.run_id, context.progress),
                    preload_reports(context.workspace.cache),  # imports the reports' code in the background
                ):
                    Scheduler(cluster, folder, artifacts, source.secrets, budget, context).run(schedule)
            finally:
                with deferred_signals():  # Ctrl-C waits until whatever has finished is in the reports
                    finished = write_reports(folder)
                    on_end(finished)
    return finished


def dry_run(source: Source, context: Context) -> Schedule:
    """Return what `run` would do on these nodes, without building, starting or writing anything."""
    with connect(source.cluster_options, context, source.resumed_nodes) as cluster:
        return source.schedule(cluster)
