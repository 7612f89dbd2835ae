import io
import stat
import tarfile
import zipfile

import pytest

from orchestrator.errors import InputError
from orchestrator.results import archive
from tests.support import write_files

FILES = {"plan.json": "{}", "resnet50/r1/samples.jsonl": '{"units": 1, "seconds": 1}\n', "résumé/a b": "text"}


def contents(path, **limits):
    with archive.opened(path, archive.UnpackLimits(**limits)) as folder:
        return {name: plain and (folder / name).read_text() for name, plain in archive.walk(folder)}


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, text in files.items():
            file.writestr(name, text)
    return path


def tarred(path, *members):
    with tarfile.open(path, "w:gz") as file:
        for name, text, fields in members:
            info = tarfile.TarInfo(name)
            info.size = len(text)
            for key, value in fields.items():
                setattr(info, key, value)
            file.addfile(info, io.BytesIO(text.encode()))
    return path


@pytest.mark.parametrize("suffix", archive.SUFFIXES)
def test_a_packed_run_opens_with_the_same_files_under_any_name(tmp_path, suffix):
    run = write_files(tmp_path / "run", FILES)
    (run / "link").symlink_to(run / "plan.json")
    archive.pack(run, tmp_path / f"bid{suffix}")
    assert archive.stem(tmp_path / f"bid{suffix}") == "bid"
    assert contents((tmp_path / f"bid{suffix}").rename(tmp_path / "attachment (1)")) == FILES


def test_what_was_unpacked_is_removed_afterwards(tmp_path):
    with archive.opened(zipped(tmp_path / "a.zip", FILES)) as folder:
        assert (folder / "plan.json").is_file()
    assert not folder.parent.exists()


def test_wrapping_folders_backslashes_and_litter_change_nothing(tmp_path):
    files = {f"bids\\run\\{name}".replace("/", "\\"): text for name, text in FILES.items()}
    litter = ["__MACOSX/bids/._run", ".DS_Store", "bids/run/Thumbs.db", "bids/run/._plan.json", "bids\\run\\"]
    assert contents(zipped(tmp_path / "a.zip", files | dict.fromkeys(litter, ""))) == FILES


def test_a_folder_that_wraps_a_run_opens_too(tmp_path):
    write_files(tmp_path / "outer" / "run", FILES | {".DS_Store": "", "plan.json:Zone.Identifier": ""})
    write_files(tmp_path / "outer", {"__MACOSX/._run": "", "cover letter.txt": "Dear buyer"})
    assert contents(tmp_path / "outer") == FILES


def test_links_in_a_folder_are_named_but_not_followed(tmp_path):
    write_files(tmp_path / "elsewhere", {"private": "text"})
    run = write_files(tmp_path / "run", {"plan.json": "{}"})
    (run / "folder").symlink_to(tmp_path / "elsewhere")
    assert contents(run) == {"plan.json": "{}", "folder": False}


def test_links_and_pipes_in_an_archive_are_left_out(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    path = tarred(
        tmp_path / "a.tar.gz",
        ("plan.json", "{}", {}),
        ("soft", "", {"type": tarfile.SYMTYPE, "linkname": str(tmp_path / "elsewhere")}),
        ("soft/file", "text", {}),
        ("hard", "", {"type": tarfile.LNKTYPE, "linkname": "plan.json"}),
        ("pipe", "", {"type": tarfile.FIFOTYPE}),
    )
    assert contents(path) == {"plan.json": "{}", "soft/file": "text"}
    assert not any((tmp_path / "elsewhere").iterdir())

    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    assert contents(zipped(tmp_path / "a.zip", {"plan.json": "{}", link: "plan.json"})) == {"plan.json": "{}"}


def test_an_absolute_path_stays_inside(tmp_path):
    assert list(contents(tarred(tmp_path / "a.tgz", (str(tmp_path / "out"), "text", {}))).values()) == [
        "text"
    ]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        (["run/../../out"], "points outside"),
        (["..\\out"], "points outside"),
        (["plan.json", "./plan.json"], "twice"),
        (["a", "a/b"], "twice"),
        (["a/" * 17 + "b"], "too long"),
        (["a" * 300], "too long"),
    ],
)
def test_names_that_no_run_has_are_refused(tmp_path, names, complaint):
    with pytest.raises(InputError, match=complaint):
        contents(tarred(tmp_path / "a.tgz", *[(name, "text", {}) for name in names]))


@pytest.mark.parametrize(
    ("limits", "complaint"),
    [
        ({"entries": 1}, "more than 1 entries"),
        ({"total_bytes": 1 << 20}, "more than 1 MiB"),
        ({"floor_bytes": 1 << 20, "expansion": 10}, "more than 1 MiB"),
        ({"header_bytes": 100}, "a header claims"),
    ],
)
def test_an_archive_past_a_limit_is_refused(tmp_path, limits, complaint):
    path = tarred(tmp_path / "a.tgz", ("plan.json", "{}", {}), ("n" * 200, "0" * (2 << 20), {}))
    assert len(contents(path)) == 2
    with pytest.raises(InputError, match=complaint):
        contents(path, **limits)


@pytest.mark.parametrize("suffix", [".zip", ".tar.gz", ".tar.zst"])
def test_an_archive_that_was_cut_short_says_so(tmp_path, suffix):
    run = write_files(tmp_path / "run", {f"file{n}": str(7**n) * 50 for n in range(300)})
    path = tmp_path / f"a{suffix}"
    archive.pack(run, path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="cut short"):
        contents(path)


@pytest.mark.parametrize("kept_bytes", [1024, 1100])
def test_a_tar_cut_between_two_files_is_not_taken_for_a_whole_one(tmp_path, kept_bytes):
    archive.pack(write_files(tmp_path / "run", {"a": "text", "b": "text"}), tmp_path / "a.tar")
    (tmp_path / "a.tar").write_bytes((tmp_path / "a.tar").read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match="cut short"):
        contents(tmp_path / "a.tar")


def test_a_zip_whose_compression_has_no_bound_on_memory_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_BZIP2) as file:
        file.writestr("plan.json", "{}")
    with pytest.raises(InputError, match="not Deflate"):
        contents(tmp_path / "a.zip")


def test_what_is_no_run_gets_a_plain_error(tmp_path):
    with pytest.raises(InputError, match="There is no run at"):
        contents(tmp_path / "absent")
    with pytest.raises(InputError, match="not a readable"):
        contents(write_files(tmp_path, {"notes.txt": "hello"}) / "notes.txt")
    with pytest.raises(InputError, match="names no archive format"):
        archive.pack(tmp_path, tmp_path / "a.rar")
