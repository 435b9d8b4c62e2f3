"""`quality` selects a network from the data, and a model stores that network once."""

import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import TINY_VIT_ARGUMENTS, compute_cosines, read_files, save_network
from safetensors.numpy import load

import tepal
from tepal.backbones import quality, registry
from tepal.backbones.encoder import BackboneEncoder
from tepal.backbones.preparation import prepare_backbone
from tepal.backbones.quality import QUALITY_LEVELS, select_affordable_level
from tepal.backbones.torch.engine import Embedder
from tepal.methods.frozen import training

WIDTHS = {"dinov2-small": 32, "dinov2-base": 48, "dinov2-large": 64}


@pytest.fixture(scope="module")
def tiny_entries(tmp_path_factory):
    """A registry entry with random weights for each DINOv2 size."""
    entries = {}
    for name, width in WIDTHS.items():
        directory = tmp_path_factory.mktemp("weights") / name
        arguments = {"img_size": 224, "patch_size": 56, "embed_dim": width, "depth": 2}
        save_network(directory, "vit_small_patch14_dinov2", num_heads=2, **arguments)
        entry = registry.BUILTIN_BACKBONES[name]
        entries[name] = replace(entry, source=directory, layout=registry.VitLayout(2))
    return entries


@pytest.fixture
def tiny_levels(tiny_entries, monkeypatch):
    for name, entry in tiny_entries.items():
        monkeypatch.setitem(registry._BACKBONES, name, entry)


def get_network(model):
    spec = model.parts.encoder_state.spec
    return spec.name, spec.size


@pytest.mark.parametrize(
    ("photo_count", "expected"),
    [
        (2, ("dinov2-large", 336)),
        (700, ("dinov2-large", 336)),
        (800, ("dinov2-large", 224)),
        (1800, ("dinov2-large", 224)),
        (2000, ("dinov2-base", 224)),  # the fast pass counts too
        (5500, ("dinov2-base", 224)),
        (6000, ("dinov2-small", 224)),
        (300_000, ("dinov2-small", 224)),
    ],
)
def test_select_affordable_level(photo_count, expected):
    assert select_affordable_level(photo_count)[:2] == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("dinov2-large", 336)),
        ({"quality": "fast"}, ("dinov2-small", 224)),
        ({"size": 112}, ("dinov2-small", 112)),
        ({"quality": "best", "size": 112}, ("dinov2-large", 112)),
        ({"quality": "best", "backbone": "dinov2-base"}, ("dinov2-base", 224)),
        ({"config": {"backbone": "dinov2-small"}}, ("dinov2-small", 224)),
    ],
    ids=str,
)
def test_options_select_network_for_hard_photos(options, expected, ambiguous_table, tiny_levels):
    assert get_network(tepal.train(ambiguous_table, **options)) == expected


def test_auto_keeps_fast_network_only_above_sufficient_accuracy(leaves, tiny_levels, monkeypatch):
    accuracy = tepal.train(leaves, quality="fast").estimate.macro_top1
    monkeypatch.setattr(training, "SUFFICIENT_ACCURACY", accuracy - 0.001)
    assert get_network(tepal.train(leaves)) == ("dinov2-small", 224)
    assert get_network(tepal.train(leaves, quality="best")) == ("dinov2-large", 336)
    monkeypatch.setattr(training, "SUFFICIENT_ACCURACY", accuracy)
    assert get_network(tepal.train(leaves)) == ("dinov2-large", 336)


def test_auto_gives_model_of_its_network_and_announces_it(
    ambiguous_table, tiny_levels, tmp_path, caplog
):
    with caplog.at_level(logging.INFO, "tepal"):
        tepal.train(ambiguous_table).save(tmp_path / "auto")
    assert "Using dinov2-large at 336 pixels: " in caplog.text
    assert "up to about 1 minute for 48 photos" in caplog.text
    assert caplog.text.count("Found 7 species") == 1
    tepal.train(ambiguous_table, backbone="dinov2-large", size=336).save(tmp_path / "named")
    assert read_files(tmp_path / "auto") == read_files(tmp_path / "named")


def test_auto_counts_background_photos(ambiguous_table, leaves, tiny_levels, monkeypatch, tmp_path):
    (tmp_path / "other/weed").mkdir(parents=True)
    for index, path in enumerate(sorted(leaves.glob("test/*/*")) * 2):
        (tmp_path / f"other/weed/{index}.jpg").write_bytes(path.read_bytes() + bytes(index))
    monkeypatch.setattr(quality, "AUTO_BUDGET", 48 * (QUALITY_LEVELS[-1].cost + 1))
    assert get_network(tepal.train(ambiguous_table)) == ("dinov2-large", 336)
    model = tepal.train(ambiguous_table, background=tmp_path / "other")
    assert get_network(model) == ("dinov2-large", 224)


def test_unavailable_network_stops_best_but_not_auto(
    ambiguous_table, tiny_levels, tiny_entries, monkeypatch, tmp_path, caplog
):
    entry = replace(tiny_entries["dinov2-large"], source=tmp_path / "missing")
    monkeypatch.setitem(registry._BACKBONES, "dinov2-large", entry)
    assert get_network(tepal.train(ambiguous_table)) == ("dinov2-small", 224)
    assert "Keeping the fast network" in caplog.text
    with pytest.raises(tepal.TepalError, match="dinov2-large"):
        tepal.train(ambiguous_table, quality="best")


def test_invalid_quality_is_refused(leaves):
    with pytest.raises(tepal.TepalError, match="quality must be"):
        tepal.train(leaves, quality="Fastest")
    with pytest.raises(tepal.TepalError, match="fisher method takes no quality"):
        tepal.train(leaves, method="fisher", quality="best")


@pytest.mark.parametrize("float32", [False, True])
def test_model_stores_block_weights_only_for_float32(float32, leaves, tiny_vit, tmp_path):
    tepal.train(leaves, backbone=tiny_vit, float32=float32).save(tmp_path / "model")
    files = tmp_path.glob("model/backbone-*")
    names = {name for path in files for name in load(path.read_bytes())}
    assert "pos_embed" in names
    assert any(name.startswith("blocks.") for name in names) == float32
    photos = sorted(leaves.glob("test/*/0.jpg"))
    exact = BackboneEncoder(prepare_backbone(tiny_vit), float32=True)
    expected = np.array([photo.vector for photo in exact.encode(photos)], np.float32)
    actual = tepal.load(tmp_path / "model", float32=True).embed(photos)
    assert compute_cosines(actual, expected).min() > (0.999999 if float32 else 0.999)


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("vit_small_patch14_reg4_dinov2", {}),
        ("vit_huge_patch14_gap_224", {}),
        ("vit_large_patch14_clip_quickgelu_224", {}),
        ("vit_small_patch16_224", {"qkv_bias": False}),
    ],
)
def test_torch_network_is_recovered_from_graph(architecture, arguments, tmp_path):
    save_network(tmp_path, architecture, **TINY_VIT_ARGUMENTS | arguments)
    backbone = prepare_backbone(tmp_path)
    stored = backbone.drop_block_weights()
    assert (stored.weights.name == backbone.weights.name) == ("qkv_bias" in arguments)
    pixels = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (3, 56, 56, 3), np.uint8))
    with torch.inference_mode():
        expected, actual = (Embedder.from_backbone(each)(pixels) for each in (backbone, stored))
    assert compute_cosines(actual.numpy(), expected.numpy()).min() > 0.9995


@pytest.mark.parametrize("size", ["base", "large"])
def test_larger_network_weights_its_early_features_like_its_output(leaves, tmp_path, size):
    save_network(tmp_path / size, f"vit_{size}_patch14_dinov2", **TINY_VIT_ARGUMENTS)
    tepal.train(leaves, backbone=tmp_path / size).save(tmp_path / "model")
    [vector] = tepal.load(tmp_path / "model").embed(leaves / "test/star leaf/0.jpg")
    norms = np.linalg.norm(vector[: 4 * 64].reshape(4, 64), axis=1)
    assert norms / norms[0] == pytest.approx([1, 1, 1, 0.3], abs=0.01)
