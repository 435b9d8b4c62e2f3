"""Observations and photo identity through `train`, `add`, `evaluate` and `check`."""

import shutil
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL_FISHER_CONFIG, read_files, write_table
from PIL import Image, ImageEnhance
from PIL.ExifTags import GPS, IFD, Base
from safetensors.numpy import load

import tepal
from tepal.backbones.encoder import BackboneEncoder
from tepal.images.histograms import compute_histograms
from tepal.images.perceptual import hash_thumbnails, match_perceptual_hashes
from tepal.model.migrations import migrate_training_file
from tepal.training.training_file import read_training_set
from tepal.utils.stored_files import StoredFile

STORED = Path(__file__).parents[1] / "model/stored"
OBSERVATION_COUNT = 24


def create_scene(*seed):
    """Return an image of blocks in a random palette, which is independent of the species."""
    rng = np.random.default_rng(seed)
    palette = rng.integers(30, 200, (4, 3), dtype=np.uint8)
    return Image.fromarray(palette[rng.integers(4, size=(12, 12))]).resize((120, 120), 0)


def write_photos(
    directory, frames, *, observations=range(OBSERVATION_COUNT), similar=True, with_timestamps=False
):
    """Write `frames` of each observation: crops of one scene if `similar`, else of several."""
    paths = []
    for observation in observations:
        (species_directory := directory / f"label {observation % 3}").mkdir(
            parents=True, exist_ok=True
        )
        for frame in frames:
            scene = create_scene(observation, 0 if similar else frame)
            image = scene.crop((4 * frame, 0, 4 * frame + 104, 104))
            exif = Image.Exif()
            if with_timestamps:
                exif[IFD.Exif] = {
                    Base.DateTimeOriginal: f"2026:06:01 09:{2 * observation:02}:0{frame}"
                }
            paths.append(species_directory / f"{observation}-{frame}.jpg")
            exposed = ImageEnhance.Brightness(image).enhance(1 + 0.05 * frame)
            exposed.save(paths[-1], quality=95, exif=exif)
    return paths


def write_observation_table(path, photos, name_format="Tree {}"):
    rows = [
        (photo, photo.parent.name, name_format.format(photo.stem.split("-")[0])) for photo in photos
    ]
    return write_table(path, "path species observation", rows)


def geotag_file(source, target):
    """Insert an EXIF segment without re-encoding, as a geotagging tool does."""
    exif = Image.Exif()
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (45.0, 0.0, 0.0)}
    payload, content = exif.tobytes(), source.read_bytes()
    segment = b"\xff\xe1" + struct.pack(">H", len(payload) + 2) + payload
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content[:2] + segment + content[2:])


def count_groups(model):
    return len(set(read_training_set(model.parts.training_file, model.parts.taxonomy).groups))


def select_format_3_tensors(model):
    """Return the tensors of the training file of `model` that format 3 already had."""
    tensors = load(model.parts.training_file.read())
    return {name: tensors[name] for name in ("vectors", "hashes", "numbers", "organs")}


def replace_training_file(model, file):
    return tepal.Model(replace(model.parts, training_file=file), model.encoder)


@pytest.fixture
def train(tiny_vit, empty_cache, monkeypatch):
    """`tepal.train` with vectors that, like a pretrained network's, tolerate a shifted frame."""

    def compute_vectors(_, pixels):
        return np.array([compute_histograms(photo) for photo in pixels], np.float32)

    monkeypatch.setattr(BackboneEncoder, "compute_vectors", compute_vectors)
    return lambda source, **options: tepal.train(source, backbone=tiny_vit, **options)


@pytest.mark.parametrize("with_timestamps", [False, True])
@pytest.mark.parametrize("method", ["frozen", "fisher"])
def test_bursts_do_not_inflate_the_estimate(method, with_timestamps, train, tmp_path, caplog):
    caplog.set_level("INFO", "tepal")
    write_photos(photos := tmp_path / "photos", range(4), with_timestamps=with_timestamps)
    if method == "frozen":
        model = train(photos)
    else:
        model = tepal.train(photos, method="fisher", config=SMALL_FISHER_CONFIG)
    assert f"Inferred {OBSERVATION_COUNT} observations among 96 photos" in caplog.text
    assert model.estimate.top1 < 0.7


def test_exif_groups_dissimilar_photos_and_survives_add(train, tmp_path):
    write_photos(tmp_path / "old", range(3), similar=False, with_timestamps=True)
    model = train(tmp_path / "old")
    assert count_groups(model) == OBSERVATION_COUNT
    for observation in 24, 25:
        write_photos(tmp_path / str(observation), [0], observations=[observation])
        model = tepal.add(model, tmp_path / str(observation))
    assert count_groups(model) == OBSERVATION_COUNT + 2


def test_add_and_evaluate_do_not_split_long_exif_sequence(train, tmp_path):
    write_photos(tmp_path / "old", [0])
    paths = write_photos(
        tmp_path / "new", range(10), observations=[24], similar=False, with_timestamps=True
    )
    model = train(tmp_path / "old")
    assert count_groups(tepal.add(model, tmp_path / "new")) == count_groups(model) + 1

    shutil.copy(paths[0], tmp_path / "old" / paths[0].parent.name)
    with pytest.raises(tepal.TepalError, match="trained on all its photos or their plants"):
        tepal.evaluate(train(tmp_path / "old"), tmp_path / "new")


def test_add_joins_new_frames_to_their_observations(train, tmp_path):
    for frame in range(3):
        write_photos(tmp_path / str(frame), [frame])
    model = tepal.add(tepal.add(train(tmp_path / "0"), tmp_path / "1"), tmp_path / "2")
    assert (sum(model.parts.photo_counts.values()), count_groups(model)) == (72, OBSERVATION_COUNT)


def test_observation_names_survive_repeated_add_and_are_not_stored(train, tmp_path):
    tables = [
        write_observation_table(
            tmp_path / f"{frame}.csv", write_photos(tmp_path, [frame], similar=False), name_format
        )
        for frame, name_format in enumerate(["Tree {}", "tree  {}", "TREE {}", "Tree {}"])
    ]
    train(tables[0]).save(directory := tmp_path / "model")
    train(tables[0]).save(tmp_path / "again")
    assert read_files(directory) == read_files(tmp_path / "again")
    for table in tables[1:3]:
        tepal.add(directory, table).save(directory)
    assert count_groups(tepal.load(directory)) == OBSERVATION_COUNT
    assert not any(b"tree 1" in content.lower() for content in read_files(directory).values())
    with pytest.raises(tepal.TepalError, match="trained on all its photos or their plants"):
        tepal.evaluate(directory, tables[3])


def test_observation_hashes_do_not_depend_on_photos(train, tmp_path):
    hashes = []
    for frame in range(2):
        table = write_observation_table(tmp_path / "table.csv", write_photos(tmp_path, [frame]))
        hashes.append({row.tobytes() for row in train(table).parts.provenance.observation_hashes})
    assert len(hashes[0]) == OBSERVATION_COUNT and hashes[0] == hashes[1]


def test_evaluate_scores_restarted_numbers_with_a_warning(train, tmp_path, caplog):
    old, new = (write_photos(tmp_path, [frame], similar=False) for frame in range(2))
    model = train(write_observation_table(tmp_path / "old.csv", old, "{}"))
    result = tepal.evaluate(model, write_observation_table(tmp_path / "new.csv", new, "{}"))
    assert (result.photos, result.left_out_as_trained) == (OBSERVATION_COUNT, 0)
    assert "assumed to restart" in caplog.text
    # A training photo in the same table shows that its number has not restarted.
    result = tepal.evaluate(
        model, write_observation_table(tmp_path / "both.csv", old[:5] + new, "{}")
    )
    assert (result.photos, result.left_out_as_trained) == (OBSERVATION_COUNT - 5, 10)


def test_evaluate_and_check_detect_other_frames_of_training_observations(train, tmp_path):
    photos = tmp_path / "photos"
    write_photos(photos / "train", range(2))
    write_photos(
        photos / "test", [2, 3], observations=range(OBSERVATION_COUNT - 4, OBSERVATION_COUNT + 6)
    )
    model = train(photos)
    with_splits, test_only = tepal.evaluate(model, photos), tepal.evaluate(model, photos / "test")
    assert (with_splits.photos, with_splits.trained_in_test) == (20, 8)
    assert (test_only.photos, test_only.left_out_as_trained) == (12, 8)
    leaks = tepal.check(photos, quick=True).leaks
    assert [(leak.reason, len(leak.photos)) for leak in leaks] == [("inferred observation", 4)] * 4


def test_evaluate_intervals_count_a_burst_once(train, tmp_path):
    write_photos(tmp_path / "train", [0])
    paths = write_photos(tmp_path / "new", range(4), observations=range(30, 45))
    model = train(tmp_path / "train")
    grouped_result = tepal.evaluate(model, write_observation_table(tmp_path / "named.csv", paths))
    rows = [(path, path.parent.name, path.stem) for path in paths]
    ungrouped_result = tepal.evaluate(
        model, write_table(tmp_path / "separate.csv", "path species observation", rows)
    )
    interval = tepal.evaluate(model, tmp_path / "new").intervals["top1"]
    assert interval == pytest.approx(grouped_result.intervals["top1"])
    assert np.ptp(interval) > 1.3 * np.ptp(ungrouped_result.intervals["top1"])


def test_geotagged_photo_is_identical_to_its_original(model, leaves, tiny_vit, tmp_path):
    for path in leaves.glob("train/*/*"):
        geotag_file(path, tmp_path / "test" / path.parent.name / path.name)
    shutil.copytree(leaves / "train", tmp_path / "train")
    with pytest.raises(tepal.TepalError, match="trained on all"):
        tepal.evaluate(model, tmp_path)
    extended = tepal.add(model, tmp_path / "test")
    assert extended.parts.provenance.file_hashes == model.parts.provenance.file_hashes
    assert extended.pictures == model.pictures
    duplicates = tepal.check(tmp_path, quick=True).duplicates
    assert [duplicate.exact for duplicate in duplicates] == [True] * 48
    rows = [(path, path.parent.name) for path in tmp_path.glob("*/*/*")]
    combined_model = tepal.train(
        write_table(tmp_path / "table.csv", "path species", rows), backbone=tiny_vit
    )
    assert combined_model.parts.photo_counts == model.parts.photo_counts


def test_evaluate_recognises_resized_copies(model, leaves, tmp_path):
    shutil.copytree(leaves / "test", tmp_path, dirs_exist_ok=True)
    for path in leaves.glob("train/*/0.jpg"):
        Image.open(path).reduce(2).save(tmp_path / path.parent.name / "small.jpg", quality=85)
    result = tepal.evaluate(model, tmp_path)
    assert (result.photos, result.left_out_as_trained) == (18, 6)


def test_new_model_stores_no_colour_grids(model):
    tensors = load(model.parts.training_file.read())
    assert not {"blurs", "coarse_hashes"} & tensors.keys()


def test_migration_replaces_colour_grids_with_hashes_that_match_copies(leaves):
    model = tepal.load(STORED / "format-3", float32=True)
    tensors = load(model.parts.training_file.read())
    grids = np.random.default_rng(0).integers(256, size=(len(tensors["hashes"]), 8, 8, 3))
    tensors["blurs"] = grids.astype(np.uint8)
    old_file = StoredFile.from_tensors(tensors, stem="photos")
    migrated = load(migrate_training_file(old_file).read())
    assert "blurs" not in migrated
    thumbnails = [grid.repeat(2, 0).repeat(2, 1).tobytes() for grid in tensors["blurs"]]
    matches = match_perceptual_hashes(
        hash_thumbnails(thumbnails, coarse=True), migrated["coarse_hashes"]
    )
    assert matches.tolist() == list(range(len(grids)))

    old_model = replace_training_file(model, old_file)
    new_tensors = load(tepal.add(old_model, leaves / "test").parts.training_file.read())
    assert "blurs" not in new_tensors
    assert new_tensors["coarse_hashes"].any(axis=1).sum() == len(grids)


def test_add_recognises_geotagged_photos_without_stored_image_hashes(model, leaves, tmp_path):
    old_file = StoredFile.from_tensors(select_format_3_tensors(model), stem="photos")
    for path in leaves.glob("train/*/0.jpg"):
        geotag_file(path, tmp_path / path.parent.name / path.name)
    assert (
        tepal.add(replace_training_file(model, old_file), tmp_path).parts.photo_counts
        == model.parts.photo_counts
    )


def test_save_removes_colour_grids_of_old_model(model, tmp_path):
    tensors = select_format_3_tensors(model) | {"blurs": np.ones((48, 8, 8, 3), np.uint8)}
    old_file = StoredFile.from_tensors(tensors, stem="photos")
    replace_training_file(model, old_file).save(tmp_path / "model")
    assert "blurs" not in load(tepal.load(tmp_path / "model").parts.training_file.read())
