import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import SMALL_FISHER_CONFIG, read_files, write_table
from PIL import Image
from safetensors.numpy import load

import tepal
from tepal.backbones.encoder import BackboneEncoder
from tepal.training.training_file import read_training_set
from tepal.utils.stored_files import StoredFile


@pytest.fixture
def sources(leaves, tmp_path):
    """The training leaves as (old, new). The new source has one species and 2 of each other."""
    for path in leaves.glob("train/*/*"):
        is_new = path.parent.name == "round leaf" or path.name in ("0.jpg", "5.jpg")
        directory = tmp_path / ("new" if is_new else "old") / path.parent.name
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, directory)
    return tmp_path / "old", tmp_path / "new"


def test_add_equals_retraining_and_needs_no_old_photos(
    run_cli, sources, tiny_vit, model_directory, tmp_path, empty_cache
):
    old_source, new_source = sources
    tepal.train(old_source, backbone=tiny_vit).save(directory := tmp_path / "model")
    shutil.copy(old_source / "star leaf/1.jpg", new_source / "star leaf")
    (new_source / "star leaf").rename(new_source / "Star_Leaf")
    shutil.rmtree(old_source)
    shutil.rmtree(empty_cache)
    process = run_cli("add", directory, new_source, "-o", directory)
    assert "Left out 1 photo that the model already has" in process.stderr
    assert read_files(directory) == read_files(model_directory)


def test_add_encodes_only_new_photos_and_inherits_no_examples(
    sources, tiny_vit, empty_cache, monkeypatch
):
    old_source, new_source = sources
    base_model = tepal.train(old_source, backbone=tiny_vit, examples=False)
    batch_sizes, compute_vectors = [], BackboneEncoder.compute_vectors

    def record_batch_size(encoder, pixels):
        batch_sizes.append(len(pixels))
        return compute_vectors(encoder, pixels)

    monkeypatch.setattr(BackboneEncoder, "compute_vectors", record_batch_size)
    extended = tepal.add(base_model, new_source)
    assert sum(batch_sizes) == len(list(new_source.glob("*/*"))) == 18
    assert (len(base_model.species), len(extended.species)) == (5, 6)
    assert not extended.parts.stored_pictures and extended.parts.picture_policy == "none"


def test_add_replaces_label_of_known_photo(model, leaves, tmp_path, caplog):
    shutil.copytree(leaves / "train/star leaf", tmp_path / "maple leaf")
    extended = tepal.add(model, tmp_path)
    assert set(model.species) ^ set(extended.species) == {"star leaf", "maple leaf"}
    assert "8 photos had another label" in caplog.text


def test_add_groups_resized_copy_with_its_original(model, leaves, tmp_path):
    for path in leaves.glob("train/*/[0-3].jpg"):
        (directory := tmp_path / path.parent.name).mkdir(exist_ok=True)
        Image.open(path).reduce(2).save(directory / path.name, quality=85)
    parts = tepal.add(model, tmp_path).parts
    groups = read_training_set(parts.training_file, parts.taxonomy).groups
    assert (len(groups), len(set(groups))) == (72, 48)


def test_add_restores_missing_fingerprints_of_known_photos(model, leaves):
    tensors = load(model.parts.training_file.read())
    expected = {name: tensors.pop(name) for name in ("image_hashes", "perceptual_hashes")}
    parts = replace(model.parts, training_file=StoredFile.from_tensors(tensors, stem="photos"))
    extended = tepal.add(tepal.Model(parts, model.encoder), leaves)
    new_tensors = load(extended.parts.training_file.read())
    for name, hashes in expected.items():
        assert hashes.any() and (new_tensors[name] == hashes).all()


def test_add_restores_missing_pictures_of_known_photos(leaves, tiny_vit):
    base_model = tepal.train(leaves, backbone=tiny_vit, examples=False)
    assert len(tepal.add(base_model, leaves, examples=True).parts.stored_pictures) == 48


def test_add_prefers_exemplars_that_have_pictures(sources, tiny_vit, monkeypatch):
    monkeypatch.setattr("tepal.calibration.exemplars.MAX_EXEMPLARS", 1)
    old_source, new_source = sources
    extended = tepal.add(tepal.train(old_source, backbone=tiny_vit, subclasses="off"), new_source)
    assert len(extended.pictures) == len(extended.parts.calibration.exemplars.species) < 48


def test_add_rejects_fisher_and_format_1_models(leaves):
    with pytest.raises(tepal.TepalError, match="Only a frozen model"):
        tepal.add(tepal.train(leaves, method="fisher", config=SMALL_FISHER_CONFIG), leaves)
    with pytest.raises(tepal.TepalError, match="earlier Tepal"):
        tepal.add(Path(__file__).parents[1] / "model/stored/format-1", leaves)


def test_add_logs_new_species_and_probable_typo(model, leaves, tmp_path, caplog):
    caplog.set_level("INFO", "tepal")
    shutil.copytree(leaves / "test/star leaf", tmp_path / "star laef")
    tepal.add(model, tmp_path)
    assert "New to the model: star laef." in caplog.text
    assert "'star laef' and 'star leaf' look alike" in caplog.text


def test_model_with_epithet_labels_matches_names_by_genus(leaves, tiny_vit, tmp_path):
    def write_labels(split, *names):
        """Label the first species directories of `split` with the binomials `names`."""
        directories = sorted((leaves / split).iterdir())
        rows = [
            (path, *name.split())
            for directory, name in zip(directories, names, strict=False)
            for path in directory.iterdir()
        ]
        return write_table(tmp_path / "table.csv", "path genus species", rows)

    model = tepal.train(write_labels("train", "Salix alba", "Quercus oak"), backbone=tiny_vit)
    assert model.species == ("alba", "oak")
    table = write_labels("test", "Salix alba", "Quercus oak", "Populus alba")
    assert list(tepal.evaluate(model, table).missing_species) == ["Populus alba"]
    extended = tepal.add(model, table)
    assert extended.species == ("Populus alba", "alba", "oak")
    table = write_labels("test", "Salix alba", "Cerris oak")
    assert not tepal.evaluate(model, table).missing_species
    table = write_labels("test", "Salix Alba", "Quercus oak", "Populus Alba")
    assert tepal.add(extended, table).species == extended.species
    # This table has too few Latin names for its species column to be detected as epithets.
    table = write_labels("test", "Quercus oak", "Populus alba")
    assert list(tepal.evaluate(model, table).missing_species) == ["Populus alba"]
    assert tepal.add(extended, table).species == extended.species
