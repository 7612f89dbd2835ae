import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.catalog.catalog import Catalog, _mentions
from orchestrator.catalog.selection import load_selection
from orchestrator.errors import InputError
from orchestrator.schema.options import SelectOptions
from tests.options import selected
from tests.support import write_files

CATALOG = Catalog.load()
WORDS = sorted(
    {word for e in CATALOG.entries.values() for word in (e.name, e.workload.name, *e.benchmark.tags)}
)


def names(config=None, select=(), exclude=()):
    return [entry.name for entry in selected(CATALOG, config and str(config), select, exclude).entries]


def test_a_word_matches_benchmarks_workloads_and_tags_and_a_prefix_narrows_it():
    assert {"llama", "llava-single"} <= set(names(select=["LLM"]))
    assert "llava-single" not in names(select=["workload:llm"])
    assert names(select=["name:lightning"]) == ["lightning"]
    assert names(select=["bert-*16"]) == ["bert-fp16", "bert-tf32-fp16"]


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=4), st.lists(st.sampled_from(WORDS), max_size=3))
def test_a_selection_is_the_union_of_its_words_less_the_excluded(select, exclude):
    def meant(words):
        entries = CATALOG.entries.values()
        return {e.name for e in entries if {e.name, e.workload.name, *e.benchmark.tags} & set(words)}

    if expected := meant(select) - meant(exclude):
        assert names(select=select, exclude=exclude) == [name for name in CATALOG.entries if name in expected]
    else:
        with pytest.raises(InputError, match="No benchmark is selected"):
            names(select=select, exclude=exclude)


@given(st.text("lm*?[]!-:tag\\é ", min_size=1, max_size=8))
def test_any_word_selects_something_or_is_a_clear_error(word):
    try:
        assert names(select=[word])
    except InputError as error:
        assert "There is no" in str(error)


@pytest.mark.parametrize(
    ("options", "nearest"),
    [
        ({"select": ["resent50"]}, "resnet50"),
        ({"exclude": ["tag:visoin"]}, "vision"),
        ({"config": "smok"}, "smoke"),
    ],
)
def test_a_mistyped_name_gets_the_nearest(options, nearest):
    with pytest.raises(InputError, match=f"Did you mean {nearest}"):
        names(**options)


def test_a_suite_includes_others_and_changes_their_settings(tmp_path):
    files = {
        "parts/base.yaml": "{include: smoke, repeats: 2, benchmarks: {llama: {weight: 5, args: {batch_size: 3}}}}",
        "mine.yaml": """
            include: [parts/base.yaml, smoke]
            seed: 9
            benchmarks:
              t5:
              fp32: {enabled: no}
            exclude: vision
        """,
    }

    choice = selected(CATALOG, str(write_files(tmp_path, files) / "mine.yaml"))

    entries = {entry.name: entry for entry in choice.entries}
    assert list(entries) == ["bf16", "llm-lora-single", "llama", "t5"]
    assert (entries["llama"].benchmark.weight, entries["llama"].args_at("debug")["batch_size"]) == (5, 3)
    assert (choice.defaults.size, choice.defaults.repeats, choice.defaults.seed) == ("debug", 2, 9)


def test_a_suites_unknown_names_are_reported_together_with_their_lines(tmp_path):
    write_files(
        tmp_path, {"s.yaml": "include: nowhere.yaml\nselect:\n  - llm\n  - visoin\nbenchmarks:\n  lama:"}
    )

    with pytest.raises(InputError, match=r"(?s)s.yaml:1: .*s.yaml:4: .*vision.*s.yaml:6: .*llama"):
        names(tmp_path / "s.yaml")


def test_a_suites_mistyped_argument_or_size_is_an_error_and_a_new_argument_is_not(tmp_path):
    suite = "size: standrad\nbenchmarks:\n  llama:\n    size: smal\n    args:\n      batchsize: 2\n      colour: red"
    write_files(tmp_path, {"s.yaml": suite})

    with pytest.raises(InputError, match=r"(?s):1: .*standard.*:4: .*small.*:6: .*batch_size") as refusal:
        names(tmp_path / "s.yaml")
    assert "colour" not in str(refusal.value)


def test_includes_may_not_circle_or_go_too_deep(tmp_path):
    write_files(tmp_path, {"a.yaml": "include: b.yaml", "b.yaml": "include: a.yaml"})
    write_files(tmp_path, {f"{n}.yaml": f"include: {n + 1}.yaml" for n in range(30)})

    with pytest.raises(InputError, match="circle"):
        names(tmp_path / "a.yaml")
    with pytest.raises(InputError, match="16 deep"):
        names(tmp_path / "0.yaml")


def test_a_milabench_suite_gives_names_and_weights_and_says_what_it_ignored(tmp_path):
    suite = "resnet50: {weight: 4, argv: {--lr: 1}}\nt5: {enabled: false}\nvllm-dense: {weight: 1}\n"

    choice = selected(CATALOG, str(write_files(tmp_path, {"m.yaml": suite}) / "m.yaml"))

    assert [(entry.name, entry.benchmark.weight) for entry in choice.entries] == [("resnet50", 4)]
    assert "argv" in choice.notes[0]
    assert "vllm-dense" in choice.notes[1]


def test_milabenchs_vllm_benchmarks_become_ours_with_their_weights(tmp_path):
    suite = """
        _vllm: {enabled: true, weight: 2}
        vllm-dense-physics-gpus: {inherits: _vllm}
        vllm-moe-code-gpus: {inherits: _vllm, weight: 1}
        vllm-sweep-moe:
          matrix: {concurrency: [8, 64]}
          job: {name: "vllm-sweep-conc{concurrency}", inherits: _vllm}
    """

    choice = selected(CATALOG, str(write_files(tmp_path, {"m.yaml": suite}) / "m.yaml"))

    weights = {entry.name: entry.benchmark.weight for entry in choice.entries}
    assert weights == {"serve-70b-bf16-short": 2, "serve-moe-bf16-long": 3}
    assert "serve-70b-bf16-short runs in place of vllm-dense-physics-gpus" in choice.notes[1]


def test_set_changes_arguments_and_settings():
    changes = [
        "resnet*.batch_size=64",
        "resnet50.sgd.lr=1e-3",
        "resnet50.weight=2",
        "resnet50.args.fresh=[1, a]",
    ]

    first, second = selected(CATALOG, select=["resnet50", "resnet50-noio"], overrides=changes).entries

    args = first.args_at("debug")
    assert (args["batch_size"], args["sgd"]["lr"], args["fresh"], first.benchmark.weight) == (
        64,
        0.001,
        [1, "a"],
        2,
    )
    assert second.overrides == {"batch_size": 64}


@pytest.mark.parametrize(
    ("change", "fix"),
    [
        ("resnet50.batchsize=1", "Did you mean batch_size"),
        ("resnet5.batch_size=1", "Did you mean resnet50"),
        ("batch_size=1", "BENCHMARK.KEY=VALUE"),
        ("resnet50.batch_size=many", "should be a number"),
        ("resnet50.batch_size=1,5", "decimal point"),
        ("resnet50.weight=-1", "greater than or equal to 0"),
    ],
)
def test_a_wrong_set_names_its_fix(change, fix):
    with pytest.raises(InputError, match=fix):
        selected(CATALOG, select=["resnet50"], overrides=[change])


def test_benchmark_names_are_unique_across_the_catalog(tmp_path):
    write_files(tmp_path, {"mine/workload.yaml": "benchmarks:\n  fine:\n  LLaMA:\n"})

    with pytest.raises(InputError, match=r"workload.yaml:3: the workload llm already has"):
        Catalog.load([tmp_path])


def test_list_gives_json_with_the_users_workloads(orch, tmp_path):
    write_files(tmp_path, {"w/mine/workload.yaml": "benchmarks: {own: {tags: a, unit: rows/s}}"})

    [listed] = json.loads(orch("list", "--json", "--workloads", tmp_path / "w", "--select", "mine").stdout)

    expected = {
        "name": "own",
        "workload": "mine",
        "tags": ["a"],
        "layout": "per-device",
        "unit": "rows/s",
        "weight": 1,
    }
    assert expected.items() <= listed.items()


@pytest.mark.parametrize("select", [(), ["resnet50"]])
def test_a_milabench_suite_of_benchmarks_that_orch_lacks_names_them(tmp_path, select):
    suite = "dlrm: {enabled: true, definition: x}\nrwkv: {enabled: true, weight: 1}\n"
    write_files(tmp_path, {"theirs.yaml": suite})
    with pytest.raises(InputError, match="none of these names: dlrm, rwkv"):
        names(tmp_path / "theirs.yaml", select)


def test_reading_part_of_the_catalog_picks_what_the_whole_would():
    whole = Catalog.load()
    labels = {label for e in whole.entries.values() for label in (e.name, e.workload.name, *e.benchmark.tags)}
    for label in labels:
        mentioning = {
            name for name, each in whole.workloads.items() if _mentions(each.folder, [label.upper()])
        }
        assert {entry.workload.name for entry in selected(whole, select=[label]).entries} <= mentioning
    assert "vision" not in Catalog.load(labels=["llm"]).workloads
    assert (
        load_selection(SelectOptions(select=["llm"], exclude=["resnet50"])).entries
        == selected(whole, select=["llm"]).entries
    )
    with pytest.raises(InputError, match="resnet50"):
        load_selection(SelectOptions(select=["resnet5"]))


def test_a_name_of_orchs_own_is_refused_even_where_only_the_users_workload_is_selected(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/main.py").touch()
    (tmp_path / "mine/workload.yaml").write_text("stack: python\nbenchmarks: {ResNet50: {}}")
    with pytest.raises(InputError, match="already has a benchmark"):
        load_selection(SelectOptions(workload_dirs=[str(tmp_path)], select=["workload:mine"]))
