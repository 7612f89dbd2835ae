import json
from pathlib import Path

WORKLOADS = Path(__file__).with_name("workloads")
RESTRICTED = {"securityContext": {"runAsNonRoot": True, "runAsUser": 1234}}
"""What a pod needs in the namespace `guarded`."""


def run_of(names, folder):
    select = ",".join(f"name:{name}" for name in names.split())
    return ["run", "--workloads", WORKLOADS, "--select", select, "--repeat", 1, "--outdir", folder]


def read(folder, pattern):
    return [json.loads(path.read_text()) for path in sorted(folder.glob(pattern))]


def hanging(folder, benchmark):
    """Return how many of a benchmark's launches have said, in the logs on this machine, that they hang."""
    return sum("hanging" in log.read_text() for log in folder.glob(f"{benchmark}/*/output.log"))
