"""The options of `Model.identify`, and the explanations of its results."""

import csv
import hashlib
import io
import json

import numpy as np
import pytest
from helpers import SMALL_FISHER_CONFIG, read_files, write_table
from PIL import Image
from PIL.ExifTags import GPS, IFD

import tepal
from tepal.images.exif import read_coordinates_from_exif

NOISE_PHOTO = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)


@pytest.fixture(scope="module", params=["frozen", "fisher", "fgdcc"])
def reloaded_model(request, leaves, tiny_vit, tmp_path_factory):
    """A model of each method, saved and loaded again."""
    options = {
        "frozen": {"backbone": tiny_vit},
        "fisher": {"config": SMALL_FISHER_CONFIG},
        "fgdcc": {"backbone": tiny_vit, "config": {"epochs": 2, "keep_better": False}},
    }
    directory = tmp_path_factory.mktemp(request.param) / "model"
    tepal.train(leaves, method=request.param, **options[request.param]).save(directory)
    return tepal.load(directory)


def get_probabilities(result):
    return {candidate.species: candidate.probability for candidate in result.candidates}


def geotag_photo(path, latitude_degrees):
    """Return the photo as a JPEG taken at `latitude_degrees` and 30 minutes, 3.26 degrees west."""
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "S" if latitude_degrees < 0 else "N",
        GPS.GPSLatitude: (abs(latitude_degrees), 30, 0),
        GPS.GPSLongitudeRef: "W",
        GPS.GPSLongitude: (3, 15, 36),
    }
    Image.open(path).save(buffer, "JPEG", exif=exif, quality=95)
    return buffer.getvalue()


def test_together_counts_copies_of_a_photo_once(reloaded_model, leaves):
    photo = leaves / "train/star leaf/3.jpg"
    [single] = reloaded_model.identify(photo)
    [fused] = reloaded_model.identify([photo] * 5, together=True)
    assert get_probabilities(fused) == pytest.approx(get_probabilities(single), abs=1e-5)
    assert single.answer == fused.answer == tepal.Answer("star leaf", "species")


def test_why_finds_training_photo_as_its_nearest_neighbour(reloaded_model, leaves):
    photo = leaves / "train/star leaf/3.jpg"
    [result] = reloaded_model.identify(photo, why=True)
    nearest = result.why[0].nearest[0]
    assert nearest.id == hashlib.sha256(photo.read_bytes()).hexdigest()[:32]
    assert nearest.similarity > 0.99
    assert Image.open(io.BytesIO(reloaded_model.pictures[nearest.id].jpeg)).format == "JPEG"


def test_identify_rejects_noise(reloaded_model):
    [result] = reloaded_model.identify(NOISE_PHOTO)
    assert result.answer.rank == "unknown" and result.unknown_score > 0
    assert len(result.candidates) == 5


def test_short_list_starts_with_top_candidate(reloaded_model, leaves):
    [result] = reloaded_model.identify(leaves / "train/star leaf/3.jpg", coverage=0.8)
    assert result.short_list[0] == result.candidates[0]


def test_report_has_training_curves_only_for_fgdcc(reloaded_model, leaves, tmp_path):
    tepal.evaluate(reloaded_model, leaves, report=tmp_path)
    has_curves = "Training: loss" in (tmp_path / "index.html").read_text(encoding="utf-8")
    assert has_curves == (reloaded_model.parts.settings["method"] == "fgdcc")


def test_heat_map_is_brightest_on_the_leaf(model, leaves):
    photo = Image.new("RGB", (200, 100), (228, 228, 228))
    photo.paste(Image.open(leaves / "test/star leaf/0.jpg").resize((90, 100)), (110, 0))
    red_channel = np.asarray(model.heat_map(photo, "Star Leaf"))[..., 0]
    assert red_channel.shape[1] == 2 * red_channel.shape[0]
    assert red_channel[:, 450:].mean() > 1.5 * red_channel[:, :100].mean()


def test_table_gives_one_result_for_each_observation(
    run_cli, model, model_directory, leaves, tmp_path
):
    stars, lances = (sorted(leaves.glob(f"test/{shape} leaf/*")) for shape in ("star", "lance"))
    rows = [
        (stars[0], "=a"),
        (lances[0], ""),
        (stars[1], "=a"),
        ("missing.jpg", "=a"),
        (lances[1], ""),
    ]
    table = write_table(tmp_path / "table.csv", "File Observation", rows)
    process = run_cli("identify", model_directory, table, "--csv", "--no-reject")
    output_rows = list(csv.DictReader(io.StringIO(process.stdout)))
    assert [row["observation"] for row in output_rows] == ["'=a", "", ""]
    assert "missing.jpg" in process.stderr
    expected = model.identify(stars[:2], together=True)[0].candidates[0].probability
    assert float(output_rows[0]["probability_1"]) == pytest.approx(expected, abs=1e-6)


def test_cli_fuses_photos_and_writes_pictures(run_cli, model, model_directory, leaves, tmp_path):
    photos, output_directory = sorted(leaves.glob("test/star leaf/*"))[:2], tmp_path / "pictures"
    options = "--together", "--json", "--pictures", output_directory
    result = json.loads(run_cli("identify", model_directory, *photos, *options).stdout)
    [expected] = model.identify(photos, together=True)
    assert result["candidates"] == [
        {"species": each.species, "probability": each.probability} for each in expected.candidates
    ]
    nearest_id = result["why"][0]["nearest"][0]["id"]
    assert {"0-heat.jpg", f"{nearest_id}.jpg"} < read_files(output_directory).keys()


def test_partial_labels_in_table_do_not_split_observation(model, leaves, tmp_path):
    paths, labels = sorted(leaves.glob("test/star leaf/*")), ["maple", "", "Maple"]
    rows = [(path, 1, label, "north") for path, label in zip(paths, labels, strict=True)]
    table = write_table(tmp_path / "table.csv", "path observation species split", rows)
    assert [len(result.photos) for result in model.identify(table)] == [3]


def test_evaluate_scores_the_observations_that_identify_fuses(model, leaves, tmp_path):
    paths = sorted(leaves.glob("test/*/*"))
    labels = ["star leaf"] * 3 + [path.parent.name for path in paths[3:]]
    rows = [(path, labels[index], index // 3) for index, path in enumerate(paths)]
    table = write_table(tmp_path / "table.csv", "path species observation", rows)
    is_correct = [
        result.candidates[0].species == label
        for result, label in zip(model.identify(table), labels[::3], strict=True)
    ]
    scores = tepal.evaluate(model, table).by_observation
    assert scores.observations == 6
    assert scores.top1 == pytest.approx(np.mean(is_correct)) and scores.top1 < 1
    assert tepal.evaluate(model, leaves).by_observation is None


def test_checklist_restricts_candidates(model, leaves, caplog):
    checklist = ["Lance leaf", "round leaf", "fig"]
    [result] = model.identify(leaves / "test/star leaf/0.jpg", checklist=checklist)
    probabilities = get_probabilities(result)
    assert probabilities.keys() == {"lance leaf", "round leaf"}
    assert sum(probabilities.values()) == pytest.approx(1)
    assert result.answer.rank == "unknown" and "1 name of the checklist: fig" in caplog.text


def test_checklist_skips_comments_and_empty_cells(model, leaves):
    checklist = ["star leaf", "# round leaf", None, float("nan")]
    [result] = model.identify(leaves / "train/round leaf/0.jpg", checklist=checklist)
    assert result.candidates[0].species == "star leaf"


@pytest.fixture(scope="module")
def geographic_model(leaves, tiny_vit, tmp_path_factory):
    """Each leaf shape is two species, `n` and `s`, which only their latitude distinguishes."""
    regions = ("n", 50.123456), ("s", -20.123456)
    rows = []
    for index, path in enumerate(sorted(leaves.glob("train/*/*"))):
        suffix, latitude = regions[index % 2]
        rows.append((path, f"{path.parent.name} {suffix}", latitude, -3.26, "Ann, CC0"))
    table = tmp_path_factory.mktemp("regions") / "table.csv"
    write_table(table, "path species latitude longitude credit", rows)
    return tepal.train(table, backbone=tiny_vit)


def test_identify_uses_exif_coordinates_unless_at_is_given(geographic_model, leaves, tmp_path):
    geographic_model.save(tmp_path / "model")
    model = tepal.load(tmp_path / "model")
    photo = geotag_photo(leaves / "test/star leaf/0.jpg", -20)
    assert read_coordinates_from_exif(photo) == pytest.approx((-20.5, -3.26))
    [south], [north] = model.identify(photo), model.identify(photo, at=(50, -3))
    assert south.candidates[0].species == "star leaf s"
    assert get_probabilities(north)["star leaf n"] > get_probabilities(south)["star leaf n"]


def test_saved_model_has_no_exact_coordinates(geographic_model, tmp_path):
    geographic_model.save(tmp_path / "model")
    content = b"".join(read_files(tmp_path / "model").values())
    assert b"50.12" not in content and np.float64(50.123456).tobytes() not in content


def test_save_without_examples_removes_pictures_and_credits(geographic_model, tmp_path):
    geographic_model.save(directory := tmp_path / "model")
    assert {picture.credit for picture in tepal.load(directory).pictures.values()} == {"Ann, CC0"}
    model = tepal.load(directory)
    model.save(directory, examples=False)
    assert model.pictures
    content = b"".join(read_files(directory).values())
    assert b"Ann, CC0" not in content and b"JFIF" not in content


def test_pictures_are_upright_and_have_no_metadata(model, data_directory):
    for orientation in range(1, 9):
        path = data_directory / f"photo-forms/exif-orientation/Landscape_{orientation}.jpg"
        jpeg = model.encoder.create_picture(path, hashlib.sha256(path.read_bytes()).digest()[:16])
        picture = Image.open(io.BytesIO(jpeg))
        assert picture.width > picture.height and not picture.getexif()


def test_coordinates_are_read_from_camera_photo(data_directory):
    content = (data_directory / "photo-forms/exif-samples/DSCN0010.jpg").read_bytes()
    assert read_coordinates_from_exif(content) == pytest.approx((43.467, 11.885), abs=1e-3)


def test_identify_reports_too_few_photos_to_calibrate(leaves, tiny_vit, tmp_path, caplog):
    rows = [(path, path.parent.name) for path in leaves.glob("train/*/0.jpg")]
    table = write_table(tmp_path / "table.csv", "path species", rows)
    model, (photo, species) = tepal.train(table, backbone=tiny_vit), rows[0]
    [result] = model.identify(photo)
    assert result.answer.name == species and model.answer_rates is None
    assert "has no calibrated confidence: it had too few" in caplog.text
    [result] = model.identify(NOISE_PHOTO)
    assert (result.answer.rank, result.unknown_reason) == ("unknown", "unfamiliar")
    with pytest.raises(tepal.TepalError, match="cannot take a precision: it had too few"):
        model.identify(photo, precision=0.9)
    with pytest.raises(tepal.TepalError, match="too few photos"):
        model.identify(photo, coverage=0.9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coverage": 95}, "between 0 and 1"),
        ({"precision": 90}, "at least 0.5 and below 1"),
        ({"precision": float("nan")}, "at least 0.5 and below 1"),
        ({"at": (91, 0)}, "latitude"),
        ({"organ": ["leaf", "leaf"]}, "2 organs cannot go with 1 photo"),
        ({"checklist": ["fig"]}, "names none"),
    ],
)
def test_identify_rejects_invalid_option(model, leaves, options, message):
    with pytest.raises(tepal.TepalError, match=message):
        model.identify(leaves / "test/star leaf/0.jpg", **options)
