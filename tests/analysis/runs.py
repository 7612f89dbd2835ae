"""Write finished runs for the tests of verdicts, and edit them as a bidder could."""

import json

from click.testing import CliRunner

from orchestrator.analysis.check.check import check_audited
from orchestrator.analysis.verify.verify import audit_run
from orchestrator.cli.main import orch
from orchestrator.results.checksums import write_checksums
from orchestrator.results.evaluate import judge
from orchestrator.results.reader import read_run
from orchestrator.results.writer import json_text
from tests.results.runs import write_run


def finished(path, benches=None, **options):
    """Write a run of three short repeats, with all that an audit reads. Leaving out the reports saves time."""
    return seal(write_run(path, benches, published=False, **{"repeats": 3, "steps": 8} | options))


def check(run, contract, baseline=None):
    return check_audited(audit_run(run), contract, audit_run(baseline) if baseline else None)


def seal(folder):
    """Write the summary and the checksums afresh, as a careful forger would."""
    (folder / "summary.json").write_text(json_text(read_run(folder).summary))
    write_checksums(folder)
    return folder


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def inflate(folder, factor=1.3):
    """Multiply the rate in each result.json."""
    for path in folder.glob("*/*/result.json"):
        edit(
            path,
            lambda r: r["measurement"] and r["measurement"].update(rate=r["measurement"]["rate"] * factor),
        )
    return folder


def turn_checks_off(folder):
    edit(folder / "plan.json", lambda plan: plan["request"].update(checks=False))
    return refresh(folder)


def change_devices(folder, **changes):
    """Make the run one of other devices, in every record."""

    def in_env(env):
        for node in env["nodes"]:
            in_launch(node["machine"])

    def in_launch(record):
        for device in record["devices"]:
            device.update(changes)

    edit(folder / "env.json", in_env)
    for path in [*folder.glob("*/*/result.json"), *folder.glob("*/*/facts.json")]:
        edit(path, in_launch)
    return refresh(folder)


def refresh(folder):
    """Have orch judge each launch again, so that the run is as orch would have written it."""
    run = read_run(folder)
    for result in run.results:
        launch = folder / result.path
        (launch / "result.json").write_text(json_text(judge(run.plan, run.env, result, launch)))
    return seal(folder)


def invoke(*words, code=0):
    """Run a command in this process, and return what it printed, with its lines joined."""
    result = CliRunner().invoke(orch, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return " ".join(result.output.split())
