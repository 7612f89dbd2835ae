"""Benchmark the server that the arguments start, in which `{port}` stands for the port to listen on."""

import sys

from orchestrator.harness.job import Job
from orchestrator.harness.serving import Settings, serve

if not any("{port}" in word for word in sys.argv[1:]):
    raise SystemExit(
        'Add the server\'s command after orchestrator.harness.serving, with "{port}" for its port.'
    )
job = Job.load()
serve(job, Settings.of(job.args), sys.argv[1:])
