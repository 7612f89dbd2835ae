"""Test real pods that hold faked GPU resources, and see a stand-in for NVIDIA's driver."""

import json
import re

import pytest

from tests.backends.kubernetes.runs import hanging, read, run_of

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(1800)]


def test_all_three_layouts_run_on_the_matching_nodes_and_half_a_job_never_waits_for_the_other(
    orch, start, tenant, tmp_path
):
    folder, site = tmp_path / "run", ["--node-selector", "pool=h100", "--rdma-resource", "rdma/hca"]
    site += ["--shm-size", "200m", "--retries", 1, "--pod-timeout", 20]
    arguments = [*run_of("each whole span halved", folder), *tenant.gpu_options(), *site]
    run = start(*arguments, once=lambda: hanging(folder, "halved") == 2)
    [container] = tenant.running_pods()["node1"]["spec"]["containers"]
    with tenant.lacking_rdma("node2"):
        tenant.evict("node2")
        assert run.wait(300) == 1, run.said()

    assert tenant.objects() == []
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "2", "rdma/hca": "1"}
    [env] = read(folder, "env.json")
    assert container["image"] == env["environments"]["podded"]["pushed_as"]
    assert re.fullmatch(r".*/team/podded@sha256:\w{64}", container["image"])
    gpus = {
        node["machine"]["hostname"]: [d["id"] for d in node["machine"]["devices"]] for node in env["nodes"]
    }
    assert list(gpus) == ["node1", "node2"] and len({*gpus["node1"], *gpus["node2"]}) == 4
    assert [seen["gpus"] for seen in read(folder, "each/*/seen.json")] == [*gpus["node1"], *gpus["node2"]]
    assert [seen["gpus"].split(",") for seen in read(folder, "whole/*/seen.json")] == list(gpus.values())
    for benchmark, launches in (("each", 4), ("whole", 2), ("span", 2)):
        results = read(folder, f"{benchmark}/*/result.json")
        assert [(result["status"], result["shm_mib"]) for result in results] == [("ok", 200)] * launches
    for result in read(folder, "each/*/result.json"):
        telemetry = (folder / "each" / result["launch"] / "telemetry.jsonl").read_text().splitlines()
        watts = {line["device"]: line.get("power_watts") for line in map(json.loads, telemetry)}
        assert watts[result["devices"][0]["id"]] == 600

    left, evicted, *retried = sorted(read(folder, "halved/*/result.json"), key=lambda each: each["attempt"])
    assert re.search("pod on node2 ended: EvictionByEvictionAPI.*--retry-failed", evicted["reason"])
    assert left["status"] == "failed" and left["reason"].startswith("The job failed first on node2.")
    assert [result["status"] for result in retried] == ["failed"] * 2
    for result in retried:
        assert re.search("node2 did not start in .*Insufficient rdma/hca.*--pod-timeout", result["reason"])
    orch("verify", folder)


def test_doctor_proves_the_rights_the_registry_and_each_device_without_the_right_to_list_nodes(orch, tenant):
    named = ["--kube-context", "tenant", "--hosts", "node1", "--gpu-resource", "nvidia.com/gpu=2"]
    found = json.loads(orch("doctor", *tenant.gpu_options(), *named, "--json").stdout)

    assert {"engine", "access", "nodes", "images", "driver", "passthrough"} <= {
        finding["check"] for finding in found["findings"] if finding["status"] == "ok"
    }
    assert (found["machine"]["hostname"], len(found["machine"]["devices"])) == ("node1", 2)
    assert tenant.objects() == []
