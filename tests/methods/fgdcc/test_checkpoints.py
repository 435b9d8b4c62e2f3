import csv
import errno
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from forked_scripts import run_forked
from helpers import read_files
from safetensors.numpy import load_file

import tepal
from tepal.methods.fgdcc import loop, training
from tepal.methods.fgdcc.checkpoint import check_run_directory
from tepal.methods.fgdcc.config import FgdccConfig
from tepal.methods.fgdcc.curves import EVENTS_NAME, write_curves
from tepal.methods.fgdcc.trainer import Trainer

STORED = Path(__file__).parent / "stored"
PAPER = {"preset": "paper", "epochs": 3, "batch": 16}
DEFAULT = {"blocks": 2, "epochs": 3, "k_by": "silhouette", "reduction": "pca", "cluster_every": 1}
# The command line with a checkpoint after every step. It exits without cleanup at KILL_STEP.
SCRIPT = """
import os
from tepal.cli.app import main
from tepal.methods.fgdcc import loop, trainer
loop.CPU_CHECK_INTERVAL, loop.MIN_CHECKPOINT_SECONDS, loop.MAX_CHECKPOINT_OVERHEAD = 1, 0, 1e9
run_step = trainer.Trainer.run_step
def run_step_or_exit(self, step, micro_batches):
    if str(step) == os.environ.get("KILL_STEP"):
        self.group.gather_objects(None)
        os._exit(9)
    run_step(self, step, micro_batches)
trainer.Trainer.run_step = run_step_or_exit
main()
"""


@pytest.fixture
def train_model(leaves, tiny_vit, tmp_path, monkeypatch):
    """Return a function that trains with a checkpoint after every step, in `tmp_path / name`."""
    monkeypatch.setattr(loop, "CPU_CHECK_INTERVAL", 1)
    monkeypatch.setattr(loop, "MIN_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "MAX_CHECKPOINT_OVERHEAD", 1e9)
    run_step = Trainer.run_step

    def train(config, name="run", source=leaves, before_step=lambda trainer, step: None, **options):
        def run_step_with_hook(trainer, step, micro_batches):
            before_step(trainer, step)
            run_step(trainer, step, micro_batches)

        options |= {"backbone": tiny_vit, "config": config, "run_folder": name and tmp_path / name}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Trainer, "run_step", run_step_with_hook)
            return tepal.train(source, method="fgdcc", **options)

    return train


@pytest.fixture
def create_command(leaves, tiny_vit, tmp_path):
    """Return a function that writes the script and `config`, and returns the script's command."""

    def create(config, output, *options):
        (tmp_path / "script.py").write_text(SCRIPT)
        lines = (f"{key} = {value!r}" for key, value in config.items())
        (tmp_path / "config.toml").write_text("\n".join(lines))
        arguments = ["train", leaves, "-o", output, "--method", "fgdcc", "--backbone", tiny_vit]
        return ["script.py", *arguments, "--config", "config.toml", *options]

    return create


def run_two_processes(command, directory, *, use_torchrun=False, **environment):
    """Return the results of both ranks, or that of torchrun."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    environment |= {"GLOO_SOCKET_IFNAME": "lo"}
    if use_torchrun:
        launcher = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1".split()
        command = [sys.executable, *launcher, f"--master-port={port}", *command]
        options = {"env": os.environ | environment, "capture_output": True, "text": True}
        return [subprocess.run(command, cwd=directory, **options)]
    environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    environments = [environment | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    return run_forked(command, cwd=directory, environments=environments)


def interrupt_training(train_model, config, *arguments, at_step, **options):
    def interrupt(trainer, step):
        if step == at_step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_model(config, *arguments, before_step=interrupt, **options)


def read_tensors(directory):
    [path] = directory.glob("checkpoint-*")
    return load_file(path)


def read_manifest(directory):
    return json.loads((directory / "checkpoint.json").read_text())


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("config", [PAPER, DEFAULT])
def test_interrupted_run_ends_with_same_weights(train_model, tmp_path, config):
    train_model(config, "reference")
    for step in 1, 3, 4, 6:  # inside epochs and between them
        interrupt_training(train_model, config, at_step=step)
        assert read_manifest(tmp_path / "run")["step"] == step
    train_model(config)
    assert read_files(tmp_path / "run") == read_files(tmp_path / "reference")
    train_model(config, before_step=lambda *_: pytest.fail("a finished run trained again"))


@pytest.mark.slow
def test_killed_command_resumes_to_same_model(create_command, tmp_path):
    def run_script(output, **environment):
        command = create_command(PAPER, output)
        return run_forked(command, cwd=tmp_path, environments=[environment])[0]

    assert run_script("reference").returncode == 0
    assert run_script("model", KILL_STEP="6").returncode == 9
    assert "Resuming from step 6 of 12" in run_script("model").stderr
    assert read_files(tmp_path / "model") == read_files(tmp_path / "reference")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
@pytest.mark.parametrize(
    ("config", "use_torchrun"), [(PAPER | {"micro_batch": 3, "batch": 15}, False), (DEFAULT, True)]
)
def test_two_killed_and_resumed_processes_match_one(
    create_command, train_model, tmp_path, config, use_torchrun
):
    command = create_command(config, "two", "--float32")
    assert all(result.returncode for result in run_two_processes(command, tmp_path, KILL_STEP="5"))
    results = run_two_processes(command, tmp_path, use_torchrun=use_torchrun)
    stdout = "".join(result.stdout for result in results)
    stderr = "".join(result.stderr for result in results)
    assert {result.returncode for result in results} == {0}, stderr
    assert stderr.count("Resuming from step 5") == stdout.count("Saved two") == 1
    train_model(config, "one.run", float32=True)
    expected, actual = read_tensors(tmp_path / "one.run"), read_tensors(tmp_path / "two.run")
    for name in expected:
        # The keys' bias has no effect, so Adam follows its rounding errors. PCA's axes may flip.
        depends_on_axes = config is DEFAULT and name.endswith(("axes", "centroids"))
        if "qkv.bias" not in name and not depends_on_axes:
            assert np.allclose(expected[name], actual[name], rtol=1e-3, atol=1e-3), name
    expected, actual = (
        np.genfromtxt(tmp_path / name / "curves.csv", delimiter=",", skip_header=1)
        for name in ("one.run", "two.run")
    )
    assert np.allclose(expected, actual, rtol=1e-3, equal_nan=True)


def test_resumed_run_keeps_sampler_when_frozen_losses_differ(
    train_model, ambiguous_table, tmp_path, monkeypatch
):
    """They differ on another processor, and training photos must not become validation photos."""
    create_sampler = training.create_sampler

    def create_other_sampler(training_set, config, seed, frozen_fit):
        return create_sampler(training_set, config, seed + 1, None)

    train_model(DEFAULT, "reference", ambiguous_table)
    interrupt_training(train_model, DEFAULT, source=ambiguous_table, at_step=2)
    monkeypatch.setattr(training, "create_sampler", create_other_sampler)
    train_model(DEFAULT, source=ambiguous_table)
    assert read_files(tmp_path / "run") == read_files(tmp_path / "reference")


def test_unfinished_run_rejects_changed_settings_or_photos(train_model, leaves, tmp_path):
    source = shutil.copytree(leaves / "train", tmp_path / "photos")
    interrupt_training(train_model, PAPER, source=source, at_step=2)
    expected_files = read_files(tmp_path / "run")
    with pytest.raises(
        tepal.TepalError, match="seed changed from 0 to 1, epochs changed from 3 to 4"
    ):
        train_model(PAPER | {"epochs": 4}, source=source, seed=1)
    (source / "star leaf/0.jpg").rename(source / "round leaf/moved.jpg")
    with pytest.raises(tepal.TepalError, match="the photos or labels changed"):
        train_model(PAPER, source=source)
    assert read_files(tmp_path / "run") == expected_files
    train_model(PAPER | {"micro_batch": 4})  # the same photos in another directory
    train_model(PAPER | {"epochs": 1})  # this replaces the finished run
    assert read_manifest(tmp_path / "run")["step"] == 4


@pytest.mark.parametrize("name", ["run", None])
def test_unfinished_run_keeps_its_values_for_auto_settings(train_model, empty_cache, name):
    """A run that `auto` began with other values has the identity of one with those values."""
    config, steps = {"keep_better": False}, []
    initial_values = {"blocks": 1, "train_size": 42, "epochs": 2}
    interrupt_training(train_model, config | initial_values, name, at_step=2)
    model = train_model(config, name, before_step=lambda _, step: steps.append(step))
    assert steps[0] == 2 and model.parts.settings.items() >= initial_values.items()
    assert model.encoder.state.spec.size == 42
    model = train_model(config | {"epochs": 2}, name)  # a finished run is replaced
    assert (model.parts.settings["blocks"], model.encoder.state.spec.size) == (4, 56)


@pytest.mark.parametrize(("name", "keeps_conflict"), [("run", True), (None, True), ("run", False)])
def test_run_with_photo_under_two_species_resumes_as_it_began(
    train_model, leaves, tmp_path, empty_cache, name, keeps_conflict
):
    source = shutil.copytree(leaves / "train", tmp_path / "photos")
    shutil.copy(source / "star leaf/0.jpg", source / "round leaf/copy.jpg")
    config, steps = {"epochs": 1, "blocks": 1, "keep_better": False}, []
    with pytest.MonkeyPatch.context() as patch:
        if keeps_conflict:  # as in earlier releases
            patch.setattr(training, "resolve_label_conflicts", lambda photos: photos)
        interrupt_training(train_model, config, name, source, at_step=1)
    model = train_model(config, name, source, before_step=lambda _, step: steps.append(step))
    assert steps[0] == 1
    assert sum(model.parts.photo_counts.values()) == (49 if keeps_conflict else 47)


def test_damaged_weights_stop_only_unfinished_run(train_model, tmp_path):
    train_model(PAPER)
    next(tmp_path.glob("run/checkpoint-*")).unlink()
    interrupt_training(train_model, PAPER, at_step=2)
    next(tmp_path.glob("run/checkpoint-*")).write_bytes(b"truncated")
    with pytest.raises(tepal.TepalError, match=r"damaged.*Delete the directory"):
        train_model(PAPER)


def test_invalid_manifest_error_names_cause(train_model, tmp_path):
    interrupt_training(train_model, PAPER, at_step=1)
    manifest = read_manifest(tmp_path / "run")
    for invalid_manifest, message in (
        (manifest | {"step": "1"}, r"damaged.*\$\.step"),
        (manifest | {"step": -1}, r"damaged.*\$\.step"),
        (manifest | {"curves": [1]}, r"damaged.*\$\.curves"),
        (manifest | {"identity": []}, r"damaged.*\$\.identity"),
        ([], "damaged.*Expected `object`"),
        ({"format_version": 3}, "made by a newer Tepal"),
    ):
        (tmp_path / "run/checkpoint.json").write_text(json.dumps(invalid_manifest))
        with pytest.raises(tepal.TepalError, match=message):
            train_model(PAPER)


def test_photo_modified_during_training_stops_run(train_model, leaves, tmp_path):
    source = shutil.copytree(leaves / "train", tmp_path / "photos")

    def replace_photo(trainer, step):
        shutil.copy(leaves / "test/star leaf/0.jpg", source / "star leaf/0.jpg")

    with pytest.raises(tepal.TepalError, match=r"star leaf.0\.jpg: it has changed"):
        train_model(PAPER | {"photo_memory_gb": 0}, source=source, before_step=replace_photo)


def test_non_finite_loss_keeps_last_checkpoint(train_model, tmp_path):
    def inject_nan(trainer, step):
        if step == 5:
            trainer.model.classifiers.species.bias.data[0] = np.nan

    with pytest.raises(tepal.TepalError, match=r"finite by step 6.*checkpoint, of step 5,"):
        train_model(PAPER, before_step=inject_nan)
    assert all(np.isfinite(tensor).all() for tensor in read_tensors(tmp_path / "run").values())


def test_full_disk_keeps_last_checkpoint(train_model, tmp_path):
    with pytest.MonkeyPatch.context() as patch:

        def fill_disk(trainer, step):
            if step == 5:
                patch.setattr(os, "fsync", raise_disk_full)

        with pytest.raises(tepal.TepalError, match=r"No space left.*checkpoint, of step 5,"):
            train_model(PAPER, before_step=fill_disk)
    assert read_manifest(tmp_path / "run")["step"] == 5
    train_model(PAPER)
    train_model(PAPER, "reference")
    assert read_files(tmp_path / "run") == read_files(tmp_path / "reference")


def test_write_curves_keeps_previous_files_on_full_disk(tmp_path, monkeypatch):
    write_curves(tmp_path, [{"epoch": 1}])
    expected_files = read_files(tmp_path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    for curves in [{"epoch": 2}], [{"epoch": 1}]:  # the write of each file fails in turn
        with pytest.raises(tepal.TepalError, match=r"Cannot write the curves.*No space left"):
            write_curves(tmp_path, curves)
        assert read_files(tmp_path) == expected_files


def test_write_curves_extends_event_file_for_open_readers(tmp_path):
    curves, path = [{"epoch": 1, "top1": 0.5}, {"epoch": 2, "top1": 0.75}], tmp_path / EVENTS_NAME
    write_curves(tmp_path, curves)
    expected = path.read_bytes()
    write_curves(tmp_path, curves[:1])  # a restart from an earlier checkpoint
    with path.open("rb") as reader:
        first_epoch = reader.read()
        write_curves(tmp_path, curves)
        assert first_epoch != expected and first_epoch + reader.read() == expected
    path.write_bytes(expected[:-3])  # an interrupted append
    write_curves(tmp_path, curves)
    assert path.read_bytes() == expected


def test_run_directory_is_accepted_after_interruption_between_curve_files(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: monkeypatch.setattr(os, "fsync", raise_disk_full))
    with pytest.raises(tepal.TepalError, match="Cannot write the curves"):
        write_curves(tmp_path, [])
    assert len(read_files(tmp_path)) == 1
    check_run_directory(tmp_path)


@pytest.mark.parametrize(
    ("run_name", "config_name", "curves_name"),
    [
        ("format-1", "config.toml", "curves.csv"),
        ("format-1-default", "default.toml", "default-1-curves.csv"),
        ("format-2", "default.toml", "default-2-curves.csv"),
    ],
)
def test_stored_checkpoint_resumes(tmp_path, caplog, run_name, config_name, curves_name):
    """The stored files are never regenerated. Each run was stopped inside its second epoch."""
    directory = shutil.copytree(STORED / run_name, tmp_path / "run")
    caplog.set_level("INFO", "tepal")
    options = {"config": STORED / config_name, "backbone": STORED / "backbone", "float32": True}
    tepal.train(STORED / "photos", method="fgdcc", run_folder=directory, **options)
    assert "Resuming from step 4 of 9" in caplog.text
    tables = [
        list(csv.DictReader(path.read_text().splitlines()))
        for path in (directory / "curves.csv", STORED / curves_name)
    ]
    for name in "species_loss", "subclass_loss", "reconstruction_loss", "kmeans_loss":
        actual, expected = ([float(row[name] or 0) for row in table] for table in tables)
        assert actual == pytest.approx(expected, rel=0.01)


def test_format_1_run_is_found_in_cache_and_rejects_emphasis(empty_cache, caplog):
    caplog.set_level("INFO", "tepal")
    directory = shutil.copytree(STORED / "format-1-default", empty_cache / "runs/f4b64cb48eaf8e76")
    photos, config = STORED / "photos", {"blocks": 1, "epochs": 3, "batch": 6}
    options = {"method": "fgdcc", "backbone": STORED / "backbone", "float32": True}
    with pytest.raises(tepal.TepalError, match=r"emphasis changed from 0\.0 to 0\.5"):
        tepal.train(photos, config=config | {"emphasis": 0.5}, run_folder=directory, **options)
    tepal.train(photos, config=config, **options)
    assert "Resuming from step 4 of 9" in caplog.text

    shutil.rmtree(directory)
    tepal.train(photos, config=config, **options)
    assert list(directory.parent.iterdir()) == [directory]  # a new run gets the same name


@pytest.mark.parametrize("name", ["run", None], ids=["run_folder", "cache"])
def test_run_resumes_after_removing_ineffective_setting(train_model, empty_cache, caplog, name):
    """Earlier releases accepted such a setting, and stored it in the run's identity."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FgdccConfig, "find_ineffective_keys", lambda _: {})
        interrupt_training(train_model, DEFAULT | {"noise": 0.5}, name, at_step=2)
    caplog.set_level("INFO", "tepal")
    train_model(DEFAULT, name)
    assert "Resuming from step 2" in caplog.text


def test_cached_runs_with_other_settings_or_damage_are_ignored(train_model, empty_cache, caplog):
    interrupt_training(train_model, PAPER | {"noise": 0.5}, None, at_step=2)
    [directory] = (empty_cache / "runs").iterdir()
    expected_files = read_files(directory)
    (empty_cache / "runs/damaged").mkdir()
    (empty_cache / "runs/damaged/checkpoint.json").write_text("{")
    caplog.set_level("INFO", "tepal")
    train_model(PAPER, None)
    assert "Resuming" not in caplog.text and read_files(directory) == expected_files
