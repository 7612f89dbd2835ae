"""Test `orch run` on stand-in GPUs: on the host for telemetry, and in real containers for passthrough."""

import json
import os
import socket

import pytest

from tests import support
from tests.standins import nvidia
from tests.standins.nvidia import NvidiaMachine
from tests.standins.sysroot import RENDER_GROUP, Sysroot

# Its steps wait in real time, so that telemetry is read meanwhile, and report the time that the GPU would take.
STEPPER = """
    import json, os, pathlib, time
    from orchestrator.harness import Job

    job = Job.load()
    [uuid] = job.device_ids
    gpu = pathlib.Path(job.args["gpus"], uuid)
    job.record(devices=[{"arch": "cuda", "id": job.args["sees"] or os.environ["CUDA_VISIBLE_DEVICES"]}])
    job.record(flops_per_unit=1e12, precision="bf16")
    seconds = 0.1 * 1980 / int((gpu / "clock").read_text())
    start, steps = time.time(), 0
    telemetry = job.results_dir / "telemetry.jsonl"
    with open(job.results_dir / "samples.jsonl", "a") as samples:
        while steps < 30 or telemetry.read_text().count(uuid) < job.args["readings"]:
            steps += 1
            time.sleep(max(0, start + steps * seconds - time.time()))
            line = {"units": 40, "seconds": seconds, "end_unix_seconds": start + steps * seconds}
            print(json.dumps(line), file=samples, flush=True)
            if steps == 10 and uuid == job.args["loses"]:
                (gpu / "error").write_text("15")
            if steps == 10 and uuid == job.args["errs"]:
                (gpu / "xids").write_bytes(bytes([74]))
                (gpu / "field_161_3").write_text("6")
                (gpu.parent / "root/sys/class/infiniband/mlx5_1/ports/1/counters/symbol_error").write_text("4")
"""
# The first GPU is level as soon as it has a load, and the second gains a degree a second.
HEATER = """
    import json, pathlib, time
    from orchestrator.harness import Job

    job = Job.load()
    gpu = pathlib.Path(job.args["gpus"], job.device_ids[0]).resolve()
    start = time.monotonic()
    with open(job.results_dir / "samples.jsonl", "a") as samples:
        while not (told := [name for name in ("warming", "hot") if (job.results_dir / name).exists()]):
            (gpu / "next").write_text(str(60 + int(time.monotonic() - start) * (gpu.name == "gpu1")))
            (gpu / "next").replace(gpu / "temperature")
            time.sleep(0.2)
            print(json.dumps({"units": 1, "seconds": 0.1, "phase": "heat"}), file=samples, flush=True)
        print(json.dumps({"units": 1, "seconds": 0.1}), file=samples)
    print("told", *told)
"""
HEALTH_TERMS = "{no_ecc_errors: true, no_hardware_errors: true, devices: {alike: true}}"
LOOKER = """
    import glob, os, time
    from orchestrator.harness import Job

    job = Job.load()
    os.seteuid(1234)  # the container has the uid of whoever made the device nodes, and root opens any file
    files = sorted(glob.glob("/dev/kfd") + glob.glob("/dev/dri/*"))
    for file in files:
        os.close(os.open(file, os.O_RDWR))
    masks = [name for name in os.environ if "VISIBLE" in name]
    print(job.device_ids, files, masks, os.geteuid(), sorted(set(os.getgroups()) - {0}))
    os.seteuid(0)
    with job.meter() as meter:
        while meter.running:
            time.sleep(0.01)
            meter.step(units=1)
"""


def workload(folder, program, **benchmarks):
    definition = json.dumps({"stack": "python", "benchmarks": benchmarks})
    support.write_files(folder / "workloads/standin", {"workload.yaml": definition, "main.py": program})
    return ["--workloads", folder / "workloads", "--select", "standin", "--outdir", folder / "run"]


def stepper(folder, gpus, **args):
    args = {"gpus": str(gpus.folder), "sees": None, "loses": None, "errs": None, "readings": 6, **args}
    return [*workload(folder, STEPPER, steps={"args": args}), "--runtime", "host"]


def results(folder):
    found = (json.loads(path.read_text()) for path in folder.glob("run/*/*/result.json"))
    return sorted(found, key=lambda result: (result["benchmark"], result["devices"][0]["index"]))


@pytest.mark.slow
def test_the_report_names_the_slow_gpu_and_its_cause_and_energy_matches_the_counter(orch, tmp_path):
    gpus = NvidiaMachine(tmp_path / "gpus")
    gpus.set(3, throttle=nvidia.HARDWARE_THERMAL, clock=1584, temperature=91)
    gpus.set(5, counter_watts=None, power_mw=None, throttle=None, ecc_corrected=None, ecc_uncorrected=None)
    run = orch("run", *stepper(tmp_path, gpus, loses=gpus.uuids[6]), env=gpus.env, code=1)

    cause = "GPU 3 is 20% under the median: thermal throttling for 100% of the window, a clock of 1584 MHz against 1980"
    assert cause in " ".join(run.stdout.split())
    assert cause in (tmp_path / "run/report.html").read_text()
    launches = results(tmp_path)
    assert [launch["status"] for launch in launches] == ["ok"] * 6 + ["failed", "ok"]
    healthy, bare, lost = (launches[index]["telemetry"] for index in (0, 5, 6))
    start, end = launches[0]["measurement"]["window_unix_seconds"]
    assert healthy["energy_joules"] == pytest.approx(
        650 * (end - start), rel=0.05
    )  # the power sensor says 600
    assert healthy["joules_per_unit"] == pytest.approx(650 / 400, rel=0.05)
    assert healthy["mfu"] == pytest.approx(400 / 989)
    assert [launch["telemetry"]["devices"][0]["ecc_uncorrected"] for launch in launches[:5]] == [0] * 5
    assert (bare["energy_joules"], bare["devices"][0]["slowdown_share"]) == (None, None)
    assert (lost["devices"][0]["lost"], lost["energy_joules"]) == (True, None)
    assert "GPU 6 stopped answering" in run.stdout
    assert json.loads((tmp_path / "run/env.json").read_text())["peaks"][nvidia.H100["name"]]["source"]


@pytest.mark.slow
def test_a_job_given_one_of_two_gpus_runs_on_that_one_and_is_told_that_it_is_busy(orch, tmp_path):
    gpus = NvidiaMachine(tmp_path / "gpus", count=2, processes=1)
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "1", "CUDA_VISIBLE_DEVICES": "0"}
    run = orch("run", *stepper(tmp_path, gpus, readings=0), env=gpus.env | job)
    [launch] = results(tmp_path)
    assert (launch["status"], launch["devices"][0]["id"]) == ("ok", gpus.uuids[1])
    assert "GPU 1 is busy: 1 other process" in run.stderr
    assert "busy device" in [flag["kind"] for flag in launch["flags"]]
    (contract := tmp_path / "c.yaml").write_text(HEALTH_TERMS)
    assert "Contract: PASS" in orch("check", tmp_path / "run", "--contract", contract).stdout


@pytest.mark.slow
def test_each_launch_is_told_whether_its_own_gpu_is_hot_yet(orch, tmp_path):
    gpus = NvidiaMachine(tmp_path / "gpus", count=2, temperature=30)
    options = workload(tmp_path, HEATER, heater={"args": {"gpus": str(gpus.folder)}})
    orch("run", *options, "--runtime", "host", "--timeout", "90", env=gpus.env)
    logs = sorted(tmp_path.glob("run/heater/*/output.log"))
    assert [log.read_text().split()[-2:] for log in logs] == [["told", "hot"], ["told", "warming"]]
    assert not [*tmp_path.glob("run/heater/*/hot"), *tmp_path.glob("run/heater/*/warming")]


@pytest.mark.slow
def test_a_workload_on_another_gpu_fails(orch, tmp_path):
    gpus = NvidiaMachine(tmp_path / "gpus", count=2)
    orch("run", *stepper(tmp_path, gpus, sees=gpus.uuids[0], readings=0), env=gpus.env, code=1)
    assert [launch["status"] for launch in results(tmp_path)] == ["ok", "failed"]
    assert f"It ran on {gpus.uuids[0]}, but was given GPU 1" in results(tmp_path)[1]["reason"]


@pytest.mark.slow
def test_a_faulty_machine_is_named_from_the_start_of_the_run_to_the_contracts_verdict(orch, tmp_path):
    gpus = NvidiaMachine(tmp_path / "gpus", count=3)
    gpus.plug_in(3)
    gpus.set(0, remap_failed=1, lifetime_uncorrected=9)
    gpus.set(2, pcie_generation=3, power_limit_mw=500_000)
    for name in ("mlx5_0", "mlx5_1"):
        gpus.sysroot.infiniband_port(name)
    run = orch(
        "run", *stepper(tmp_path, gpus, errs=gpus.uuids[1], readings=0), "--devices", "0-2", env=gpus.env
    )
    known_before = [
        "The NVIDIA GPU at 0000:4a:00.0 is lost",
        "GPU 0 (0000:1a:00.0) has a failed remapping or retirement, 9 uncorrected errors",
        "GPU 2 (0000:3a:00.0) differs from its siblings: power limit 500 W, against 700 W",
    ]
    seen_under_load = ["PCIe generation 3, against 5", "reported Xid 74", "6 NVLink errors", "4 on mlx5_1/1"]
    assert [words for words in known_before if words not in run.stderr] == []
    for report in (" ".join(run.stdout.split()), (tmp_path / "run/report.html").read_text()):
        assert [words for words in known_before + seen_under_load if words not in report] == []

    (contract := tmp_path / "c.yaml").write_text(HEALTH_TERMS)
    clauses = json.loads(orch("check", tmp_path / "run", "--contract", contract, "--json", code=1).stdout)[
        "clauses"
    ]
    assert {c["clause"]: {p["name"] for p in c["parts"]} for c in clauses if c["outcome"] != "pass"} == {
        "no_ecc_errors": {"GPU 0"},
        "no_hardware_errors": {socket.gethostname(), "GPU 1"},
        "devices.alike": {"GPU 2"},
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "given", "expected"),
    [
        ("rocm", [], "1 None"),
        ("rocm", ["--env", "HSA_NO_SCRATCH_RECLAIM=0"], "0 None"),
        ("hpu", [], "None True"),
    ],
)
def test_a_launch_has_the_variables_that_its_vendors_runtime_needs(orch, tmp_path, arch, given, expected):
    machine = Sysroot(tmp_path / "root").amd_gpus(1)
    machine.write("/sys/class/accel/accel0/device", {"pci_addr": "0000:19:00.0"})
    program = """
        import os
        logs = os.getenv("HABANA_LOGS")
        print(os.getenv("HSA_NO_SCRATCH_RECLAIM"), logs and os.path.dirname(logs) == os.environ["HOME"])
        with open(os.environ["ORCH_RESULTS"] + "/samples.jsonl", "w") as samples:
            samples.write('{"units": 1, "seconds": 0.001}\\n' * 5)
    """
    orch(
        "run",
        *workload(tmp_path, program, each={}),
        "--runtime",
        "host",
        "--arch",
        arch,
        *given,
        env=machine.env,
    )
    assert [path.read_text().strip() for path in tmp_path.glob("run/*/*/output.log")] == [expected]
    assert len(json.loads((tmp_path / "run/env.json").read_text())["launch_variables"]) == 1


def test_a_gpu_without_a_driver_stops_the_run_before_it_starts(orch, tmp_path):
    gpus = NvidiaMachine(tmp_path / "gpus", count=1)
    gpus.fail(nvidia.DRIVER_NOT_LOADED)
    assert "no driver answers" in orch("run", *stepper(tmp_path, gpus), env=gpus.env, code=3).stderr
    assert not (tmp_path / "run").exists()


def inspect_before_removal(sysroot):
    """Put the real client behind one that keeps `docker inspect` of each container that orch removes."""
    client, kept = support.program("docker"), sysroot.folder / "inspected"
    kept.mkdir()
    script = f"""if [ "$1" = rm ]; then for name; do :; done; {client} inspect "$name" > "{kept}/$name"; fi
        exec {client} "$@" """
    sysroot.program("docker", script)
    return lambda: [json.loads(path.read_text())[0] for path in kept.iterdir()]


@pytest.mark.engine
def test_nvidias_gpus_are_requested_by_uuid_in_both_layouts(orch, tmp_path, python_stack):
    gpus = NvidiaMachine(tmp_path / "gpus", count=3)
    gpus.install_toolkit()
    inspected = inspect_before_removal(gpus.sysroot)
    options = workload(tmp_path, LOOKER, each={}, all={"layout": "all-devices"})
    # No engine can find these GPUs, so the containers are created and never start.
    orch("run", *options, "--runtime", "docker", env=gpus.env | {"CUDA_VISIBLE_DEVICES": "0,2"}, code=1)
    requests = [container["HostConfig"]["DeviceRequests"] for container in inspected()]
    first, _, third = gpus.uuids
    assert sorted(request["DeviceIDs"] for [request] in requests) == [[first], [first, third], [third]]
    assert {(request["Driver"], request["Count"]) for [request] in requests} == {("nvidia", 0)}
    assert not [pair for container in inspected() for pair in container["Config"]["Env"] if "VISIBLE" in pair]
    assert {launch["status"] for launch in results(tmp_path)} == {"failed"}


@pytest.mark.engine
def test_a_user_who_is_not_root_opens_just_the_amd_nodes_that_the_launch_was_given(
    orch, tmp_path, python_stack
):
    if os.geteuid():
        support.missing("only root can make device nodes")
    machine = Sysroot(tmp_path / "root").amd_gpus(3)
    inspected = inspect_before_removal(machine)
    options = workload(tmp_path, LOOKER, each={}, all={"layout": "all-devices"})
    env = machine.env | {"ROCR_VISIBLE_DEVICES": "0,2"}
    orch("run", *options, "--runtime", "docker", "--arch", "rocm", "--size", "debug", env=env)

    def saw(buses, minors):
        ids, files = (
            tuple(f"0000:{bus}:00.0" for bus in buses),
            [f"/dev/dri/renderD{minor}" for minor in minors],
        )
        return f"{ids} {[*files, '/dev/kfd']} [] 1234 [{RENDER_GROUP}]"

    logs = {path.read_text().strip() for path in tmp_path.glob("run/*/*/output.log")}
    assert logs == {saw(["f0"], [128]), saw(["d0"], [144]), saw(["f0", "d0"], [128, 144])}
    for container in inspected():
        host = container["HostConfig"]
        assert (host["GroupAdd"], host["Privileged"]) == ([str(RENDER_GROUP)], False)
        assert host["Devices"][0]["PathOnHost"] == str(machine.folder / "dev/kfd")
    assert sorted(len(container["HostConfig"]["Devices"]) for container in inspected()) == [2, 2, 3]
