"""Test real pods that hold no accelerator."""

import base64
import json
import signal

import pytest

from tests.backends.kubernetes.cluster import until
from tests.backends.kubernetes.runs import RESTRICTED, hanging, read, run_of
from tests.tool_images import tool_workloads

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(1800)]
SECRET = "open $(PATH) sesame 71"


def test_a_run_outlives_a_pod_out_of_memory_and_a_kill_and_leaves_nothing_after_ctrl_c(
    orch, start, tenant, tmp_path
):
    folder, site = tmp_path / "run", ["--arch", "cpu", "--hosts", "node2", "--memory-limit", "150m"]
    arguments = [*run_of("hungry cut-off last", folder), *tenant.options(), *site, "--env", f"HUSH={SECRET}"]
    first = start(*arguments, once=lambda: hanging(folder, "cut-off"))
    objects = tenant.objects()
    first.kill()

    [hungry] = read(folder, "hungry/*/result.json")
    assert hungry["status"] == "oom"
    assert "OOMKilled: its limit is 150Mi. Raise --memory-limit" in hungry["reason"]
    assert "Starting a new pod on node2" in first.said()
    secrets = [each for each in objects if each["kind"] == "Secret"]
    assert base64.b64decode(secrets[-1]["data"]["HUSH"]).decode() == SECRET
    assert "sesame" not in json.dumps(objects)
    assert all(each["spec"]["activeDeadlineSeconds"] for each in objects if each["kind"] == "Job")
    until(lambda: not tenant.running_pods())
    assert all(job["spec"]["ttlSecondsAfterFinished"] for job in tenant.objects("jobs"))

    second = start("run", "--resume", folder, once=lambda: hanging(folder, "last"))
    second.send_signal(signal.SIGINT)

    assert second.wait() == 130, second.said()
    assert tenant.objects() == []
    assert (orch.base / "cache/kubectl/discovery").is_dir()  # and not in the user's home
    assert [result["status"] for result in read(folder, "cut-off/*/result.json")] == ["interrupted", "ok"]
    assert [result["status"] for result in read(folder, "last/*/result.json")] == ["interrupted"]
    assert [seen["hush"][::-1] for seen in read(folder, "cut-off/*/seen.json")] == [SECRET]
    assert "The secret is ***" in (folder / "cut-off/r1-d0-a2/output.log").read_text()
    assert not [path for path in folder.rglob("*.*") if b"sesame" in path.read_bytes()]


def test_fixed_samples_give_the_figures_that_docker_gives_and_an_image_needs_no_python(
    orch, tenant, stream_image, tmp_path
):
    def run(name, *where):
        tools = [
            "--workloads",
            tool_workloads(tmp_path / "tools", stream_image),
            "--set",
            "triad.elements=1000",
        ]
        text = ["--public-env", "PLAIN=$(HOME) $$ ;&"]
        orch(*run_of("reader triad", tmp_path / name), "--arch", "cpu", *tools, *text, *where)
        orch("verify", tmp_path / name)
        [result], [seen] = (read(tmp_path / name, f"reader/*/{file}.json") for file in ("result", "seen"))
        [tool], [plan] = read(tmp_path / name, "triad/*/result.json"), read(tmp_path / name, "plan.json")
        fingerprints = [benchmark["fingerprint"] for benchmark in plan["benchmarks"]]
        return result["measurement"], seen | {"shm_mib": seen["shm_mib"] > 64}, tool["status"], fingerprints

    as_tenant = ["--kube-context", "tenant", "--namespace", "guarded", "--hosts", "node1"]
    in_pods = run("pods", *tenant.options(RESTRICTED), *as_tenant)

    assert in_pods == run("docker", "--runtime", "docker")
    measurement, seen, status, _ = in_pods
    assert measurement["rate"] == pytest.approx(5 / 0.0101, rel=0.01) and status == "ok"
    assert (seen["data"], seen["plain"], seen["has_token"]) == ("made on the host", "$(HOME) $$ ;&", False)
    assert seen["args"]["text"] == "$(HOME) $$ `id` 'a' \"b\" %41 &c=d\ne"
    assert tenant.objects() == []
