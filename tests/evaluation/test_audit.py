import json
import shutil

import numpy as np
import pytest
from helpers import SMALL_FISHER_CONFIG, write_table
from PIL import Image

import tepal
from tepal.features.inspection import inspect_files
from tepal.images.duplicates import find_near_duplicates


def write_resized_copy(source_path, target_path, scale=0.7, quality=60):
    image = Image.open(source_path)
    image.resize([round(scale * side) for side in image.size]).save(target_path, quality=quality)
    return target_path


def shorten_path(path):
    return "/".join(path.split("/")[-2:])


@pytest.fixture(scope="module")
def faulty_collection(leaves, tmp_path_factory):
    root = shutil.copytree(leaves, tmp_path_factory.mktemp("faulty") / "photos")
    train, test = root / "train", root / "test"
    write_resized_copy(train / "star leaf/0.jpg", test / "star leaf/small.jpg")
    shutil.copy(train / "round leaf/0.jpg", train / "lobed leaf/same.jpg")
    (train / "lance leaf/0.jpg").rename(train / "star leaf/wrong.jpg")
    (train / "star leaf/corrupt.jpg").write_bytes(b"not a photo")
    (test / "lance leaf").rename(test / "Lance_Leaf")
    (test / "clover leaf").rename(test / "clovre leaf")
    return root


def test_check_finds_each_fault(faulty_collection, tiny_vit):
    audit = tepal.check(faulty_collection, backbone=tiny_vit)
    assert (audit.photos, audit.splits, audit.tail["4-10"]) == (69, {"train": 50, "test": 19}, 6)
    assert list(map(shorten_path, audit.unreadable)) == ["star leaf/corrupt.jpg"]
    assert audit.merged_names == {"lance leaf": ["Lance_Leaf"]}
    assert audit.look_alike_names == [("clover leaf", "clovre leaf")]
    assert audit.untrained_species == ["clovre leaf"]
    duplicates = [
        (list(map(shorten_path, group.photos)), group.exact, group.conflicting)
        for group in audit.duplicates
    ]
    assert duplicates == [
        (["star leaf/small.jpg", "star leaf/0.jpg"], False, False),
        (["lobed leaf/same.jpg", "round leaf/0.jpg"], True, True),
    ]
    assert [(leak.reason, leak.splits) for leak in audit.leaks] == [
        ("duplicate", ["test", "train"])
    ]
    suggestions = {
        shorten_path(suspect.photo): suspect.suggested
        for suspect in audit.mislabelled
        if "clov" not in suspect.photo
    }
    assert suggestions == {"star leaf/wrong.jpg": "lance leaf", "lobed leaf/same.jpg": "round leaf"}


def test_check_command_prints_text_and_json(run_cli, faulty_collection):
    process = run_cli("check", faulty_collection, "--quick")
    assert process.returncode == 0 and "Probably mislabelled: not checked" in process.stdout
    assert "Leaks between splits: 1\n" in process.stdout and "small.jpg (test)" in process.stdout
    process = run_cli("check", faulty_collection, "--quick", "--json")
    assert len(json.loads(process.stdout)["duplicates"]) == 2


@pytest.mark.parametrize(
    ("split_by", "expected_reasons"),
    [("observation", ["observation"]), ("observer", ["observation", "observer"])],
)
def test_check_reports_groups_in_several_splits(leaves, tmp_path, split_by, expected_reasons):
    paths = sorted(leaves.glob("train/star leaf/*"))
    rows = zip(paths, "aaaa", ["train", "test"] * 2, "1123", "wxyy", strict=False)
    table = write_table(tmp_path / "labels.csv", "path species split observation observer", rows)
    leaks = tepal.check(table, quick=True, split_by=split_by).leaks
    assert [leak.reason for leak in leaks] == expected_reasons


def test_check_reports_many_copies_as_one_group(leaves, tmp_path):
    (tmp_path / "a").mkdir()
    original = leaves / "train/star leaf/0.jpg"
    for i in range(14):
        write_resized_copy(original, tmp_path / f"a/{i}.jpg", 1 - i % 2 * 0.4, 80 + i)
    assert [len(group.photos) for group in tepal.check(tmp_path, quick=True).duplicates] == [14]


@pytest.mark.parametrize("method", ["frozen", "fisher"])
def test_train_estimate_is_not_inflated_by_copies(method, leaves, tiny_vit, tmp_path):
    """The labels are arbitrary, so only a copy among the training photos could predict one."""
    for i, path in enumerate(sorted(leaves.glob("*/*/*.jpg"))):
        (directory := tmp_path / f"label {i % 4}").mkdir(exist_ok=True)
        for scale in 0.8, 1, 1.5:
            write_resized_copy(path, directory / f"{i}-{scale}.jpg", scale, quality=80)
    options = {"backbone": tiny_vit} if method == "frozen" else {"config": SMALL_FISHER_CONFIG}
    for _ in range(2 if method == "frozen" else 1):  # the second run reads the embedding cache
        assert tepal.train(tmp_path, method=method, **options).estimate.top1 < 0.5


def test_train_split_by_observer_exposes_observer_bias(leaves, tiny_vit, tmp_path):
    paths = sorted(leaves.glob("train/*/*.jpg"))
    rows = [(path, i // 8 % 2, path.parent.name) for i, path in enumerate(paths)]
    table = write_table(tmp_path / "labels.csv", "path species observer", rows)
    assert tepal.train(table, backbone=tiny_vit, split_by="observation").estimate.top1 > 0.9
    assert tepal.train(table, backbone=tiny_vit, split_by="observer").estimate.top1 < 0.7


def test_find_near_duplicates_links_only_copies_of_real_photos(data_directory, tmp_path):
    paths = (
        sorted(data_directory.glob("imageclef2013/test/*.jpg"))
        + sorted(data_directory.glob("trees/photos/*"))[:40]
    )
    copies = [write_resized_copy(path, tmp_path / f"{i}.jpg", 0.5) for i, path in enumerate(paths)]
    pairs = find_near_duplicates([photo.thumbnail for photo in inspect_files(paths + copies)])
    expected_pairs = {(i, i + len(paths)) for i in range(len(paths))}
    assert {tuple(np.sort(pair)) for pair in pairs} == expected_pairs
