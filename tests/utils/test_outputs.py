import errno
import os
import stat
import sys

import pytest

from tepal import TepalError
from tepal.utils.outputs import check_output_path, write_atomically


def check_model_path(path, *, is_directory=True, is_replaceable=False):
    """Call `check_output_path`, and return the paths that it passed to `is_replaceable`."""
    inspected_paths = []

    def inspect_path(path):
        inspected_paths.append(path)
        return is_replaceable

    check_output_path(path, kind="model", is_directory=is_directory, is_replaceable=inspect_path)
    return inspected_paths


@pytest.mark.parametrize("is_directory", [False, True])
def test_check_output_path_accepts_missing_path_and_creates_nothing(tmp_path, is_directory):
    assert check_model_path(tmp_path / "a/b/output", is_directory=is_directory) == []
    assert os.listdir(tmp_path) == []


def test_check_output_path_accepts_empty_file_and_directory_of_ignored_files(tmp_path):
    for name in ".DS_Store", ".tepal-lock":
        (tmp_path / name).write_text("ignored")
    assert check_model_path(tmp_path) == []
    (tmp_path / "empty").touch()
    assert check_model_path(tmp_path / "empty", is_directory=False) == []


@pytest.mark.parametrize("is_directory", [False, True])
def test_check_output_path_refuses_content_unless_replaceable(tmp_path, is_directory):
    (tmp_path / "notes.txt").write_text("field notes")
    path = tmp_path if is_directory else tmp_path / "notes.txt"
    with pytest.raises(TepalError, match="is not a Tepal model"):
        check_model_path(path, is_directory=is_directory)
    assert check_model_path(path, is_directory=is_directory, is_replaceable=True) == [path]


def test_check_output_path_refuses_wrong_file_type(tmp_path):
    (file := tmp_path / "file").touch()
    with pytest.raises(TepalError, match="is not a directory"):
        check_model_path(file, is_replaceable=True)
    with pytest.raises(TepalError, match="is not a file"):
        check_model_path(tmp_path, is_directory=False, is_replaceable=True)
    with pytest.raises(TepalError, match="file is not a writable directory"):
        check_model_path(file / "a/output")


def test_check_output_path_refuses_read_only_ancestor(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root ignores permissions
    with pytest.raises(TepalError, match=f"{tmp_path.name} is not a writable directory"):
        check_model_path(tmp_path / "a/output")


@pytest.mark.parametrize("flush", [False, True])
def test_write_atomically_replaces_file_and_flushes_on_request(tmp_path, monkeypatch, flush):
    (path := tmp_path / "output").write_bytes(b"old content")
    flushed_sizes = []
    monkeypatch.setattr(os, "fsync", lambda fd: flushed_sizes.append(os.fstat(fd).st_size))
    write_atomically(path, b"new", flush=flush)
    assert path.read_bytes() == b"new" and os.listdir(tmp_path) == ["output"]
    assert flushed_sizes == ([3] if flush else [])


def test_write_atomically_keeps_old_file_on_error(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "output").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space left"):
        write_atomically(path, b"new")
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["output"]


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX permissions")
def test_write_atomically_restricts_only_private_file(tmp_path):
    (path := tmp_path / "output").touch()
    default_mode = path.stat().st_mode
    write_atomically(path, b"secret", private=True)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    write_atomically(path, b"public")
    assert path.stat().st_mode == default_mode
