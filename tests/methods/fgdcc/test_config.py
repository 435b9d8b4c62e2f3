import pytest

import tepal
from tepal.methods.fgdcc.config import PRESETS, FgdccConfig
from tepal.methods.options import TrainingOptions
from tepal.methods.resolution import resolve_options

AUTOENCODER_CHANGES = {
    "reconstruction": "l2",
    "kmeans_weight": 2.0,
    "noise": 0.5,
    "autoencoder_rate": 0.1,
}
SUBCLASS_CHANGES = {
    "head": "hierarchical",
    "route": "predicted",
    "k_by": "cosine",
    "look_price": 0.01,
    "cluster_every": 1,
    "reduction": "pca",
    "code": 384,
}
# Settings, and changes to them that have no effect, with the reason that the error gives
INEFFECTIVE_CASES = [
    ({"subclasses": "off"}, SUBCLASS_CHANGES | AUTOENCODER_CHANGES, "with subclasses = 'off'"),
    ({"subclasses": "off", "emphasis": 0}, {"views": "training"}, "with subclasses = 'off'"),
    ({"subclasses": "off", "preset": "paper"}, {"views": "clean"}, "with subclasses = 'off'"),
    ({"reduction": "pca"}, AUTOENCODER_CHANGES, "without reduction = 'autoencoder'"),
    ({"look_price": 0.01}, AUTOENCODER_CHANGES, "without reduction = 'autoencoder'"),
    ({"look_price": 0.01}, {"code": 384}, "with reduction = 'none'"),
    ({"k_by": "silhouette"}, {"look_price": 0.01}, "without k_by = 'inertia'"),
    (
        {"preset": "paper", "autoencoder_rate": 0},
        {"kmeans_weight": 2.0},
        "with autoencoder_rate = 0",
    ),
    ({"hold_out": False}, {"keep_better": True}, "with hold_out = false"),
    ({"warmup": 0}, {"first_rate": 0.5}, "with warmup = 0"),
    ({"blocks": 1}, {"drop_path": 0.5}, "with blocks = 1"),
]
DISABLED_CASES = [{"hold_out": False, "keep_better": False}, {"blocks": 1, "drop_path": 0.0}]


def resolve_config(settings, **options):
    return resolve_options(TrainingOptions("photos", method="fgdcc", config=settings, **options))[1]


@pytest.mark.parametrize(("settings", "changes", "reason"), INEFFECTIVE_CASES)
def test_ineffective_setting_is_rejected(settings, changes, reason):
    resolve_config(settings)
    for key, value in changes.items():
        with pytest.raises(tepal.TepalError, match=f"config: {key} has no effect {reason}"):
            resolve_config(settings | {key: value})


@pytest.mark.parametrize("settings", DISABLED_CASES)
def test_ineffective_setting_is_accepted_if_false_or_zero(settings):
    config = resolve_config(settings)
    assert config.find_ineffective_keys().keys() & settings.keys()
    assert config.to_settings().items() >= settings.items()


@pytest.mark.parametrize(
    ("settings", "changes"),
    [*(case[:2] for case in INEFFECTIVE_CASES), ({"hold_out": False}, {"keep_better": False})],
)
def test_ineffective_setting_does_not_change_training(
    create_trainer, monkeypatch, settings, changes
):
    def compute_final_weights(settings):
        trainer = create_trainer(epochs=2, batch=24, **settings)
        steps_per_epoch = trainer.loader.steps_per_epoch
        for step, batches in enumerate(trainer.loader.iterate_steps(range(trainer.step_count))):
            trainer.run_step(step, batches)
            if step + 1 == steps_per_epoch:
                trainer.finish_epoch(1)
        tensors = trainer.to_tensors(is_finished=True)
        return {name: tensor.numpy().tobytes() for name, tensor in tensors.items()}

    monkeypatch.setattr(FgdccConfig, "find_ineffective_keys", lambda _: {})
    assert compute_final_weights(settings | changes) == compute_final_weights(settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "paper", "backbone": "dinov2-small", "reconstruction": "l2", "k_by": "cosine"},
        {"preset": "paper", "subclasses": "off"},
        {"preset": "paper", "reduction": "pca", "code": 384},
        {"preset": "paper", "k_by": "inertia", "look_price": 0.1, "emphasis": 0},
        {"reduction": "autoencoder", "code": 384} | AUTOENCODER_CHANGES,
        {"subclasses": "off", "views": "training"},  # this disables the emphasis
        {"subclasses": "off", "views": "training", "emphasis": 0, "top_up": 10},
        {"preset": "paper", "subclasses": "off", "views": "clean", "emphasis": 0.5},
    ],
)
def test_effective_settings_are_accepted(settings):
    preset = PRESETS[settings.get("preset", "default")]
    expected = {key: value for key, value in (preset | settings).items() if key != "preset"}
    assert resolve_config(settings).to_settings().items() >= expected.items()


def test_subclasses_option_makes_config_setting_ineffective():
    with pytest.raises(tepal.TepalError, match="k_by has no effect with subclasses = 'off'"):
        resolve_config({"k_by": "cosine"}, subclasses="off")


def test_emphasis_is_rejected_with_training_views():
    with pytest.raises(tepal.TepalError, match="Remove emphasis"):
        resolve_config({"preset": "paper", "emphasis": 0.5})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "no setting 'epoch'. Did you mean epochs"),
        ("min_crop_area = 0.5", "no setting 'min_crop_area'"),
        ("[optimizer]\nclip = 1", "no setting 'optimizer'"),
        ("epochs = 0", "epochs must be greater than or equal to 1 or 'auto', not 0"),
        ("least_crop = 0", "least_crop must be greater than 0, not 0"),
        ("head = 'flat'", "head must be 'product' or 'hierarchical', not 'flat'"),
        ("learning_rate = nan", "learning_rate must be a finite number"),
        ("preset = 'best'", "has no preset 'best'"),
        ("epochs: 3", "Cannot read .*TOML"),
        ("\ufeffblocks = 9", "the backbone has 4"),
    ],
)
def test_invalid_config_error_names_cause(leaves, tiny_vit, tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text, encoding="utf-8")
    with pytest.raises(tepal.TepalError, match=message):
        tepal.train(leaves, method="fgdcc", backbone=tiny_vit, config=tmp_path / "config.toml")
