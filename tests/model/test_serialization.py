import errno
import json
import os
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
from helpers import read_files, save_vit
from safetensors.numpy import load

import tepal
from tepal.model.manifest import FORMAT_VERSION, Manifest

STORED = Path(__file__).parent / "stored"
STORED_MODELS = sorted(path.parent.name for path in STORED.glob("*/manifest.json"))


@pytest.fixture(scope="module")
def other_model_directory(leaves, tmp_path_factory):
    """A model of the same species as `model`, on another backbone."""
    root = tmp_path_factory.mktemp("other")
    tepal.train(leaves, backbone=save_vit(root / "weights", seed=5)).save(root / "model")
    return root / "model"


@pytest.fixture
def model_copy(model_directory, tmp_path):
    return shutil.copytree(model_directory, tmp_path / "model")


def read_json(path):
    return json.loads(path.read_text())


def get_probabilities(result):
    return {candidate.species: candidate.probability for candidate in result.candidates}


def assert_saves_whole(model, stored_directory, output_directory):
    """Save `model`, and assert that every stored manifest value, tensor and file is in the copy."""
    model.save(output_directory)
    old_files, new_files = read_files(stored_directory), read_files(output_directory)
    old, new = (json.loads(files.pop("manifest.json")) for files in (old_files, new_files))
    assert old.pop("format_version") <= new["format_version"] == FORMAT_VERSION
    for key in "head", "photos":  # migration adds tensors to these files, which renames them
        if old.get(key):
            assert_contains(load(new_files[new[key]]), load(old_files.pop(old.pop(key))), key)
    assert old_files.items() <= new_files.items()
    assert_contains(new, old, "manifest")
    reloaded = tepal.load(output_directory, float32=True)
    expected = tepal.load(stored_directory, float32=True).identify(STORED / "leaf.png")
    assert reloaded.identify(STORED / "leaf.png") == expected


def assert_contains(actual, expected, location):
    """Assert that `actual` equals `expected`, except that its dictionaries may have more keys."""
    if isinstance(expected, dict):
        for key, expected_entry in expected.items():
            assert key in actual, f"{location}.{key}"
            assert_contains(actual[key], expected_entry, f"{location}.{key}")
    elif isinstance(expected, list):
        assert isinstance(actual, list) and len(actual) == len(expected), location
        for index, expected_entry in enumerate(expected):
            assert_contains(actual[index], expected_entry, f"{location}[{index}]")
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, err_msg=location, strict=True)
    else:
        assert actual == expected, location


def test_copied_model_works_without_cache(model, model_copy, leaves, empty_cache):
    assert tepal.load(model_copy).identify(leaves / "test") == model.identify(leaves / "test")


def test_saved_model_contains_no_path(model_directory, tmp_path_factory):
    for content in read_files(model_directory).values():
        assert str(tmp_path_factory.getbasetemp()).encode() not in content
        assert b".jpg" not in content


@pytest.mark.parametrize(("float32", "tolerance"), [(False, 0.15), (True, 0.01)])
def test_format_1_opens_whole(float32, tolerance, tmp_path):
    model = tepal.load(STORED / "format-1", float32=float32)
    [result] = model.identify(STORED / "leaf.png", top=6)
    expected = read_json(STORED / "leaf.json")
    assert get_probabilities(result) == pytest.approx(expected, abs=tolerance)
    assert_saves_whole(model, STORED / "format-1", tmp_path / "resaved")


@pytest.mark.parametrize("name", ["format-2-fisher", "format-2-domains"])
def test_format_2_opens_whole(name, tmp_path):
    model = tepal.load(STORED / name, float32=True)
    for organ, expected in read_json(STORED / f"{name}.json").items():
        [result] = model.identify(STORED / "leaf.png", top=6, organ=organ)
        assert get_probabilities(result) == pytest.approx(expected, abs=0.01)
    assert_saves_whole(model, STORED / name, tmp_path / "resaved")


def test_format_3_opens_whole(leaves, tmp_path, empty_index):
    model = tepal.load(STORED / "format-3", float32=True)
    [result] = model.identify(STORED / "leaf.png", top=7, coverage=0.8, why=True, at=(-40, 3))
    expected = read_json(STORED / "format-3.json")
    assert result.to_json()["answer"] == expected["answer"]
    assert result.unknown_score == pytest.approx(expected["unknown_score"], abs=0.05)
    for key in "candidates", "short_list":
        assert list(result.to_json()[key]) == [
            pytest.approx(candidate, abs=0.01) for candidate in expected[key]
        ]
    nearest = expected["why"][0]["nearest"]
    assert list(map(vars, result.why[0].nearest)) == [
        pytest.approx(neighbour | {"file": ""}, abs=0.01) for neighbour in nearest
    ]
    assert_saves_whole(model, STORED / "format-3", tmp_path / "resaved")
    assert len(tepal.add(model, leaves / "test").species) == 13


def test_format_4_opens_whole(tmp_path):
    model = tepal.load(STORED / "format-4", float32=True)
    [result] = model.identify(STORED / "leaf.png", top=6)
    expected = read_json(STORED / "format-4.json")
    assert get_probabilities(result) == pytest.approx(expected["candidates"], abs=0.01)
    assert result.unknown_score == pytest.approx(expected["unknown_score"], abs=0.05)
    assert_saves_whole(model, STORED / "format-4", tmp_path / "resaved")


@pytest.mark.parametrize("name", ["format-5", "format-6", "format-7"])
def test_formats_5_to_7_open_whole(name, leaves, tmp_path):
    model = tepal.load(STORED / name, float32=True)
    [result] = model.identify(STORED / "leaf.png", top=6, reject=False)
    expected = read_json(STORED / f"{name}.json")
    assert get_probabilities(result) == pytest.approx(expected["candidates"], abs=0.01)
    assert result.confidence == pytest.approx(expected["confidence"], abs=0.01)
    assert result.unknown_score == pytest.approx(expected["unknown_score"], abs=0.05)
    assert model.answer_rates["species"].share == pytest.approx(expected["species_share"], abs=1e-4)
    assert_saves_whole(model, STORED / name, tmp_path / "resaved")
    calibrator = tepal.add(model, leaves / "test").parts.calibration.calibrator
    assert calibrator.precision == 0.85 and calibrator.background


def test_format_7_has_names_and_runs_in_int8():
    model = tepal.load(STORED / "format-7")
    [result] = model.identify(STORED / "leaf.png", top=6, reject=False)
    expected = read_json(STORED / "format-7.json")["candidates"]
    assert get_probabilities(result) == pytest.approx(expected, abs=0.1)
    assert model.common_names == {"lobed leaf": "Lobed"}
    assert model.synonyms == {"lobed leaf": ("Folium lobatum", "Folium sinuatum")}


@pytest.mark.parametrize("name", STORED_MODELS)
def test_resaved_manifest_satisfies_schema_without_migration(name, tmp_path):
    tepal.load(STORED / name, float32=True).save(tmp_path / "model")
    manifest = msgspec.json.decode((tmp_path / "model/manifest.json").read_bytes(), type=Manifest)
    assert manifest.format_version == FORMAT_VERSION


def test_stored_models_cover_every_format():
    manifests = (read_json(STORED / name / "manifest.json") for name in STORED_MODELS)
    versions = {manifest["format_version"] for manifest in manifests}
    assert versions == set(range(1, FORMAT_VERSION + 1))


def test_save_replaces_model_and_keeps_other_files(model_copy, other_model_directory):
    (model_copy / "notes.txt").write_bytes(b"mine")
    tepal.load(other_model_directory).save(model_copy)
    tepal.load(model_copy).save(model_copy)
    assert read_files(model_copy) == read_files(other_model_directory) | {"notes.txt": b"mine"}
    assert os.listdir(model_copy.parent) == ["model"]


@pytest.mark.parametrize("name", ["thesis.txt", "manifest.json"])
def test_save_refuses_target_that_is_not_a_model(model, tmp_path, name):
    (tmp_path / name).write_bytes(b"{}")
    expected_messages = {
        tmp_path: "not a Tepal model",
        tmp_path / name: "not a directory",
        tmp_path / name / "below": "not a writable directory",
    }
    for target, message in expected_messages.items():
        with pytest.raises(tepal.TepalError, match=message):
            model.save(target)
    assert read_files(tmp_path) == {name: b"{}"}


def test_save_accepts_empty_directory_and_damaged_model(
    model, model_directory, model_copy, tmp_path
):
    (model_copy / "manifest.json").write_bytes(b"{")
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty/.DS_Store").touch()
    for target in model_copy, tmp_path / "empty":
        model.save(target)
        assert read_files(model_directory).items() <= read_files(target).items()


def test_save_on_full_disk_keeps_old_model(
    model_directory, other_model_directory, model_copy, monkeypatch
):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(tepal.TepalError, match="No space left"):
        tepal.load(other_model_directory).save(model_copy)
    assert read_files(model_copy) == read_files(model_directory)
    assert os.listdir(model_copy.parent) == ["model"]


@pytest.mark.parametrize("pattern", ["head-*", "encoder-*", "manifest.json"])
def test_load_names_damaged_file(model_copy, pattern):
    [file] = model_copy.glob(pattern)
    content = file.read_bytes()
    file.write_bytes(content[:-20] + bytes(byte ^ 0xFF for byte in content[-20:]))
    with pytest.raises(tepal.TepalError, match=file.name):
        tepal.load(model_copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "newer Tepal"),
        ({"head": "../head.safetensors"}, "damaged"),
        ({"species": []}, "damaged"),
        ({"picture_policy": "some"}, "picture_policy"),
        ({"calibration": {"temperature": 0}}, "damaged"),
    ],
)
def test_load_rejects_invalid_manifest_value(model_copy, change, message):
    manifest_path = model_copy / "manifest.json"
    manifest_path.write_text(json.dumps(read_json(manifest_path) | change))
    with pytest.raises(tepal.TepalError, match=message):
        tepal.load(model_copy)


def set_invalid_type(container, key):
    container[key] = ["text"]


def assert_load_names_key(directory, key_path, change):
    """Call `change(container, key)` at the dotted `key_path`, and expect an error with that key."""
    container = manifest = read_json(directory / "manifest.json")
    *parent_keys, key = key_path.split(".")
    for parent_key in parent_keys:
        container = container[int(parent_key) if parent_key.isdigit() else parent_key]
    change(container, key)
    (directory / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(tepal.TepalError, match=rf"manifest\.json is damaged \(.*\b{key}\b"):
        tepal.load(directory)


# Every format has these keys, or has them wherever it has their parent.
REQUIRED_KEYS = """format_version head calibration calibration.temperature estimate estimate.top1
settings settings.method libraries species species.0.name species.1.photos backbone trust.examples
trust.rejection trust.fusion.correlation trust.calibrator.precision""".split()
# `migrate_manifest` supplies these keys if they are missing.
MIGRATED_KEYS = """domains trust trust.calibrator pictures picture_policy photos
background curves species.0.genus""".split()


@pytest.mark.parametrize("key_path", REQUIRED_KEYS)
def test_load_names_missing_manifest_key(model_copy, key_path):
    assert_load_names_key(model_copy, key_path, dict.pop)


@pytest.mark.parametrize("key_path", REQUIRED_KEYS + MIGRATED_KEYS)
def test_load_names_mistyped_manifest_key(model_copy, key_path):
    assert_load_names_key(model_copy, key_path, set_invalid_type)


@pytest.mark.parametrize("key_path", ["codebooks", "trust.rejection.likeness"])
@pytest.mark.parametrize("change", [dict.pop, set_invalid_type])
def test_load_names_invalid_key_of_format_4_fisher_model(key_path, change, tmp_path):
    directory = shutil.copytree(STORED / "format-4", tmp_path / "model")
    assert_load_names_key(directory, key_path, change)
