import csv
import io
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from forked_scripts import run_forked
from helpers import read_files, write_table

import tepal


@pytest.mark.slow
def test_train_runs_concurrently_on_empty_cache(
    leaves, tiny_vit, model_directory, tmp_path, empty_cache
):
    def run_train(name):
        script = Path(tepal.__file__).with_name("__main__.py")
        command = script, "train", leaves, "-o", tmp_path / name, "--backbone", tiny_vit
        return run_forked(command, cwd=tmp_path, environments=[{}])[0]

    with ThreadPoolExecutor(2) as pool:
        processes = list(pool.map(run_train, ["a b", "c"]))
    assert [process.returncode for process in processes] == [0, 0]
    assert read_files(tmp_path / "a b") == read_files(tmp_path / "c") == read_files(model_directory)
    assert re.search(r"48/48 photos, [\d. ]+ photos/s, 00:00 left", processes[0].stderr)
    assert re.search(r"Estimated accuracy: \d+\.\d%", processes[0].stdout)
    assert f"Next: tepal identify '{tmp_path}/a b'" in processes[0].stdout


def test_identify_output_formats_match_python_api(run_cli, model, model_directory, leaves):
    expected = model.identify(leaves / "test", top=2)
    command = "identify", model_directory, leaves / "test", "--top", 2
    assert [json.loads(line) for line in run_cli(*command, "--json").stdout.splitlines()] == [
        {
            "photos": list(result.photos),
            "answer": {"name": result.answer.name, "rank": result.answer.rank},
            "candidates": [
                {"species": candidate.species, "probability": candidate.probability}
                for candidate in result.candidates
            ],
            "unknown_score": result.unknown_score,
        }
        | (
            {"confidence": result.confidence}
            if result.answer.rank == "species"
            else {"unknown_reason": result.unknown_reason}
        )
        for result in expected
    ]
    assert sum(result.answer.rank == "species" for result in expected) > 0.9 * len(expected)
    rows = csv.DictReader(io.StringIO(run_cli(*command, "--csv").stdout))
    lines = [line for line in run_cli(*command).stdout.splitlines() if str(leaves) in line]
    for result, row, line in zip(expected, rows, lines, strict=True):
        assert (row["photo"], row["answer"]) == (result.photos[0], result.answer.name)
        second_probability = result.candidates[1].probability
        assert float(row["probability_2"]) == pytest.approx(second_probability, abs=1e-6)
        assert line.startswith(result.answer.name) and line.endswith(result.photos[0])


def test_identify_reports_and_counts_skipped_files(run_cli, model_directory, leaves, tmp_path):
    shutil.copy(leaves / "test/star leaf/0.jpg", tmp_path / "лист.JPEG")
    (tmp_path / "empty.png").touch()
    process = run_cli("identify", model_directory, tmp_path, tmp_path / "missing.jpg", "--json")
    assert (process.returncode, json.loads(process.stdout)["photos"]) == (
        0,
        [f"{tmp_path}/лист.JPEG"],
    )
    assert all(
        part in process.stderr for part in ("empty.png", "missing.jpg", "1 photo and skipped 2")
    )


def test_identify_escapes_formulas_and_control_characters(run_cli, leaves, tiny_vit, tmp_path):
    labels = {"star leaf": '=cmd("a,b")', "round leaf": "[b]\x1b[2J%s"}
    rows = [(path, labels[name]) for name in labels for path in leaves.glob(f"train/{name}/*")]
    table = write_table(tmp_path / "t.csv", "path species", rows)
    tepal.train(table, backbone=tiny_vit).save(tmp_path / "m")
    command = "identify", tmp_path / "m", rows[0][0]
    [row] = csv.DictReader(io.StringIO(run_cli(*command, "--csv").stdout))
    assert row["answer"] == '\'=cmd("a,b")'
    assert r"[b]\x1b[2J%s" in run_cli(*command).stdout


def test_evaluate_matches_python_api(run_cli, model, model_directory, leaves):
    expected = tepal.evaluate(model, leaves)
    actual = json.loads(run_cli("evaluate", model_directory, leaves, "--json").stdout)
    for name in "photos top1 top5 macro_top1 macro_top5 imageclef_score ece".split():
        assert actual[name] == getattr(expected, name)
    assert re.search(
        rf"Top-1 +{expected.top1:.2%}", run_cli("evaluate", model_directory, leaves).stdout
    )


@pytest.mark.parametrize(
    ("command", "exit_code", "message"),
    [
        ("train missing -o m", 1, "missing does not exist"),
        ("train LEAVES -o LEAVES", 1, "not a Tepal model"),
        ("identify LEAVES LEAVES", 1, "not a Tepal model"),
        ("identify MODEL missing.jpg", 1, "No such photo or folder: missing.jpg"),
        ("identify MODEL .", 1, "No readable photo"),
        ("evaluate MODEL .", 1, "holds no photos"),
        ("identify MODEL . --json --csv", 2, "only one of"),
        ("identify MODEL . --top 0", 2, "--top"),
        ("check LEAVES --column path", 2, "FIELD=NAME, not 'path'"),
        ("train LEAVES", 2, "--output"),
    ],
)
def test_invalid_command_exits_with_code_and_message(
    run_cli, model_directory, leaves, tmp_path, command, exit_code, message
):
    paths = {"MODEL": model_directory, "LEAVES": leaves}
    arguments = [paths.get(argument, argument) for argument in command.split()]
    process = run_cli(*arguments, cwd=tmp_path)
    assert (process.returncode, process.stdout) == (exit_code, "")
    assert message in process.stderr
    assert exit_code == 2 or len(process.stderr.splitlines()) == 1


def test_identify_is_silent_on_broken_pipe(model_directory, leaves):
    command = [sys.executable, "-m", "tepal", "identify", model_directory, leaves]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_commands_import_only_required_libraries(
    run_cli, model_directory, leaves, tiny_vit, tmp_path
):
    for command in (
        ["--help"],
        ["identify", model_directory, leaves / "test"],
        ["train", leaves, "-o", tmp_path / "m", "--backbone", tiny_vit],
    ):
        process = run_cli(*command, python=["-X", "importtime"])
        imported = set(re.findall(r"\| +(\w+)$", process.stderr, re.MULTILINE))
        assert process.returncode == 0 and "typer" in imported
        assert not imported & {"torch", "timm", "onnx", "huggingface_hub"}
        assert not imported & {"stamina", "pyrate_limiter"}
        assert ("numpy" in imported) == (command != ["--help"])


def test_train_prepares_default_backbone_without_torch(
    data_directory, run_cli, leaves, tmp_path, empty_cache
):
    process = run_cli(
        "train",
        leaves / "test",
        "-o",
        tmp_path / "m",
        "--quality",
        "fast",
        python=["-X", "importtime"],
    )
    assert process.returncode == 0
    assert "| onnx\n" in re.sub(r"\| +", "| ", process.stderr) and " torch\n" not in process.stderr


@pytest.mark.slow
def test_demo_runs_on_synthetic_photos_and_source_without_splits(data_directory, leaves, tmp_path):
    demo = [sys.executable, Path(__file__).parents[2] / "examples/demo.py", tmp_path]
    for source, expected_text in (
        ("", "draws its own leaves"),
        (leaves / "train", "holds out a fifth"),
    ):
        process = subprocess.run([*demo, source], capture_output=True, text=True, check=True)
        assert (
            expected_text in process.stdout
            and "Top-1" in process.stdout
            and "probability" in process.stdout
        )


def test_identify_imports_neither_scipy_nor_training_set(run_cli, model_directory, leaves):
    photo = leaves / "test/star leaf/0.jpg"
    process = run_cli("identify", model_directory, photo, python=["-X", "importtime"])
    modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0 and "tepal.model.predictor" in modules
    assert not modules & {"scipy", "tepal.features.training_set"}
