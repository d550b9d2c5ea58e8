import os
import stat
import threading

import pytest

from fluidjax.errors import FormatError
from fluidjax.formats.atomic import atomic_file, atomic_folder
from tests.formats.support import files_of, run_script

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, locks, links and pipes")


@posix
def test_a_save_stopped_at_any_step_leaves_the_old_or_the_new(tmp_path):
    results = run_script("interrupt", tmp_path)
    for stop in ("kill", "fill_disk"):
        seen = {
            case: {str(outcome) for outcome in results[f"{stop} {case}"]}
            for case in ("folder", "new folder", "file")
        }
        assert seen == {
            "folder": {"[100, 100]", "[200, 200]"},
            "new folder": {"None", "[200, 200]"},
            "file": {"[100]", "[200]"},
        }


def test_other_files_in_the_folder_stay(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    for name in ("notes", "sub/log", "sub/w"):
        (tmp_path / name).write_bytes(b"old")
    monkeypatch.chdir(tmp_path)
    with atomic_folder(".") as draft:
        (draft / "sub").mkdir()
        (draft / "sub/w").write_bytes(b"new")
    assert files_of(tmp_path) == {"notes": b"old", "sub/log": b"old", "sub/w": b"new"}
    assert sorted(os.listdir()) == ["notes", "sub"]


@pytest.mark.parametrize("target", [".", "new"])
def test_an_error_in_the_block_leaves_no_trace(tmp_path, target):
    with pytest.raises(KeyboardInterrupt), atomic_folder(tmp_path / target) as draft:
        (draft / "w").write_bytes(b"new")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_clash_is_found_before_anything_moves(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    (tmp_path / "b").mkdir()
    with (
        pytest.raises(FormatError, match="a folder has that name"),
        atomic_folder(tmp_path) as draft,
    ):
        (draft / "a").write_bytes(b"new")
        (draft / "b").write_bytes(b"new")
    assert files_of(tmp_path) == {"a": b"old"}


def test_two_writers_share_a_new_folder(tmp_path):
    with atomic_folder(tmp_path / "new") as first, atomic_folder(tmp_path / "new") as second:
        (first / "a").write_bytes(b"1")
        (second / "b").write_bytes(b"2")
    assert files_of(tmp_path) == {"new/a": b"1", "new/b": b"2"}


@posix
def test_a_file_keeps_its_links_and_its_mode(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "latest").symlink_to("real")
    with atomic_file(tmp_path / "latest") as file:
        file.write(b"new")
    assert files_of(tmp_path) == {"real": b"new", "latest": b"new"}
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o600


@posix
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    with atomic_file(pipe) as file:
        file.write(b"new")
    reader.join(10)
    assert received == [b"new"]
    assert pipe.is_fifo()
