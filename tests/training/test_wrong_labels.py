"""Training on a photo that is under two species, and on many wrong labels."""

import shlex
import shutil

import numpy as np
import pytest
from fastapi.testclient import TestClient
from helpers import SMALL_FISHER_CONFIG, run_command, write_table
from leaves import draw_dataset
from PIL import Image

import tepal
from tepal.images.decoding import hash_content
from tepal.web.api.routes import create_app


@pytest.fixture
def source(leaves, tmp_path):
    return shutil.copytree(leaves / "train", tmp_path / "photos")


def resize_photo(original, copy):
    Image.open(original).reduce(2).save(copy, quality=90)


@pytest.mark.parametrize("copy_photo", [shutil.copy, resize_photo])
def test_photo_under_two_species_is_not_fitted(source, tiny_vit, leaves, copy_photo, caplog):
    original, copy = source / "star leaf/0.jpg", source / "round leaf/copy.jpg"
    copy_photo(original, copy)
    model = tepal.train(source, backbone=tiny_vit)
    assert f"1 photo under several species: {copy} (round leaf) = {original} (star" in caplog.text
    [suspect] = tepal.info(model).suspect_labels
    assert (suspect.species, suspect.taken_for) == ("round leaf", "star leaf")
    assert [item.photo for item in tepal.check(source, backbone=tiny_vit).mislabelled] == [
        str(copy)
    ]
    original.unlink()
    copy.unlink()
    expected = tepal.train(source, backbone=tiny_vit)
    vectors = model.embed(sorted(leaves.glob("test/*/*")))
    assert np.array_equal(model.log_probabilities(vectors), expected.log_probabilities(vectors))
    assert model.parts.photo_counts == expected.parts.photo_counts
    assert model.answer_rates == expected.answer_rates


def test_fisher_does_not_fit_photo_under_two_species(source):
    shutil.copy(source / "star leaf/0.jpg", source / "round leaf/copy.jpg")
    counts = tepal.train(source, method="fisher", config=SMALL_FISHER_CONFIG).parts.photo_counts
    assert (counts["star leaf"], counts["round leaf"]) == (7, 8)


def test_add_excludes_conflict_until_a_label_resolves_it(model, leaves, tmp_path, caplog):
    original, counts = leaves / "train/star leaf/0.jpg", model.parts.photo_counts
    resize_photo(original, copy := tmp_path / "copy.jpg")
    extended = tepal.add(model, [(copy, "round leaf")])
    assert f"{copy} (round leaf) = id " in caplog.text
    assert extended.parts.photo_counts == counts | {"star leaf": 7}
    assert tepal.edit(extended, remove_photos=copy).parts.photo_counts == counts
    corrected = tepal.add(extended, [(copy, "star leaf")])
    assert corrected.parts.photo_counts == counts | {"star leaf": 9}
    photo = leaves / "test/star leaf/0.jpg"
    extended = tepal.add(model, [(photo, "star leaf"), (photo, "round leaf")])
    assert extended.parts.photo_counts == counts


def test_species_keeps_its_only_photo(source, tiny_vit):
    (source / "rare").mkdir()
    shutil.copy(source / "star leaf/0.jpg", source / "rare")
    counts = tepal.train(source, backbone=tiny_vit).parts.photo_counts
    assert (counts["rare"], counts["star leaf"]) == (1, 7)


def test_directory_under_two_names_is_refused(source, tiny_vit):
    shutil.copytree(source / "star leaf", source / "maple leaf")
    with pytest.raises(tepal.TepalError, match=r"'maple leaf' and 'star leaf' have only .*\.jpg"):
        tepal.train(source, backbone=tiny_vit)
    assert len(tepal.check(source, backbone=tiny_vit).duplicates) == 8


def test_stored_species_with_only_conflicts_do_not_block_changes(source, tiny_vit, leaves):
    shutil.copytree(source / "star leaf", source / "maple leaf")
    with pytest.MonkeyPatch.context() as patch:  # as in earlier releases
        patch.setattr("tepal.features.training_set.resolve_label_conflicts", lambda photos: photos)
        model = tepal.train(source, backbone=tiny_vit)
    counts = model.parts.photo_counts
    extended = tepal.add(model, [(leaves / "test/round leaf/0.jpg", "round leaf")])
    assert extended.parts.photo_counts == counts | {"round leaf": 9}
    edited = tepal.edit(model, remove_photos=source / "round leaf/0.jpg")
    assert edited.parts.photo_counts == counts | {"round leaf": 7}


def test_small_specimens_on_one_background_are_no_conflict(source, tiny_vit):
    for path in source.glob("*/*"):
        sheet = Image.new("RGB", (112, 112), "white")
        sheet.paste("black", (10, 90, 100, 105))  # a scale bar
        sheet.paste(Image.open(path).resize((16, 16)), (48, 36))
        sheet.save(path)
    assert set(tepal.train(source, backbone=tiny_vit).parts.photo_counts.values()) == {8}


def test_excluded_photo_is_not_used_as_background(source, tiny_vit, tmp_path):
    shutil.copy(source / "star leaf/0.jpg", source / "round leaf/copy.jpg")
    (background := tmp_path / "background").mkdir()
    shutil.copy(source / "star leaf/0.jpg", background)
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(30, 32, 32, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(background / f"{index}.png")
    model = tepal.train(source, backbone=tiny_vit, background=background)
    assert tepal.info(model).reveals.background_embeddings == 30


def test_train_gives_check_command_only_for_many_wrong_labels(tiny_vit, tmp_path, caplog):
    draw_dataset(tmp_path, train=30, test=0, size=56)
    paths = sorted(tmp_path.glob("train/*/*"))
    tepal.train(tmp_path / "train", backbone=tiny_vit)
    assert not caplog.messages
    names = sorted({path.parent.name for path in paths})
    rows = [
        (path, names[(index // 30 + (index % 5 == 0) * (index // 5 % 5 + 1)) % 6])
        for index, path in enumerate(paths)
    ]
    table = write_table(tmp_path / "my labels.csv", "path Sorte", rows)
    tepal.train(table, backbone=tiny_vit, columns={"species": "Sorte"})
    [message] = caplog.messages
    program, *arguments = shlex.split(message.partition("cases: ")[2])
    assert [program, *arguments] == ["tepal", "check", str(table), "--column", "species=Sorte"]
    run_command(*arguments, "--quick")


def test_api_omits_suspect_from_related_images(source, tiny_vit):
    original = source / "star leaf/0.jpg"
    resize_photo(original, copy := source / "round leaf/copy.jpg")
    model = tepal.train(source, backbone=tiny_vit)
    suspect_jpeg = model.pictures[hash_content(copy.read_bytes()).hex()].jpeg
    with TestClient(create_app(model), base_url="http://127.0.0.1") as client:
        response = client.post(
            "/v2/identify/all?no-reject=true&include-related-images=true",
            files={"images": original.read_bytes()},
        )
        related_urls = [
            image["url"]["m"]
            for result in response.json()["results"]
            if result["species"]["scientificName"] == "round leaf"
            for image in result["images"]
        ]
        assert len(related_urls) == 4
        assert suspect_jpeg not in [client.get(url).content for url in related_urls]
