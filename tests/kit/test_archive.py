import errno
import fcntl
import os
import subprocess
import tracemalloc

import pytest

from orchestrator.errors import InputError
from orchestrator.kit import archive
from orchestrator.terminal import Progress
from tests import support


def written(path, members, script="exit 0"):
    with archive.writing(path, script, Progress()) as writer:
        for name, chunks in members.items():
            writer.add(name, chunks)
    return archive.KitFile.at(path)


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("length", [0, 60, 61, 62, 959, 960, 961])  # the header's own length gains a digit
def test_the_file_is_both_a_script_and_a_tar_archive(tmp_path, shell, length):
    kit = written(
        tmp_path / "kit", {"é/" + "long" * 40: [b"a", b"b"]}, f"echo started; exit 0\n#{'x' * length}"
    )
    assert subprocess.check_output([support.program(shell), kit.path]) == b"started\n"
    assert subprocess.check_output(["tar", "-xOf", kit.path]) == f"ab{kit.sha256}\n".encode()


def test_writing_checking_and_unpacking_hold_only_a_few_chunks(tmp_path):
    tracemalloc.start()
    try:
        kit = written(tmp_path / "kit", {"weights/large": (bytes(archive.CHUNK_BYTES) for _ in range(48))})
        kit.check(Progress())
        kit.extract("weights", tmp_path, Progress())
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (tmp_path / "large").stat().st_size == 48 * archive.CHUNK_BYTES
    assert peak_bytes < 6 * archive.CHUNK_BYTES


def test_a_kit_that_was_not_finished_leaves_no_file(tmp_path):
    def failing():
        yield b"a start"
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        written(tmp_path / "kit", {"images": failing()})
    assert list(tmp_path.iterdir()) == []


def test_a_second_writer_is_refused_and_the_first_goes_on(tmp_path):
    def chunks():
        yield b"a"
        with pytest.raises(InputError, match="Another orch is writing"):
            written(tmp_path / "kit", {})
        yield b"b"

    kit = written(tmp_path / "kit", {"file": chunks()})
    assert subprocess.check_output(["tar", "-xOf", kit.path, "file"]) == b"ab"
    assert list(tmp_path.iterdir()) == [kit.path]
    assert os.access(kit.path, os.X_OK)


def test_a_killed_writers_file_is_written_over(tmp_path):
    (tmp_path / ".kit.partial").write_bytes(b"x" * 100_000)
    kit = written(tmp_path / "kit", {"file": [b"a"]})
    kit.check(Progress())
    assert list(tmp_path.iterdir()) == [kit.path]


def test_a_name_that_leaves_its_folder_is_refused(tmp_path):
    kit = written(tmp_path / "kit", {"files/../outside": [b""]})
    with pytest.raises(InputError, match="which no kit may"):
        kit.extract("files", tmp_path / "files", Progress())
    assert not (tmp_path / "outside").exists()


def test_a_kit_is_written_on_a_file_system_with_no_locks(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    kit = written(tmp_path / "kit", {"file": [b"a"]})
    assert subprocess.check_output(["tar", "-xOf", kit.path, "file"]) == b"a"


def test_a_kit_that_another_orch_finished_meanwhile_is_not_written_over(tmp_path):
    first = written(tmp_path / "kit", {"file": [b"a"]})

    with pytest.raises(InputError, match="exists"):
        written(tmp_path / "kit", {"file": [b"b"]})

    assert archive.KitFile.at(first.path).sha256 == first.sha256
    assert list(tmp_path.iterdir()) == [first.path]
