import csv
import shutil

import pytest
from helpers import read_files, run_command, write_table
from source_files import write_files

import tepal
from tepal.calibration.background import MIN_BACKGROUND_PHOTOS
from tepal.datasets.records import PhotoRecord
from tepal.training.assembly import build_taxonomy
from tepal.training.background import read_background_records


def save_and_read(model, directory):
    model.save(directory)
    return read_files(directory)


def test_train_learns_drawn_leaves(model, leaves):
    assert tepal.evaluate(model, leaves).top1 > 0.8


def test_train_is_deterministic_with_cold_and_warm_cache(
    model_directory, leaves, tiny_vit, tmp_path, empty_cache
):
    for cache_state in "cold", "warm":
        model = tepal.train(leaves, backbone=tiny_vit)
        assert save_and_read(model, tmp_path / cache_state) == read_files(model_directory)


def test_train_ignores_row_order_duplicates_unreadable_files_and_test_split(
    model_directory, leaves, tiny_vit, tmp_path, caplog
):
    paths = sorted(leaves.glob("train/*/*"), reverse=True)
    (tmp_path / "truncated.jpg").write_bytes(paths[0].read_bytes()[:900])
    shutil.copy(paths[0], tmp_path / "copy.jpg")
    rows = [("truncated.jpg", "star leaf", "train"), ("missing.jpg", "lost leaf", "train")]
    rows += [(path, path.parent.name, "train") for path in paths]
    rows += [("copy.jpg", paths[0].parent.name, "train"), ("held-out.jpg", "STAR LEAF", "test")]
    table = write_table(tmp_path / "table.csv", "path species split", rows)
    model = tepal.train(table, backbone=tiny_vit)
    assert save_and_read(model, tmp_path / "model") == read_files(model_directory)
    for expected in "truncated.jpg", "missing.jpg", "Skipped 2 photos", "lost leaf":
        assert expected in caplog.text
    assert "held-out.jpg" not in caplog.text


def test_train_merges_observations_that_share_a_photo(leaves, tiny_vit, tmp_path, caplog):
    stars = sorted(leaves.glob("train/star leaf/*"))
    rows = [(stars[0], "a", 1), (stars[1], "a", 1), (stars[1], "a", 2), (stars[2], "a", 2)]
    rows.append((leaves / "train/round leaf/0.jpg", "b", 3))
    table = write_table(tmp_path / "table.csv", "path species observation", rows)
    assert tepal.train(table, backbone=tiny_vit).estimate is None
    assert "not calibrated" in caplog.text


def test_train_rejects_single_species_and_suggests_adjacent_table(leaves, tmp_path):
    shutil.copytree(leaves / "train/star leaf", tmp_path / "photos")
    (tmp_path / "labels.csv").touch()
    with pytest.raises(tepal.TepalError, match=r"only 'photos'.*labels\.csv"):
        tepal.train(tmp_path)


@pytest.mark.slow
def test_default_backbone_learns_real_photos(data_directory, tmp_path):
    source = data_directory / "flowers102/long-tail.csv"
    _, *source_rows = csv.reader(source.read_text().splitlines())
    selected_species = sorted({species for _, species, _ in source_rows})[::10]
    rows = [
        (source.parent / path, species, split)
        for path, species, split in source_rows
        if species in selected_species
    ]
    table = write_table(tmp_path / "table.csv", "path species split", rows)
    result = tepal.evaluate(tepal.train(table, quality="fast"), table)
    assert result.photos == 20 * len(selected_species)
    assert result.macro_top1 > 0.95


def test_train_merges_fields_of_duplicate_rows_in_any_order(leaves, tiny_vit, tmp_path):
    def train_and_read(name, rows):
        table = write_table(tmp_path / "table.csv", "path species author organ", rows)
        return save_and_read(tepal.train(table, backbone=tiny_vit), tmp_path / name)

    paths = sorted(leaves.glob("train/*/*"))[::2]
    expected = train_and_read("merged", [(path, path.parent.name, "Ann", "leaf") for path in paths])
    rows = [(path, path.parent.name, "Ann", "") for path in paths]
    rows += [(path, path.parent.name, "", "leaf") for path in paths]
    assert train_and_read("forward", rows) == expected
    assert train_and_read("reversed", rows[::-1]) == expected


def test_train_gives_the_same_model_from_pairs_and_file_names(
    model_directory, leaves, tiny_vit, tmp_path
):
    pairs = [(path, path.parent.name) for path in sorted(leaves.glob("train/*/*"))]
    model = tepal.train(iter(pairs), backbone=tiny_vit)
    assert save_and_read(model, tmp_path / "from-pairs") == read_files(model_directory)

    (photos := tmp_path / "photos").mkdir()
    for path, species in pairs:
        shutil.copy(path, photos / f"{species}_{path.name}")
    output = tmp_path / "from-file-names"
    run_command("train", photos, "--labels", "filename", "--backbone", tiny_vit, "-o", output)
    assert read_files(output) == read_files(model_directory)


def test_background_excludes_own_species_by_file_name(tmp_path):
    names = [f"Poa_annua_{index}.jpg" for index in range(5)]
    names += [f"IMG_{index}.jpg" for index in range(MIN_BACKGROUND_PHOTOS)]
    write_files(tmp_path, dict.fromkeys(names, ""))
    taxonomy = build_taxonomy([PhotoRecord(tmp_path / "1.jpg", "Poa annua")])
    records = read_background_records(tmp_path, taxonomy, "filename")
    assert sorted(record.path.name for record in records) == sorted(names[5:])
