"""Output paths with more missing directories than Python's recursion limit."""

import shutil
import sys

import pytest

import tepal
from tepal.datasets.download.directory import DownloadDirectory
from tepal.utils.directories import write_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems have shorter paths")


@pytest.fixture
def deep_directory(tmp_path):
    yield tmp_path.joinpath(*"a" * 1100)
    shutil.rmtree(tmp_path / "a", ignore_errors=True)


def test_save_creates_deep_directory(model, deep_directory):
    model.save(deep_directory)
    assert tepal.load(deep_directory).species == model.species


def test_write_files_creates_deep_directory(deep_directory):
    write_files(deep_directory, {"name": b"content"})
    assert (deep_directory / "name").read_bytes() == b"content"


def test_fetch_creates_deep_directory(deep_directory):
    DownloadDirectory(deep_directory, "links.csv").write_file("name", b"content")
    assert (deep_directory / "name").read_bytes() == b"content"
