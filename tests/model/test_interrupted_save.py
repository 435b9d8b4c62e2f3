"""Kill a writer before each of its file operations, and check the files that remain."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import read_files

import tepal

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses fork and SIGKILL")

# For each step number on standard input, a forked child runs the statement and is killed at that
# step. The parent prints the child's exit code. One interpreter start serves all steps.
KILL_SCRIPT = """
import os, signal, sys
import filelock, tepal, tepal.backbones.encoder, tepal.methods.frozen.method
from pathlib import Path
from tepal.model.serialization import read_model
from tepal.utils.directories import write_files
root, statement = sys.argv[1:]
tepal.Model
def kill_at_step(event, arguments):
    if event in ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir"):
        if root in str(arguments[0]) and next(steps, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
for line in sys.stdin:
    if not (child := os.fork()):
        steps = iter(range(int(line)))
        sys.addaudithook(kill_at_step)
        exec(statement)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def kill_at_each_step(root, statement):
    """Yield after each killed run of `statement`, until a run completes."""
    command = [sys.executable, "-c", KILL_SCRIPT, root, statement]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        for step in range(200):
            print(step, file=process.stdin, flush=True)
            exit_code = int(process.stdout.readline())
            if exit_code == 0:
                return
            assert exit_code == -9
            yield step
    pytest.fail("The statement did not complete in 200 steps.")


def build_save_statement(source, target, examples):
    return (
        f"tepal.Model(read_model(Path({str(source)!r})), None)"
        f".save({str(target)!r}, examples={examples})"
    )


@pytest.fixture(scope="module")
def model_directories(model, tmp_path_factory):
    """The directories of one model, saved with all pictures and with none."""
    root = tmp_path_factory.mktemp("variants")
    model.save(root / "all", examples=True)
    model.save(root / "none", examples=False)
    assert any(name.startswith("pictures-") for name in os.listdir(root / "all"))
    return root / "all", root / "none"


@pytest.mark.parametrize("examples", [False, True])
def test_killed_update_leaves_complete_model_and_next_save_removes_leftovers(
    model_directories, tmp_path, examples
):
    source = model_directories[0]
    new, old = model_directories if examples else model_directories[::-1]
    target, versions = shutil.copytree(old, tmp_path / "model"), set()
    for _ in kill_at_each_step(tmp_path, build_save_statement(source, target, examples)):
        files = {path.name: path.read_bytes() for path in target.iterdir() if path.is_file()}
        [version] = [path for path in (old, new) if read_files(path).items() <= files.items()]
        versions.add(version)
        renamed = target.rename(tmp_path / "renamed")
        tepal.load(source).save(renamed, examples=False)
        assert read_files(renamed) == read_files(model_directories[1])
        assert os.listdir(tmp_path) == ["renamed"]
        shutil.rmtree(renamed)
        shutil.copytree(old, target)
    assert versions == {old, new}
    assert read_files(target) == read_files(new) and os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize("create_target", [False, True])
def test_killed_first_save_is_cleared_by_next_save(model_directories, tmp_path, create_target):
    (source, expected), target, leftovers = model_directories, tmp_path / "model", set()
    for _ in kill_at_each_step(tmp_path, build_save_statement(source, target, True)):
        assert not target.exists() or read_files(target) == read_files(source)
        leftovers |= {path.name for path in tmp_path.glob(".tepal-*/*")}
        if create_target:
            target.mkdir(exist_ok=True)
        tepal.load(source).save(target, examples=False)
        assert read_files(target) == read_files(expected) and os.listdir(tmp_path) == ["model"]
        shutil.rmtree(target)
    # Each file is first written under a temporary name, which also starts with ".tepal-".
    staged_names = {name for name in leftovers if not name.startswith(".tepal-")}
    assert staged_names == set(os.listdir(source))


def test_killed_file_write_is_cleared_by_next_export(model, tmp_path):
    statement = f"write_files(Path({str(tmp_path)!r}), {{'a.onnx': b'content'}})"
    for _ in kill_at_each_step(tmp_path, statement):
        assert read_files(tmp_path).get("a.onnx", b"content") == b"content"
        if list(tmp_path.glob(".tepal-[0-9]*")):
            break
    else:
        pytest.fail("No kill left a temporary file.")
    tepal.export(model, tmp_path / "b.onnx")
    assert os.listdir(tmp_path) == ["b.onnx"]
