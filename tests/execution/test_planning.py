import pytest

from orchestrator.catalog.catalog import Catalog
from orchestrator.errors import InputError
from orchestrator.execution.planning import make_experiment, make_plan
from orchestrator.hardware.machine import Device, Machine
from orchestrator.schema.environment import Target
from tests.options import grouped, selected

CATALOG = Catalog.load()


def plan(*select, gpus=1, gib=80, nodes=1, arch="cuda", lacks=(), config=None, **request):
    devices = tuple(
        Device(arch=arch, index=n, id=f"GPU-{n}", name="Card", memory_mib=int(gib * 1024), lacks=lacks)
        for n in range(gpus)
    )
    machine = Machine(
        hostname="h",
        arch=arch,
        platform="linux/amd64",
        os="",
        kernel="",
        cpu="",
        cpus=(0,),
        memory_mib=1,
        devices=devices,
    )
    choice = selected(CATALOG, config, select, overrides=request.get("overrides", ()))
    machines = {f"node{n}": machine for n in range(nodes)}
    target, entries = Target(arch=arch), {entry.name: entry for entry in choice.entries}
    _, measure, where = grouped(**request)
    experiment = make_experiment(choice, measure, target).with_options(where)
    return make_plan(experiment, entries, machines, target, "docker", run_id="r", created_unix_seconds=0)


def only(*select, **options):
    [benchmark] = plan(*(f"name:{name}" for name in select), **options).benchmarks
    return benchmark


def test_the_default_size_is_debug_on_a_cpu_and_standard_on_accelerators():
    assert (plan("fp32", arch="cpu").size, plan("fp32").size) == ("debug", "standard")


def test_an_option_wins_over_the_suite():
    assert (plan(config="tender").repeats, plan(config="tender", repeats=5).repeats) == (3, 5)


def test_layouts_become_launches_on_every_node():
    trials = plan("name:fp32", "all-reduce-gpus", "all-reduce-nodes", gpus=2, nodes=2).trials

    assert [[(launch.node[-1], launch.positions) for launch in trial.launches] for trial in trials] == [
        [("0", (0,)), ("0", (1,)), ("1", (0,)), ("1", (1,))],
        [("0", (0, 1)), ("1", (0, 1))],
        [("0", (0, 1)), ("1", (0, 1))],
    ]


def test_a_memory_skip_gives_the_need_what_there_is_and_the_size_that_fits():
    reason = only("llm-lora-single", gib=20).skipped

    assert "GiB on each device, and has 20.0 GiB" in reason
    assert "--size small" in reason


def test_a_changed_batch_size_or_auto_batch_lifts_the_memory_skip():
    assert only("llm-lora-single", gib=20, overrides=("llm-lora-single.batch_size=1",)).skipped is None
    assert only("llm-lora-single", gib=20, auto_batch=True).skipped is None


def test_sharded_memory_is_divided_among_the_devices():
    assert only("llm-full-mp-gpus", gpus=2).skipped
    assert not only("llm-full-mp-gpus", gpus=8, gib=79.6).skipped


def test_a_24_gb_card_runs_every_small_one_device_llm_benchmark():
    benchmarks = [b for b in plan("llm", size="small", gib=22.4).benchmarks if b.layout == "per-device"]

    assert len(benchmarks) >= 3
    assert [b.name for b in benchmarks if b.skipped] == []


def test_small_fits_a_16_gb_card_and_standard_eight_80_gb_cards():
    small = [b for b in plan(size="small", gib=14.7).benchmarks if b.layout == "per-device"]
    standard = plan(gpus=8, nodes=2, gib=79.6).benchmarks

    assert {b.name: b.skipped for b in (*small, *standard) if b.skipped} == {}


def test_without_tf32_only_the_tf32_matrix_benchmark_is_skipped():
    assert [b.name for b in plan(gpus=8, nodes=2, lacks=("tf32",)).benchmarks if b.skipped] == ["tf32"]


def test_a_framework_that_the_arch_lacks_is_skipped():
    assert "no jax stack" in only("dqn", arch="hpu").skipped


def test_size_aliases_resolve_and_a_mistyped_size_gets_the_nearest():
    assert only("vit-fsdp", size="Extra-Large").size == "xl"
    assert only("vit-fsdp").size == "standard"
    with pytest.raises(InputError, match="Did you mean standard"):
        plan("fp32", size="standart")


def test_a_fingerprint_follows_the_work_and_not_the_seed_or_the_device_count():
    usual = only("resnet50").fingerprint

    assert only("resnet50", seed=3, gpus=4, arch="rocm").fingerprint == usual
    others = ({"size": "small"}, {"compile": True}, {"overrides": ("resnet50.batch_size=7",)})
    assert usual not in {only("resnet50", **other).fingerprint for other in others}


def test_multi_node_jobs_run_in_groups_of_one_size_that_cover_every_node():
    grouped = plan("name:llm-lora-ddp-nodes", "name:llama", gpus=8, nodes=5, nodes_per_job=2)

    jobs = [trial for trial in grouped.trials if trial.benchmark == "llm-lora-ddp-nodes"]
    assert [(job.group, [launch.node[-1] for launch in job.launches]) for job in jobs] == [
        (0, ["0", "1"]),
        (1, ["2", "3"]),
        (2, ["3", "4"]),
    ]
    assert grouped.benchmark("llm-lora-ddp-nodes").ngpu == 16
    assert [len(trial.launches) for trial in grouped.trials if trial.benchmark == "llama"] == [40]


def test_a_job_size_that_the_cluster_lacks_is_skipped_and_not_shrunk():
    assert "It needs 4 nodes" in only("llm-lora-ddp-nodes", gpus=8, nodes=2, nodes_per_job=4).skipped


@pytest.mark.parametrize(("size", "experts"), [("debug", 16), ("small", 16), ("standard", 128)])
def test_a_mixture_is_skipped_where_its_devices_could_not_share_the_experts(size, experts):
    on_six = only("pretrain-moe-gpus", gpus=6, size=size)

    assert on_six.args["architecture"]["num_experts"] == experts
    assert f"divides {experts}, and has 6. Choose one with --devices" in on_six.skipped
    assert "--nodes-per-job" in only("pretrain-moe-nodes", gpus=4, nodes=3, size=size).skipped
    assert not only("pretrain-moe-nodes", gpus=4, nodes=3, nodes_per_job=2, size=size).skipped


def test_a_device_matrix_is_brief_and_unheated_and_counts_its_pairs():
    matrix = only("device-to-device", gpus=8)

    assert (matrix.measure.min_seconds, matrix.measure.max_seconds, matrix.measure.max_heat_seconds) == (
        1.5,
        15,
        0,
    )
    assert matrix.likely.cases == 56
    assert "Choose fewer with --devices" in only("device-to-device", gpus=17).skipped


def test_storage_is_skipped_until_its_folder_is_named():
    assert "--folder storage=PATH" in only("dataset-read").skipped
    assert only("dataset-read", folders={"storage": "/mnt"}).skipped is None
