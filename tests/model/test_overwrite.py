import os
import pickle
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import read_files, run_command

import tepal
from tepal.features.encoder import Encoder
from tepal.model import serialization
from tepal.model.overwrite import check_species_overlap
from tepal.training import train as train_module
from tepal.utils.directories import lock_directory

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX file semantics")


@pytest.fixture
def target(model_directory, tmp_path):
    return shutil.copytree(model_directory, tmp_path / "models/m")


@pytest.fixture(scope="module")
def batches(leaves, tmp_path_factory):
    """`a` and `b` have one new species each, and `both` has both."""
    root = tmp_path_factory.mktemp("batches")
    for name, shape in ("a", "star"), ("b", "round"):
        for batch in name, "both":
            shutil.copytree(leaves / f"test/{shape} leaf", root / batch / f"species {name}")
    return root


@pytest.fixture(scope="module")
def unrelated_model(batches, tiny_vit):
    return tepal.train(batches / "both", backbone=tiny_vit)


def test_concurrent_adds_wait_and_keep_both_batches(target, batches):
    command = [sys.executable, "-m", "tepal", "add", target, "-o", target]
    with lock_directory(target):
        processes = [
            subprocess.Popen([*command, batches / name], stderr=subprocess.PIPE, text=True)
            for name in "ab"
        ]
        messages = [process.stderr.readline() for process in processes]
    for process, message in zip(processes, messages, strict=True):
        process.communicate()
        assert process.returncode == 0 and message.startswith("Waiting for another run")
    assert {"species a", "species b"} < set(tepal.load(target).species)
    assert not list(target.parent.rglob(".*"))


def test_save_refuses_to_discard_update_made_since_load(target, batches, monkeypatch):
    loaded = tepal.load(target)
    first, second = tepal.add(target, batches / "a"), tepal.add(loaded, batches / "b")
    first.save(target)
    first.save(target)
    expected = read_files(target)
    monkeypatch.chdir(target.parent)
    for stale in loaded, second:
        with pytest.raises(tepal.TepalError, match="updated in the meantime"):
            stale.save("m")
    assert read_files(target) == expected
    tepal.add(first, batches / "b").save(target)
    with pytest.raises(tepal.TepalError, match="updated in the meantime"):
        first.save(target)
    second.save(target, force=True)
    assert tepal.load(target).species == second.species


@pytest.mark.parametrize("options", [[], ["--force"]])
def test_train_preserves_its_result_and_concurrent_add(
    target, batches, leaves, tiny_vit, model_directory, monkeypatch, options
):
    train_on_records = train_module.train_on_records

    def add_then_train(*arguments, **keywords):
        tepal.add(target, batches / "a").save(target)
        return train_on_records(*arguments, **keywords)

    monkeypatch.setattr(train_module, "train_on_records", add_then_train)
    with pytest.raises(tepal.TepalError, match=r"updated in the meantime.*m\.new-1 instead"):
        run_command("train", leaves, "-o", target, "--backbone", tiny_vit, *options)
    assert "species a" in tepal.load(target).species
    assert read_files(target.parent / "m.new-1") == read_files(model_directory)


def test_unrelated_model_is_refused_before_training(
    target, batches, tiny_vit, unrelated_model, model_directory, monkeypatch, tmp_path
):
    unrelated_model.save(tmp_path / "other")
    commands = [
        ("train", batches / "both", "-o", target, "--backbone", tiny_vit),
        ("add", tmp_path / "other", batches / "a", "-o", target),
    ]
    for command in commands:
        with monkeypatch.context() as patch, pytest.raises(tepal.TepalError, match="0 of its 6"):
            patch.setattr(Encoder, "encode_files", None)  # a TypeError if training starts
            run_command(*command)
        assert read_files(target) == read_files(model_directory)
        run_command(*command, "--force")
        assert tepal.load(target).species == unrelated_model.species
        tepal.load(model_directory).save(target, force=True)


def test_save_over_unrelated_model_needs_force(target, unrelated_model):
    with pytest.raises(tepal.TepalError, match="force=True"):
        unrelated_model.save(target)
    unrelated_model.save(target, force=True)
    assert tepal.load(target).species == unrelated_model.species


def test_check_related_requires_half_of_species_in_any_spelling(target):
    check_species_overlap(target, ["Star_Leaf", "round leaf", "lance leaf", *"uvwxyz"])
    with pytest.raises(tepal.TepalError, match="2 of its 6 species"):
        check_species_overlap(target, ["star leaf", "round leaf"])


def test_train_saves_elsewhere_if_unreadable_photos_make_model_unrelated(
    target, batches, tiny_vit, tmp_path
):
    source = shutil.copytree(batches / "both", tmp_path / "source")
    for species in tepal.load(target).species:
        (source / species).mkdir()
        (source / species / "0.jpg").write_bytes(b"broken")
    with pytest.raises(tepal.TepalError, match=r"unrelated model.*m\.new-1 instead"):
        run_command("train", source, "-o", target, "--backbone", tiny_vit)
    assert tepal.load(target.parent / "m.new-1").species == ("species a", "species b")


@posix_only
def test_loaded_model_can_be_saved_after_its_files_are_deleted(
    model, batches, tmp_path, empty_index
):
    model.save(tmp_path / "m", examples=True)
    expected, loaded = read_files(tmp_path / "m"), tepal.load(tmp_path / "m")
    shutil.rmtree(tmp_path / "m")
    loaded.save(tmp_path / "copy")
    assert read_files(tmp_path / "copy") == expected
    assert pickle.loads(pickle.dumps(loaded.parts.training_file)).handle is None


def test_load_restarts_when_save_replaces_manifest(target, batches, monkeypatch):
    updates, read_parts = [tepal.add(target, batches / "a")], serialization._read_parts

    def save_then_read(*arguments):
        if updates:
            updates.pop().save(target)
        return read_parts(*arguments)

    monkeypatch.setattr(serialization, "_read_parts", save_then_read)
    assert "species a" in tepal.load(target).species


@posix_only
def test_load_writes_nothing(target, leaves):
    os.utime(target, ns=(0, 0))
    os.utime(target.parent, ns=(0, 0))
    assert tepal.load(target).identify(leaves / "test/star leaf/0.jpg", why=True)[0].why
    assert target.stat().st_mtime_ns == target.parent.stat().st_mtime_ns == 0


@posix_only
def test_directory_is_flushed_around_manifest_rename(target, batches, monkeypatch):
    extended, events = tepal.add(target, batches / "a"), []
    fsync, rename, unlink = os.fsync, Path.replace, Path.unlink

    def record_fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            events.append("flush")
        fsync(descriptor)

    def record_rename(path, destination):
        events.append(path.name)
        return rename(path, destination)

    def record_unlink(path, **options):
        if not path.name.startswith("."):
            events.append("unlink")
        unlink(path, **options)

    monkeypatch.setattr(os, "fsync", record_fsync)
    monkeypatch.setattr(Path, "replace", record_rename)
    monkeypatch.setattr(Path, "unlink", record_unlink)
    extended.save(target)
    index = events.index("manifest.json")
    assert events[index - 1 : index + 3] == ["flush", "manifest.json", "flush", "unlink"]
    assert "unlink" not in events[:index]
