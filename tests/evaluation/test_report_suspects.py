"""The report's suspect labels, after `check`, `train` and `evaluate` on separate directories."""

import shutil
import stat
import sys
from pathlib import Path

import pytest
from helpers import read_csv, write_table
from leaves import draw_dataset

import tepal
from tepal.evaluation.report.page import MAX_CARDS
from tepal.images.decoding import hash_content

COPIES = {  # each wrong copy and its original, which sorts before it in one pair and after in one
    "train/clover leaf/copy.jpg": "train/star leaf/39.jpg",
    "train/star leaf/copy.jpg": "train/clover leaf/39.jpg",
}


@pytest.fixture(scope="module")
def root(tiny_vit, tmp_path_factory):
    """Photos with 24 wrong labels, two wrong copies and a duplicate; a model; and its report."""
    draw_dataset(root := tmp_path_factory.mktemp("suspects"), train=80, test=3, size=56)
    directories = sorted(root.glob("train/*"))
    for index, directory in enumerate(directories):
        for offset in 1, 2, 3, 4:
            (directory / f"{offset + 10}.jpg").rename(
                directories[index - offset] / f"x{offset}.jpg"
            )
    for copy, original in COPIES.items():
        shutil.copy(root / original, root / copy)
    shutil.copy(root / "train/round leaf/20.jpg", root / "train/round leaf/duplicate.jpg")
    tepal.train(root / "train", backbone=tiny_vit).save(root / "model")
    tepal.evaluate(root / "model", root / "test", report=root / "report")
    return root


def read_suspects(directory):
    return read_csv(directory / "suspect-labels.csv")


@pytest.mark.parametrize("source_name", ["train", ""], ids=["alone", "with-test-split"])
def test_table_equals_list_of_check(root, tiny_vit, source_name):
    rows = read_suspects(root / "report")
    expected = tepal.check(root / source_name, backbone=tiny_vit).mislabelled
    assert len(rows) == len(expected) > MAX_CARDS
    for row, suspect in zip(rows, expected, strict=True):
        assert (root / "test" / row["photo"]).samefile(suspect.photo)
        assert (row["species"], row["taken_for"]) == (suspect.species, suspect.suggested)
        assert float(row["probability"]) == pytest.approx(suspect.probability, abs=1e-4)


def test_suspects_do_not_depend_on_target_precision(root, tiny_vit):
    model = tepal.train(root / "train", backbone=tiny_vit, precision=0.999)
    expected_ids = [row["id"] for row in read_suspects(root / "report")]
    assert [suspect.id for suspect in tepal.info(model).suspect_labels] == expected_ids


def test_check_tests_photos_that_training_does_not_hold_out(root, tiny_vit, monkeypatch):
    monkeypatch.setattr("tepal.heads.folds.MAX_VALIDATION_PHOTOS", 150)  # two folds of five
    paths = [
        suspect.photo for suspect in tepal.check(root / "train", backbone=tiny_vit).mislabelled
    ]
    held_out_suspects = tepal.info(tepal.train(root / "train", backbone=tiny_vit)).suspect_labels
    assert len(paths) == len(set(paths)) > len(held_out_suspects) > 0
    ids = {hash_content(Path(path).read_bytes()).hex() for path in paths}
    assert ids > {suspect.id for suspect in held_out_suspects}
    assert set(paths) <= {str(root / name) for name in COPIES} | set(map(str, root.glob("*/*/x*")))


def test_check_lists_wrong_label_in_test_split(root, tiny_vit, tmp_path):
    rows = [
        (
            path,
            "star leaf" if path.match("test/round leaf/0.jpg") else path.parts[-2],
            path.parts[-3],
        )
        for path in root.glob("t*/*/?.jpg")
    ]
    table = write_table(tmp_path / "labels.csv", "path species split", rows)
    [suspect] = tepal.check(table, backbone=tiny_vit).mislabelled
    assert suspect.photo == str(root / "test/round leaf/0.jpg")


def test_page_counts_suspects_and_links_private_table(root):
    page = (root / "report/index.html").read_text("utf-8").split('id="labels"')[1]
    section, count = page.split("</section>")[0], len(read_suspects(root / "report"))
    assert section.count("<article") == section.count(">../train/") == MAX_CARDS
    assert f'href="suspect-labels.csv">suspect-labels.csv</a> lists all {count}.' in section
    if sys.platform != "win32":
        assert stat.S_IMODE((root / "report/suspect-labels.csv").stat().st_mode) == 0o600


def test_photo_with_two_labels_is_named_by_wrong_copy_in_private_index(root):
    names = {row["photo"].removeprefix("../") for row in read_suspects(root / "report")}
    assert names >= COPIES.keys() and names.isdisjoint(COPIES.values())
    assert "A copy is labelled <i>star leaf</i>" in (root / "report/index.html").read_text("utf-8")


def test_source_names_and_shows_suspects_without_private_index(root, empty_index, tmp_path):
    tepal.evaluate(root / "model", root, report=tmp_path)
    expected_names = [row["photo"].removeprefix("../") for row in read_suspects(root / "report")]
    assert [row["photo"] for row in read_suspects(tmp_path)] == expected_names
    section = (tmp_path / "index.html").read_text("utf-8").split('id="labels"')[1]
    assert section.count("<img") == MAX_CARDS and "Nearest" not in section


def test_unknown_file_is_listed_by_id(root, empty_index, tmp_path):
    tepal.evaluate(root / "model", root / "test", report=tmp_path)
    rows, page = read_suspects(tmp_path), (tmp_path / "index.html").read_text("utf-8")
    assert {row["photo"] for row in rows} == {""}
    assert [row["id"] for row in rows] == [
        suspect.id for suspect in tepal.info(root / "model").suspect_labels
    ]
    assert f"id {rows[0]['id'][:12]}" in page and "An id stands for a file" in page
