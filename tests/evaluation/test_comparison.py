import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import SMALL_FISHER_CONFIG, run_command
from PIL import ExifTags, Image

import tepal
from tepal.datasets.records import PhotoRecord
from tepal.evaluation import comparison_runs
from tepal.evaluation.comparison_split import split_records
from tepal.methods.frozen.config import FrozenConfig
from tepal.methods.options import TrainingOptions
from tepal.methods.variants import read_variants


@pytest.fixture
def train_spy(monkeypatch):
    spy = Mock(wraps=comparison_runs.train_on_records)
    monkeypatch.setattr(comparison_runs, "train_on_records", spy)
    return spy


@pytest.fixture
def write_variant(tmp_path):
    def write(name, **settings):
        path = tmp_path / f"{name}.toml"
        path.write_text("\n".join(f"{key} = {json.dumps(settings[key])}" for key in settings))
        return path

    return write


@pytest.fixture
def routing_needs_subclasses(monkeypatch):
    """Make `frozen` declare that its setting `routing` has no effect without subclasses."""

    def find_ineffective_keys(config):
        return {"routing": "without subclasses"} if config.subclasses == "off" else {}

    monkeypatch.setattr(FrozenConfig, "find_ineffective_keys", find_ineffective_keys)


def read_variant_settings(variants, **common_settings):
    options = read_variants(variants, TrainingOptions("photos", config=common_settings))
    return {name: options[name].config for name in options}


def test_compare_scores_match_train_and_evaluate(leaves, tiny_vit, model, tmp_path):
    options = {"config": {"epochs": 1}, "backbone": tiny_vit, "folder": tmp_path}
    result = tepal.compare(leaves, ["frozen", "paper"], seeds=2, **options)
    config = {"preset": "paper", "batch": 16, "epochs": 1}
    paper_model = tepal.train(leaves, method="fgdcc", config=config, backbone=tiny_vit, seed=1)
    frozen, paper = result.variants["frozen"], result.variants["paper"]
    assert paper.top1[1] == pytest.approx(tepal.evaluate(paper_model, leaves).top1)
    assert frozen.top1[0] == pytest.approx(tepal.evaluate(model, leaves).top1)
    [difference] = result.differences
    expected_difference = np.mean(paper.macro_top1) - np.mean(frozen.macro_top1)
    assert (difference.variant, difference.baseline) == ("paper", "frozen")
    assert difference.macro_top1 == pytest.approx(expected_difference)
    assert difference.intervals["macro_top1"][1] < 0


def test_compare_trains_only_missing_or_changed_runs(
    leaves, tiny_vit, tmp_path, train_spy, write_variant
):
    source = shutil.copytree(leaves, tmp_path / "photos")

    def count_trained_runs(epochs, **options):
        train_spy.reset_mock()
        variants = ["frozen", write_variant("custom", epochs=epochs)]
        tepal.compare(source, variants, backbone=tiny_vit, folder=tmp_path / "runs", **options)
        return train_spy.call_count

    assert [count_trained_runs(epochs=1, seeds=count) for count in (1, 1, 2)] == [2, 0, 2]
    assert count_trained_runs(epochs=2, seeds=1) == 1
    (source / "test/star leaf/0.jpg").unlink()
    assert count_trained_runs(epochs=2, seeds=1) == 2
    assert count_trained_runs(epochs=2, seeds=1, use_test=False) == 2
    records = train_spy.call_args_list[0].args[0]
    assert len(records) == 38 and {record.split for record in records} == {"train"}


def test_compare_command_holds_out_photos_without_split(leaves, tiny_vit, write_variant, capsys):
    config = write_variant("common", epochs=1)
    arguments = "compare", leaves / "train", "--backbone", tiny_vit, "--config", config
    run_command(*arguments, "--seeds", 1)
    output = capsys.readouterr().out
    assert "10 photos" in output and "paper - plain" in output and "default - paper" in output
    run_command(*arguments, "--seeds", 1, "--json")
    result = json.loads(capsys.readouterr().out)
    assert list(result["variants"]) == ["plain", "paper", "default"]


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        (["plain"], "at least two"),
        (["plain", "best"], "Unknown variant"),
        (["paper", "Paper"], "Two"),
    ],
)
def test_compare_rejects_invalid_variants(leaves, variants, message):
    with pytest.raises(tepal.TepalError, match=message):
        tepal.compare(leaves, variants)


def test_compare_trains_each_method_with_only_its_common_settings(
    leaves, tiny_vit, tmp_path, train_spy
):
    config = SMALL_FISHER_CONFIG | {"subclasses": "off"}
    options = {"config": config, "backbone": tiny_vit, "folder": tmp_path}
    tepal.compare(leaves, ["frozen", "fisher"], seeds=1, **options)
    frozen_config, fisher_config = (call.args[1].config for call in train_spy.call_args_list)
    assert frozen_config == {"method": "frozen", "backbone": str(tiny_vit), "subclasses": "off"}
    assert fisher_config == SMALL_FISHER_CONFIG | {"method": "fisher"}


@pytest.mark.parametrize(
    ("variants", "config", "message"),
    [
        (["frozen", "fisher"], {"epochs": 1}, "Variant frozen .* has no setting 'epochs'"),
        (["fisher", "run1"], {"subclasses": "off"}, "Variant fisher .* no setting 'subclasses'"),
        (["frozen", "fisher"], {"preset": "paper"}, "Variant frozen .* has no preset 'paper'"),
    ],
)
def test_compare_rejects_common_setting_that_no_method_has(
    leaves, train_spy, variants, config, message
):
    with pytest.raises(tepal.TepalError, match=message):
        tepal.compare(leaves, variants, config=config)
    train_spy.assert_not_called()


@pytest.mark.usefixtures("routing_needs_subclasses")
def test_compare_rejects_common_setting_that_every_variant_disables(
    leaves, train_spy, write_variant
):
    variants = [write_variant(name, method="frozen", subclasses="off") for name in ("a", "b")]
    with pytest.raises(tepal.TepalError, match=r"Variant a .* routing has no effect without sub"):
        tepal.compare(leaves, variants, config={"routing": "organ"})
    train_spy.assert_not_called()


@pytest.mark.usefixtures("routing_needs_subclasses")
def test_read_variants_omits_common_setting_that_a_variant_disables(write_variant):
    variants = ["frozen", write_variant("single", method="frozen", subclasses="off")]
    settings = read_variant_settings(variants, routing="organ")
    assert settings["frozen"]["routing"] == "organ" and "routing" not in settings["single"]


def test_read_variants_passes_common_setting_to_each_method_that_has_it():
    settings = read_variant_settings(["frozen", "default", "fisher"], subclasses="off", epochs=1)
    assert [config.get("subclasses") for config in settings.values()] == ["off", "off", None]
    assert [config.get("epochs") for config in settings.values()] == [None, 1, None]


def test_read_variants_keeps_named_preset_over_common_preset(write_variant):
    variants = ["plain", "default", write_variant("short", epochs=1)]
    settings = read_variant_settings(variants, preset="paper")
    assert [config["preset"] for config in settings.values()] == ["default", "default", "paper"]


@pytest.mark.parametrize(
    ("variants", "options", "name"),
    [
        (["plain", "default"], {"config": {"preset": "paper"}}, "preset"),
        (["plain", "fisher"], {"config": {"subclasses": "auto"}}, "subclasses"),
        (["table2"], {"config": {"fusion": "early"}}, "fusion"),
        (["frozen", "fisher"], {"config": {"method": "fgdcc"}}, "method"),
        (["run1", "run2"], {"weights": "weights.pth"}, "--weights"),
        (["run1", "run2"], {"device": "cuda"}, "--device cuda"),
    ],
)
def test_read_variants_rejects_common_setting_that_no_variant_uses(variants, options, name):
    with pytest.raises(tepal.TepalError, match=f"{name} has no effect: every variant"):
        read_variants(variants, TrainingOptions("photos", **options))


def test_read_variants_accepts_common_settings_that_variants_repeat():
    settings = read_variant_settings(["plain", "default"], method="fgdcc", preset="default")
    assert [config["preset"] for config in settings.values()] == ["default", "default"]


def test_read_variants_passes_weights_only_to_variants_with_backbone():
    options = read_variants(["frozen", "fisher"], TrainingOptions("photos", weights="weights.pth"))
    assert [variant.weights for variant in options.values()] == ["weights.pth", None]


def test_split_records_excludes_val_observation_with_rotated_training_photo(leaves, tmp_path):
    train_paths = sorted(leaves.glob("train/star leaf/*")) + sorted(leaves.glob("train/round*/*"))
    for orientation in 1, 6:  # the same image data
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.open(leaves / "test/star leaf/0.jpg").save(tmp_path / f"{orientation}.jpg", exif=exif)
    independent_record = PhotoRecord(leaves / "test/star leaf/2.jpg", "star leaf", "val")
    records = [
        *(PhotoRecord(path, path.parent.name) for path in train_paths),
        PhotoRecord(tmp_path / "1.jpg", "star leaf"),
        PhotoRecord(tmp_path / "6.jpg", "star leaf", "val", observation="a"),
        PhotoRecord(leaves / "test/star leaf/1.jpg", "star leaf", "val", observation="a"),
        independent_record,
    ]
    split = split_records(records, tmp_path, use_test=True, split_by="observation")
    assert [record.path for record in split.scored_records] == [independent_record.path]
