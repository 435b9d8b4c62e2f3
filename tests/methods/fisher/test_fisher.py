import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import SMALL_FISHER_CONFIG, read_files, write_table
from PIL import Image

import tepal
from tepal.features.pixel_cache import PixelCache
from tepal.methods.fisher import training
from tepal.methods.fisher.codebooks.fitting import CodebookFitter


def get_small_config(*excluded_keys):
    return {key: value for key, value in SMALL_FISHER_CONFIG.items() if key not in excluded_keys}


def train_small_model(source, **settings):
    return tepal.train(source, method="fisher", config=SMALL_FISHER_CONFIG | settings)


@pytest.fixture(scope="module")
def fisher_model(leaves):
    return train_small_model(leaves)


def test_loaded_model_identifies_like_original(fisher_model, leaves, tmp_path):
    fisher_model.save(tmp_path / "model")
    loaded_model = tepal.load(tmp_path / "model")
    results = loaded_model.identify(leaves / "test")
    assert results == fisher_model.identify(leaves / "test")
    assert results[:1] == loaded_model.identify(results[0].photos[0])
    assert tepal.evaluate(loaded_model, leaves).top1 > 0.9
    assert tepal.evaluate(tepal.load(tmp_path / "model", float32=True), leaves).top1 > 0.9
    assert np.linalg.norm(loaded_model.embed(leaves / "test"), axis=1) == pytest.approx(1, abs=1e-3)


def test_model_is_independent_of_photo_order_and_pixel_cache(
    fisher_model, leaves, tmp_path, monkeypatch
):
    paths = sorted(leaves.glob("train/*/*.jpg"), reverse=True)
    rows = [(path, path.parent.name) for path in paths]
    monkeypatch.setattr(training, "PIXEL_CACHE_BYTES", 0)
    fisher_model.save(tmp_path / "expected")
    table = write_table(tmp_path / "labels.csv", "path species", rows)
    train_small_model(table).save(tmp_path / "actual")
    assert read_files(tmp_path / "actual") == read_files(tmp_path / "expected")


def test_commands_import_no_unneeded_library_and_leave_cache_empty(
    run_cli, leaves, tmp_path, empty_cache
):
    def list_imports(*arguments):
        run = run_cli(*arguments, python=["-X", "importtime"])
        assert run.returncode == 0
        return {line.split("|")[-1].strip() for line in run.stderr.splitlines()}

    config_path, model_directory = tmp_path / "config.toml", tmp_path / "model"
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in SMALL_FISHER_CONFIG.items())
    config_path.write_text("".join(lines))
    train_imports = list_imports(
        "train", leaves, "-o", model_directory, "--method", "fisher", "--config", config_path
    )
    identify_imports = list_imports("identify", model_directory, leaves / "test")
    for imports in train_imports, identify_imports:
        assert "numba" in imports and not imports & {"torch", "huggingface_hub", "sklearn"}
    assert not list(empty_cache.iterdir())


def test_identify_does_not_import_pydantic(fisher_model, leaves, tmp_path):
    """This uses the Python API, because Typer imports pydantic for every command."""
    fisher_model.save(tmp_path)
    code = "import sys, tepal; tepal.load(sys.argv[1]).identify(sys.argv[2]); print(*sys.modules)"
    command = [sys.executable, "-c", code, tmp_path, leaves / "train/star leaf/0.jpg"]
    modules = subprocess.check_output(command, text=True).split()
    assert "numba" in modules and "pydantic" not in modules


def test_codebooks_exclude_validation_observations(leaves, tmp_path, monkeypatch):
    paths, codebook_paths = sorted(leaves.glob("train/*/*.jpg")), set()
    rows = [(path, path.parent.name, int(path.stem) // 2) for path in paths]
    original_fit, original_get = CodebookFitter.fit, PixelCache.get

    def get_and_record(cache, path, file_hash):
        codebook_paths.add(path)
        return original_get(cache, path, file_hash)

    def fit_and_record(fitter, part_names):
        with monkeypatch.context() as patch:
            patch.setattr(PixelCache, "get", get_and_record)
            return original_fit(fitter, part_names)

    monkeypatch.setattr(CodebookFitter, "fit", fit_and_record)
    table = write_table(tmp_path / "labels.csv", "path species observation", rows)
    assert 0 < train_small_model(table).estimate.photos == len(paths) - len(codebook_paths)
    train_observations = {row[1:] for row in rows if row[0] in codebook_paths}
    assert not train_observations & {row[1:] for row in rows if row[0] not in codebook_paths}


@pytest.mark.parametrize("preset", ["default", "run1"])
def test_train_accepts_one_blank_tiny_or_grey_photo_per_species(preset, leaves, tmp_path):
    photos = {
        "uniform": Image.new("RGB", (300, 200), "white"),
        "tiny": Image.fromarray(np.uint8([[[255, 0, 0], [0, 255, 0]]])),
        "grey": Image.open(leaves / "train/star leaf/0.jpg").convert("L"),
        "strip": Image.open(leaves / "train/round leaf/0.jpg").resize((900, 3)),
    }
    for name, photo in photos.items():
        (tmp_path / name).mkdir()
        photo.save(tmp_path / name / "0.png")
    config = get_small_config("descriptors")
    model = tepal.train(tmp_path, method="fisher", preset=preset, config=config)
    assert [result.answer.name for result in model.identify(photos.values())] == list(photos)


def test_indistinguishable_species_get_equal_probabilities(tmp_path):
    for size in 50, 60:
        (tmp_path / str(size)).mkdir()
        Image.new("L", (size, size)).save(tmp_path / f"{size}/0.png")
    [result] = train_small_model(tmp_path).identify(tmp_path / "50/0.png")
    probabilities = [candidate.probability for candidate in result.candidates]
    assert probabilities == pytest.approx([0.5, 0.5], abs=0.01)


def test_vector_includes_part_that_no_classifier_reads(leaves, tmp_path):
    paths = sorted(leaves.glob("train/*/[01].jpg"))
    rows = [(path, path.parent.name, "scan" * ("star" in path.parent.name)) for path in paths]
    table = write_table(tmp_path / "labels.csv", "path species organ", rows)
    config = get_small_config("latent_width") | {"routing": "organ"}
    config |= {"descriptors": ["colour:pca"], "sheet_descriptors": ["sift:pca"]}
    model = tepal.train(table, method="fisher", config=config)
    assert model.embed(paths[:3]).shape == (3, 2 * 2 * 4 * 12 * 5)


def test_train_accepts_descriptor_narrower_than_pca_width(leaves):
    config = get_small_config("latent_width", "pca_width")
    config["descriptors"] = ["self-similarity:pca"]
    model = tepal.train(leaves, method="fisher", config=config)
    assert model.embed(leaves / "train/star leaf/0.jpg").shape == (1, 2 * 4 * 40 * 5)


@pytest.mark.parametrize(
    "changes",
    [
        {"bands": 5},
        {"bands": "3"},
        {"size": 5000},
        {"softness": 0.5},
        {"sampling": {"patches": [16], "step": 0, "root": True, "least_contrast": 0.005}},
        {"parts": {"colour:pca": {"kind": "sift", "embedding": None}}},
    ],
)
def test_load_rejects_invalid_codebooks_entry(fisher_model, changes, tmp_path):
    fisher_model.save(tmp_path)
    manifest_path = tmp_path / "manifest.json"
    manifest = json.loads(manifest_path.read_text())
    manifest["codebooks"] |= changes
    manifest_path.write_text(json.dumps(manifest))
    with pytest.raises(tepal.TepalError, match="damaged"):
        tepal.load(tmp_path)


def test_train_checks_disk_space_before_reading_photos(leaves, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    monkeypatch.setattr(training, "inspect_file", lambda *_: pytest.fail("A photo was read."))
    with pytest.raises(tepal.TepalError, match="TEPAL_CACHE"):
        train_small_model(leaves)


def test_identify_answers_unknown_for_noise(fisher_model, leaves):
    noise = np.random.default_rng(0).integers(0, 256, (8, 6, 6, 3), np.uint8)
    assert fisher_model.parts.calibration.calibrator.use_relative_scores
    assert {result.answer.rank for result in fisher_model.identify(noise)} == {"unknown"}
    assert fisher_model.identify(noise, together=True)[0].answer.rank == "unknown"
    results = fisher_model.identify(leaves / "test")
    assert np.mean([result.answer.rank == "species" for result in results]) > 0.8


def test_calibrator_ignores_relative_scores_with_domains(leaves, tmp_path):
    paths = leaves.glob("train/*/*.jpg")
    rows = [(path, path.parent.name, ["leaf", "stem"][int(path.stem) % 2]) for path in paths]
    table = write_table(tmp_path / "labels.csv", "path species organ", rows)
    model = train_small_model(table, routing="organ")
    assert model.parts.domains.classifiers
    assert not model.parts.calibration.calibrator.use_relative_scores


@pytest.mark.slow
def test_compare_runs_table_2(leaves, tmp_path):
    settings = {"gaussians": 1, "refine_epochs": 1, "size": 48, "samples": 1000}
    config = get_small_config("descriptors") | settings
    comparison = tepal.compare(leaves, ["table2"], seeds=1, config=config, folder=tmp_path)
    assert len(comparison.variants) == 22
    pairs = {(pair.baseline, pair.variant) for pair in comparison.differences}
    assert len(pairs) == 16 and {("c-sift:pca", "c-sift:1"), ("fusion:pca", "fusion:2")} < pairs
    assert len({variant.top1[0] for variant in comparison.variants.values()}) > 2
    model = train_small_model(leaves, descriptors=["sift:1"], **settings)
    assert comparison.variants["sift:1"].top1 == [pytest.approx(tepal.evaluate(model, leaves).top1)]
