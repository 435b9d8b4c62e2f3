import pytest

import tepal
from tepal.methods.fisher.config import EmbeddingConfig, FisherConfig
from tepal.methods.options import TrainingOptions
from tepal.methods.resolution import resolve_options
from tepal.methods.variants import read_variants

EMBEDDING_DEFAULTS = {"latent_width": 64, "offset": 18} | EmbeddingConfig().to_settings()


def resolve_config(**options):
    return resolve_options(TrainingOptions("photos", method="fisher", **options))[1]


def test_config_keeps_key_order_of_comparison_cache():
    expected = """descriptors sheet_descriptors natural_descriptors routing fusion size patches step
        mirror root least_contrast pca_width latent_width offset samples ridge whitening linear_gain
        photo_spread limit unit refine_epochs gaussians bands centre focus softness evening"""
    assert list(FisherConfig.from_settings({}).to_settings()) == expected.split()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"config": {"descriptors": ["surf:2"]}}, "descriptors must be a list such as"),
        ({"config": {"patches": [10]}}, "patches must be a multiple of 4"),
        ({"config": {"gausians": 8}}, "Did you mean gaussians"),
        ({"config": {"stride": 8}}, "no setting 'stride'"),
        ({"config": {"step": 1, "size": 1000}}, "limit is 100,000"),
        ({"preset": "paper"}, "run1"),
        ({"backbone": "dinov2-small"}, "takes no backbone"),
    ],
)
def test_train_error_names_invalid_setting(leaves, options, message):
    with pytest.raises(tepal.TepalError, match=message):
        tepal.train(leaves, method="fisher", **options)


def test_train_command_rejects_subclasses(run_cli, leaves, tmp_path):
    model_directory = tmp_path / "model"
    run = run_cli(
        "train", leaves, "-o", model_directory, "--method", "fisher", "--subclasses", "off"
    )
    assert run.returncode != 0 and not model_directory.exists()
    assert "The fisher method takes no subclasses" in run.stderr


@pytest.mark.parametrize(
    ("setting", "disabling_settings", "enabling_settings", "reason"),
    [
        *(
            ({key: default}, {"descriptors": ["sift:pca"]}, {"descriptors": ["sift:1"]}, ":pca")
            for key, default in EMBEDDING_DEFAULTS.items()
        ),
        ({"offset": 12}, {}, {"descriptors": ["sift:0", "sift:2"]}, "neighbours"),
        ({"refine_epochs": 5}, {"pca_width": 63}, {"pca_width": 64}, "latent_width exceeds"),
        (
            {"refine_epochs": 5},
            {"descriptors": ["self-similarity:2"]},
            {"descriptors": ["self-similarity:2"], "latent_width": 40},
            "latent_width exceeds",
        ),
        ({"root": True}, {"descriptors": ["colour:0"]}, {}, "SIFT"),
        ({"sheet_descriptors": ["sift:1"]}, {}, {"routing": "background"}, "without routing"),
        ({"natural_descriptors": ["sift:1"]}, {}, {"routing": "organ"}, "without routing"),
        (
            {"fusion": "early"},
            {"descriptors": ["sift:1"]},
            {"descriptors": ["sift:1", "colour:0"]},
            "with one descriptor",
        ),
        ({"least_contrast": 0.1}, {"descriptors": ["self-similarity:0"]}, {}, "SIFT"),
        ({"softness": 2.0}, {"gaussians": 1}, {"gaussians": 2}, "gaussians = 1"),
        ({"evening": 0.2}, {"gaussians": 1}, {"gaussians": 2}, "gaussians = 1"),
    ],
)
def test_setting_is_rejected_only_if_ineffective(
    setting, disabling_settings, enabling_settings, reason
):
    [key] = setting
    with pytest.raises(tepal.TepalError, match=f"{key} has no effect .*{reason}"):
        resolve_config(config=disabling_settings | setting)
    assert resolve_config(config=enabling_settings | setting).to_settings()[key] == setting[key]
    resolve_config(config=disabling_settings)  # the default of `key` is no error


def test_domain_descriptors_make_setting_effective_only_with_routing():
    settings = {"descriptors": ["sift:pca"], "ridge": 1.0}
    assert resolve_config(preset="run2", config=settings).embedding.ridge == 1
    with pytest.raises(tepal.TepalError, match="ridge has no effect"):
        resolve_config(preset="run1", config=settings)


@pytest.mark.parametrize("preset", ["default", "run1", "run2", "run3"])
def test_descriptor_variants_receive_only_effective_common_settings(preset):
    common = TrainingOptions("photos", config={"preset": preset, "latent_width": 8, "offset": 12})
    variants = read_variants(["table2"], common)
    projections = {name: resolve_options(variants[name])[1].projection for name in variants}
    assert [
        (projections[name].latent_width, projections[name].neighbour_offset)
        for name in ("sift:pca", "sift:0", "sift:1")
    ] == [(64, 18), (8, 18), (8, 12)]
