"""The precision of answers, measured on observations and species that training has not seen."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL_FISHER_CONFIG, write_table
from PIL import Image
from synthetic_species import VECTOR_WIDTH, SpeciesSampler, decide_each_photo, normalize_vectors

import tepal
from tepal.backbones.onnx.engine import onnxruntime
from tepal.calibration.background import BackgroundPhoto
from tepal.datasets.source import read_source
from tepal.evaluation.metrics import compute_calibration_error
from tepal.evaluation.mislabels import find_suspected_mislabels


@pytest.fixture(scope="module")
def open_set():
    """Return a model that lacks a fifth of 64 confusable species, and test data for all 64."""
    sampler = SpeciesSampler(family_count=8, species_spread=0.8, noise=2.2)
    names = list(sampler.centres)
    model = sampler.train_model([name for index, name in enumerate(names) if index % 5])
    return (
        model,
        np.repeat(names, 25),
        np.concatenate([sampler.sample_vectors(name, 25) for name in names]),
    )


@pytest.mark.parametrize("precision", [0.85, None, 0.97])
def test_answers_reach_target_precision_at_each_rank(open_set, precision):
    model, names, vectors = open_set
    results = decide_each_photo(model, vectors, precision=precision)
    ranks = np.array([result.answer.rank for result in results])
    is_correct = np.array(
        [name.startswith(result.answer.name) for name, result in zip(names, results, strict=True)]
    )
    target = precision or 0.9
    assert target - 0.03 < is_correct[ranks == "species"].mean() < target + 0.05
    assert is_correct[ranks == "genus"].mean() > target - 0.03
    assert all(result.confidence > 0.5 for result in results if result.confidence is not None)
    assert [result.unknown_score <= 0 for result in results] == list(ranks == "species")


def test_confidence_and_answer_rates_match_outcomes(open_set):
    model, names, vectors = open_set
    forced = decide_each_photo(model, vectors, reject=False)
    is_correct = names == [result.answer.name for result in forced]
    confidences = np.array([result.confidence for result in forced])
    probabilities = np.exp([result.log_probabilities.max() for result in forced])
    assert compute_calibration_error(confidences, is_correct) < 0.05
    assert compute_calibration_error(probabilities, is_correct) > 0.1
    ranks = np.array([result.answer.rank for result in decide_each_photo(model, vectors)])
    for rank, rate in model.answer_rates.items():
        assert rate.share == pytest.approx(np.mean(ranks == rank), abs=0.08)


def test_unknown_reason_separates_unfamiliar_from_undecided():
    sampler = SpeciesSampler()
    sampler.centres["Flaora alba"] = sampler.centres[
        "Flbora alba"
    ]  # identical, in different families
    model = sampler.train_model(photo_count=40)
    ambiguous = decide_each_photo(model, sampler.sample_vectors("Flaora alba", 40), precision=0.99)
    assert [result.unknown_reason for result in ambiguous].count("undecided") > 25
    noise = decide_each_photo(model, normalize_vectors(sampler.rng.normal(size=(40, VECTOR_WIDTH))))
    assert {result.unknown_reason for result in noise} == {"unfamiliar"}
    assert (
        decide_each_photo(model, sampler.sample_vectors("Flcora alba", 1))[0].unknown_reason is None
    )


def test_two_distant_species_reject_relative_of_one():
    sampler = SpeciesSampler()
    model = sampler.train_model(["Flaora alba", "Flbora alba"])
    known, relative = (
        decide_each_photo(model, sampler.sample_vectors(f"Flaora {x}", 50))
        for x in ("alba", "nigra")
    )
    assert sum(result.answer.name == "Flaora alba" for result in known) > 45
    assert {result.answer.rank for result in relative} == {"unknown"}


def test_background_rejects_other_plants_that_resemble_known_ones():
    sampler = SpeciesSampler(family_count=1, species_spread=1.5, noise=2.5)
    offset = sampler.rng.normal(size=VECTOR_WIDTH)

    def draw_other_plants():
        return np.concatenate(
            [sampler.sample_vectors(name, 25, offset) for name in sampler.centres]
        )

    background = [
        BackgroundPhoto(sampler.rng.bytes(16), "", vector) for vector in draw_other_plants()
    ]
    known = np.concatenate([sampler.sample_vectors(name, 25) for name in sampler.centres])
    other = draw_other_plants()
    baseline, model = (
        sampler.train_model(photo_count=40),
        sampler.train_model(photo_count=40, background=background),
    )

    def compute_species_rate(model, vectors):
        return np.mean(
            [result.answer.rank == "species" for result in decide_each_photo(model, vectors)]
        )

    assert compute_species_rate(model, other) < compute_species_rate(baseline, other) / 3
    assert compute_species_rate(model, known) > compute_species_rate(baseline, known) - 0.1


def test_background_photos_of_known_species_do_not_suppress_it():
    sampler = SpeciesSampler(noise=1)
    others = np.concatenate(
        [
            normalize_vectors(sampler.rng.normal(size=(60, VECTOR_WIDTH))),
            sampler.sample_vectors("Flaora alba", 40),
        ]
    )
    model = sampler.train_model(
        background=[BackgroundPhoto(sampler.rng.bytes(16), "", vector) for vector in others]
    )
    results = decide_each_photo(model, sampler.sample_vectors("Flaora alba", 40))
    assert sum(result.answer.name == "Flaora alba" for result in results) > 35


def test_checklist_gives_no_confidence_in_species_that_photo_rules_out():
    sampler = SpeciesSampler()
    model = sampler.train_model()
    allowed = np.array(model.species) == "Flcura alba"
    results = decide_each_photo(
        model, sampler.sample_vectors("Flaora alba", 10), allowed=allowed, reject=False
    )
    assert max(result.confidence for result in results) < 0.01


def test_model_without_calibrator_is_exported(leaves, tiny_vit, tmp_path):
    rows = [(path, path.parent.name) for path in leaves.glob("train/*/0.jpg")]
    model = tepal.train(write_table(tmp_path / "t.csv", "path species", rows), backbone=tiny_vit)
    assert model.answer_rates is None and tepal.export(model, tmp_path / "m.onnx").agreeing >= 30


def test_find_suspected_mislabels_reports_most_of_many_wrong_labels():
    sampler = SpeciesSampler()
    vectors = np.concatenate([sampler.sample_vectors(name, 10) for name in sampler.centres])
    swapped = np.arange(0, 320, 5)
    vectors[swapped] = vectors[sampler.rng.permutation(swapped)]
    mislabels = find_suspected_mislabels(vectors, np.arange(320) // 10, np.arange(320))
    assert {index for index, _, _ in mislabels} <= set(swapped) and len(mislabels) > 32


def test_find_suspected_mislabels_reports_only_if_model_is_reliable():
    for noise, min_count, max_count in (0.7, 6, 6), (7, 0, 0):
        sampler = SpeciesSampler(noise=noise)
        vectors = np.concatenate([sampler.sample_vectors(name, 10) for name in sampler.centres])
        swapped = [0, 50, 100, 150, 200, 250]
        vectors[swapped] = vectors[swapped[::-1]]
        mislabels = find_suspected_mislabels(vectors, np.arange(320) // 10, np.arange(320))
        suspect_indices = [index for index, _, _ in mislabels]
        assert (
            set(suspect_indices) <= set(swapped) and min_count <= len(suspect_indices) <= max_count
        )


@pytest.fixture(scope="module")
def split_leaves(leaves, tmp_path_factory):
    """Return a directory with species 0 to 2 in `known`, and species 2 to 5 in `other`."""
    root = tmp_path_factory.mktemp("background")
    for index, directory in enumerate(sorted(leaves.glob("train/*"))):
        for parent in ["known"] * (index < 3) + ["other"] * (index > 1):
            shutil.copytree(directory, root / parent / directory.name)
    return root


def test_train_command_stores_precision_and_background_for_add_and_export(
    run_cli, split_leaves, leaves, tiny_vit, tmp_path
):
    options = "--backbone", tiny_vit, "--precision", 0.8, "--background", split_leaves / "other"
    run = run_cli("train", split_leaves / "known", "-o", tmp_path / "m", *options)
    assert "Left out 8 background photos of the model's species" in run.stderr
    model = tepal.load(tmp_path / "m")
    assert f"a species {model.answer_rates['species'].share:6.1%} of photos" in run.stdout
    assert "nothing" in run.stdout

    tepal.export(model, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    for path in leaves.glob("test/*/0.jpg"):
        pixels = np.asarray(Image.open(path))
        expected = model.identify(pixels)[0].unknown_score
        assert session.run(None, {"image": pixels})[1] == pytest.approx(expected, abs=0.05)

    new_species = sorted((split_leaves / "known").iterdir())[0].name
    shutil.copytree(leaves / "test" / new_species, tmp_path / "new" / new_species)
    calibrator = tepal.add(model, tmp_path / "new").parts.calibration.calibrator
    assert calibrator.precision == 0.8 and calibrator.background
    # Once they are species of the model, their photos are no longer a background.
    assert tepal.add(model, split_leaves / "other").parts.calibration.calibrator.background is None


@pytest.mark.parametrize("source_kind", ["month directories", "table"])
def test_background_needs_no_labels_with_any_method(source_kind, split_leaves, tmp_path):
    paths = sorted(split_leaves.glob("other/*/*"))
    source = write_table(tmp_path / "t.csv", "path", [(path,) for path in paths])
    if source_kind != "table":
        for index, path in enumerate(paths):
            directory = tmp_path / f"other/2025-0{index % 3 + 1}"
            directory.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, directory / f"{index}.jpg")
        source = tmp_path / "other"
    model = tepal.train(
        split_leaves / "known", method="fisher", config=SMALL_FISHER_CONFIG, background=source
    )
    assert model.parts.calibration.calibrator.background


def test_background_of_known_species_is_refused(split_leaves):
    with pytest.raises(tepal.TepalError, match="has 0 photos of other plants"):
        tepal.train(split_leaves / "known", background=split_leaves / "known")


def test_identify_command_applies_precision(run_cli, model_directory, leaves):
    def count_names(*options):
        lines = run_cli("identify", model_directory, leaves / "test", "--json", *options).stdout
        results = [json.loads(line) for line in lines.splitlines()]
        for result in results:
            assert ("unknown_reason" in result) == (result["answer"]["rank"] == "unknown")
        return sum(result["answer"]["rank"] == "species" for result in results)

    assert count_names() > count_names("--precision", 0.9999)


def test_stored_model_refuses_precision():
    stored = Path(__file__).parents[1] / "model/stored"
    with pytest.raises(tepal.TepalError, match="an earlier Tepal trained it"):
        tepal.load(stored / "format-3").identify(stored / "leaf.png", precision=0.9)


@pytest.mark.slow
def test_real_model_rejects_unknown_species_and_mixed_observation(data_directory, tmp_path):
    records = read_source(data_directory / "wild/look-alikes/labels.csv")
    rows = [record[:2] for record in records if record.split == "train"]
    table = write_table(tmp_path / "t.csv", "path species", rows[::2])
    model = tepal.train(table, quality="fast")
    ivy, elder = (
        data_directory / f"wild/look-alikes/photos/{name}.jpg" for name in ("0822", "0524")
    )
    assert model.identify(elder)[0].answer.name == "Sambucus canadensis"
    assert model.identify([ivy, elder], together=True)[0].answer.rank == "unknown"
    [result] = model.identify(data_directory / "wild/woody/photos/0337.jpg")
    assert result.candidates[0].probability > 0.8
    assert (result.answer.rank, result.unknown_reason) == ("unknown", "unfamiliar")
