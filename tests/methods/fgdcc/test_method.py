import csv
import json

import numpy as np
import pytest
from helpers import save_network, write_table
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tepal
from tepal.datasets.labels import group_by_label
from tepal.datasets.splits import select_validation_photos
from tepal.heads.subclasses import SubclassAssignment
from tepal.heads.validation import ValidationResult
from tepal.methods.fgdcc.gate import is_reliable_gain


@pytest.fixture
def train_model(leaves, tiny_vit, tmp_path):
    def train(source=leaves, backbone=tiny_vit, **config):
        options = {"backbone": backbone, "config": config, "run_folder": tmp_path / "run"}
        return tepal.train(source, method="fgdcc", **options)

    return train


def read_curves(run_directory):
    with (run_directory / "curves.csv").open() as file:
        return list(csv.DictReader(file))


def write_labels(directory, paths):
    rows = [(path, path.parent.name) for path in paths]
    return write_table(directory / "labels.csv", "path species", rows)


def test_paper_preset_learns_and_logs_curves(train_model, leaves, tmp_path):
    augmentation = {"least_crop": 0.9, "randaugment": 0.0, "erasing": 0.0}
    model = train_model(preset="paper", epochs=15, batch=16, learning_rate=3e-3, **augmentation)
    assert tepal.evaluate(model, leaves).top1 > 0.6
    rows, events = read_curves(tmp_path / "run"), EventAccumulator(str(tmp_path / "run")).Reload()
    assert len(rows) == 15
    for name in "top1", "subclass_loss", "reconstruction_loss", "kmeans_loss", "empty_k5":
        expected = [float(row[name]) for row in rows]
        assert [event.value for event in events.Scalars(name)] == pytest.approx(expected, 1e-4)
    assert float(rows[-1]["reconstruction_loss"]) < float(rows[0]["reconstruction_loss"])


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize(
    "settings",
    [
        {"reduction": "pca", "k_by": "cosine", "head": "product", "route": "predicted"},
        {"reduction": "none", "k_by": "loss", "head": "product", "views": "training"},
        {
            "reduction": "autoencoder",
            "k_by": "silhouette",
            "head": "hierarchical",
            "views": "clean",
        },
        {"k_by": "inertia", "look_price": 0.1, "start": "frozen", "hold_out": False},
        {"subclasses": "off"},
    ],
)
def test_every_setting_gives_loadable_model(train_model, leaves, tmp_path, preset, settings):
    """One species has a single photo and one has two, which is too few for most K."""
    paths = sorted(leaves.glob("train/*/*"))[7:-6]
    has_subclasses = "subclasses" not in settings
    if has_subclasses:
        settings = settings | {"cluster_every": 1}
    if "hold_out" not in settings:
        settings = settings | {"keep_better": False}
    model = train_model(write_labels(tmp_path, paths), preset=preset, epochs=2, **settings)
    model.save(tmp_path / "model")
    loaded = tepal.load(tmp_path / "model")
    assert loaded.encoder.engine.name == "onnx" and loaded.parts.settings["fine_tuned"]
    assert loaded.identify(paths[:3]) == model.identify(paths[:3])
    assert np.isfinite(loaded.log_probabilities(loaded.embed(paths))).all()
    is_product = settings.get("head", "product" if preset == "default" else "") == "product"
    subclass_count = len(loaded.parts.classifier.head.subclass_species)
    assert (subclass_count > 6) == (is_product and has_subclasses)
    assert bool(read_curves(tmp_path / "run")[0]["empty_k2"]) == has_subclasses
    assert str(tmp_path.parent) not in json.dumps(loaded.parts.settings)


def test_kmeans_penalty_does_not_collapse_codes(create_trainer):
    trainer = create_trainer(preset="paper", batch=8, epochs=12, blocks=1)
    for step, micro_batches in enumerate(trainer.loader.iterate_steps(range(trainer.step_count))):
        trainer.run_step(step, micro_batches)
        variance = trainer.accumulators["bank"][:-1].var(dim=0).mean()  # a LayerNorm limits it to 1
        epoch, step_in_epoch = divmod(step + 1, trainer.loader.steps_per_epoch)
        if not step_in_epoch:
            trainer.finish_epoch(epoch)
    assert variance > 0.03


def test_worse_validation_returns_frozen_model(train_model, model, leaves, caplog):
    caplog.set_level("INFO", "tepal")
    fallback = train_model(learning_rate=1.0, epochs=1)
    assert "the model is the frozen one" in caplog.text
    assert fallback.identify(leaves / "test") == model.identify(leaves / "test")


def test_validation_is_better_only_in_both_accuracy_and_brier_score():
    labels = np.arange(40) % 2

    def validate_margins(margins):
        scores = np.eye(2, dtype=np.float32)[labels] * np.array(margins, np.float32)[:, None]
        return ValidationResult.from_scores(scores, labels, np.bincount(labels))

    baseline = validate_margins([-0.1] * 4 + [9] * 36)
    assert validate_margins([-0.1] * 1 + [9] * 39).is_better_in_both_metrics(baseline)
    assert not validate_margins([-0.01] * 4 + [20] * 36).is_better_in_both_metrics(baseline)
    assert not validate_margins([-9] * 3 + [0.1] * 37).is_better_in_both_metrics(baseline)


def test_empty_validation_set_returns_frozen_model(train_model, leaves, tmp_path, caplog):
    model = train_model(write_labels(tmp_path, leaves.glob("train/*/0.jpg")))
    assert not model.parts.settings["fine_tuned"] and "Keeping the frozen model" in caplog.text


def test_select_validation_photos_uses_val_split_and_keeps_training_photos():
    labels, rng = np.array([0, 0, 0, 1, 1, 2]), np.random.default_rng(0)
    is_val = np.array([0, 1, 1, 0, 1, 1], bool)
    for groups, expected in (np.arange(6), [1, 2, 4]), (np.array([0, 0, 1, 2, 3, 4]), [2, 4]):
        mask = select_validation_photos(labels, groups, is_val, rng=rng)
        assert np.flatnonzero(mask).tolist() == expected
    labels, groups = np.arange(600) // 60, np.arange(600) // 3
    mask = select_validation_photos(labels, groups, groups == 0, rng=rng)
    assert mask.sum() == 120 and not set(groups[mask]) & set(groups[~mask])


def test_convolutional_backbone_is_rejected(train_model, tmp_path):
    save_network(tmp_path / "resnet", "test_resnet")
    with pytest.raises(tepal.TepalError, match="plain Vision Transformers"):
        train_model(backbone=tmp_path / "resnet")


def test_paper_preset_without_method_suggests_fgdcc(leaves):
    with pytest.raises(tepal.TepalError, match="use --method fgdcc"):
        tepal.train(leaves, preset="paper")


def test_run_directory_with_unrelated_files_is_rejected(train_model, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/curves.csv").write_text("user data")
    with pytest.raises(tepal.TepalError, match="not a Tepal run"):
        train_model()


def test_nan_logits_give_zero_accuracy(create_trainer):
    trainer = create_trainer()
    for parameter in trainer.model.classifiers.parameters():
        parameter.data.fill_(np.nan)
    assert set(trainer.compute_accuracies().values()) == {0}


def test_gain_on_common_looks_is_unreliable_if_rare_looks_are_forgotten():
    labels = np.arange(200) % 2
    looks = labels + 2 * (np.arange(200) >= 180)  # each species has 90 common and 10 rare photos
    subclasses = SubclassAssignment(group_by_label(looks), np.array([0, 1, 0, 1]))

    def validate_errors(error_indices):
        predictions = np.where(np.isin(np.arange(200), error_indices), 1 - labels, labels)
        scores = 5 * np.eye(2, dtype=np.float32)[predictions]
        return ValidationResult.from_scores(scores, labels, np.bincount(labels))

    frozen, forgetful = validate_errors(range(20)), validate_errors(range(180, 188))
    assert forgetful.is_better_in_both_metrics(frozen)
    assert not is_reliable_gain(frozen, forgetful, subclasses, np.arange(200))
    assert is_reliable_gain(frozen, validate_errors(range(8)), subclasses, np.arange(200))
