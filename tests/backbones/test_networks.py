"""Compare each kind of backbone with the library that defines it."""

import json
import subprocess
import sys
from dataclasses import replace

import huggingface_hub
import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from helpers import TINY_VIT_ARGUMENTS, compute_cosines, randomize_parameters, save_network
from PIL import Image
from safetensors.torch import save_file

import tepal
from tepal import TepalError
from tepal.backbones import registry
from tepal.backbones.encoder import BackboneEncoder
from tepal.backbones.preparation import prepare_backbone
from tepal.backbones.registry import (
    BUILTIN_BACKBONES,
    IMAGENET_NORMALIZATION,
    SHORT_NAMES,
    Normalization,
    PretrainedBackbone,
    VitLayout,
    register_backbone,
)
from tepal.backbones.torch import conversion
from tepal.images.decoding import decode_photo

SOURCES = {name: entry.source for name, entry in BUILTIN_BACKBONES.items()}


@pytest.fixture(scope="module")
def photos(leaves):
    return [Image.open(path) for path in sorted(leaves.glob("test/*/0.jpg"))]


def assert_matches(backbone, oracle, photos, *, min_cosine, projection=None):
    """Assert that the float32 engine reproduces `oracle`, and the graph all of its features."""
    spec = backbone.spec
    pixels = np.stack([decode_photo(photo, spec.size) for photo in photos])
    normalized = torch.tensor((pixels / 255 - spec.mean) / spec.std).permute(0, 3, 1, 2)
    with torch.inference_mode():
        expected = oracle(normalized.float()).numpy()
    torch_engine = BackboneEncoder(backbone, float32=True).engine
    features = np.concatenate([torch_engine.run(photo[None]) for photo in pixels])
    actual = features[:, 0] if projection is None else features[:, 0] @ projection
    assert compute_cosines(actual, expected).min() > 0.9999
    onnx_engine = BackboneEncoder(backbone).engine
    assert onnx_engine.name == "onnx"
    assert compute_cosines(onnx_engine.run(pixels), features).min() > min_cosine


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("vit_small_patch14_dinov2", {}),
        ("vit_small_patch14_reg4_dinov2", {}),
        ("vit_huge_patch14_gap_224", {}),
        ("vit_large_patch14_clip_quickgelu_224", {}),
        ("vit_small_patch16_224", {"global_pool": "avg", "qkv_bias": False}),
        ("vit_small_patch16_224", {"act_layer": "gelu_tanh", "depth": 2}),
    ],
)
def test_int8_graph_matches_plain_vit(architecture, arguments, tmp_path, photos):
    network = save_network(tmp_path, architecture, **TINY_VIT_ARGUMENTS | arguments)
    backbone = prepare_backbone(tmp_path)
    assert b"MatMulIntegerToFloat" in backbone.graph.read()
    assert_matches(backbone, network, photos, min_cosine=0.998)


def test_int8_graph_tolerates_outlier_activation(tmp_path, photos):
    network = save_network(tmp_path, "vit_small_patch14_reg4_dinov2", **TINY_VIT_ARGUMENTS)
    mlp = network.blocks[0].mlp
    network.reg_token.data[0, 0, 5] = 500
    mlp.fc1.weight.data[0], mlp.fc1.bias.data[0], mlp.fc2.weight.data[:, 0] = 0, -1500, 0
    mlp.fc1.weight.data[0, 5] = 400
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    backbone = prepare_backbone(tmp_path)
    assert b"MatMulIntegerToFloat" in backbone.graph.read()
    assert_matches(backbone, network, photos, min_cosine=0.998)


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [("test_resnet", {}), ("vit_small_patch16_224", TINY_VIT_ARGUMENTS | {"qk_norm": True})],
)
def test_float32_graph_matches_network_and_has_no_local_paths(
    architecture, arguments, tmp_path, photos
):
    network = save_network(tmp_path, architecture, **arguments)
    backbone = prepare_backbone(tmp_path / "model.safetensors")
    assert_matches(backbone, network, photos, min_cosine=0.9999)
    assert b"site-packages" not in backbone.graph.read()
    assert str(tmp_path.parent) not in json.dumps(backbone.to_json())


def test_encoder_falls_back_to_torch_without_accurate_graph(tmp_path, monkeypatch, photos):
    monkeypatch.setattr(conversion, "MIN_COSINE_SIMILARITY", 2)
    save_network(tmp_path, "vit_small_patch14_dinov2", **TINY_VIT_ARGUMENTS | {"depth": 1})
    encoder = BackboneEncoder(prepare_backbone(tmp_path))
    assert encoder.engine.name == "torch-cpu-float32"
    assert next(encoder.encode(photos)).vector.shape == (64,)


@pytest.fixture
def target_encoder(tmp_path):
    """Save `ijepa.pth.tar` in the authors' layout, with a different context encoder."""
    architecture = SOURCES["ijepa-huge"].partition(".")[0]
    networks = {
        key: randomize_parameters(
            timm.create_model(architecture, num_classes=0, **TINY_VIT_ARGUMENTS), seed
        )
        for seed, key in enumerate(["encoder", "target_encoder"], 1)
    }
    checkpoint = {key: network.state_dict(prefix="module.") for key, network in networks.items()}
    torch.save(checkpoint | {"predictor": {}, "epoch": 900}, tmp_path / "ijepa.pth.tar")
    return networks["target_encoder"]


def test_ijepa_weights_file_loads_target_encoder(target_encoder, tmp_path, photos):
    save_network(tmp_path / "layout", SOURCES["ijepa-huge"].partition(".")[0], **TINY_VIT_ARGUMENTS)
    backbone = prepare_backbone(tmp_path / "layout", weights=tmp_path / "ijepa.pth.tar")
    assert_matches(backbone, target_encoder, photos, min_cosine=0.998)


@pytest.mark.parametrize(
    ("name", "file_name"),
    [
        ("ijepa-huge", "IN22K-vit.h.14-900e.pth.tar"),
        ("vit_huge_patch14_gap_224", "IN1K-vit.h.14-300e.pth.tar"),
    ],
)
def test_ijepa_name_loads_target_encoder(
    name, file_name, target_encoder, tmp_path, photos, monkeypatch, empty_cache
):
    def download_local_copy(url, *arguments, **options):
        assert url.endswith(f"/{file_name}")
        torch.hub.download_url_to_file((tmp_path / "ijepa.pth.tar").as_uri(), *arguments, **options)

    monkeypatch.setattr(timm.models._hub, "download_url_to_file", download_local_copy)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    create_model = timm.create_model
    monkeypatch.setattr(
        timm,
        "create_model",
        lambda name, **options: create_model(name, **options | TINY_VIT_ARGUMENTS),
    )
    backbone = prepare_backbone(name, size=56)
    assert backbone.spec.licence == "cc-by-nc-4.0"
    assert_matches(backbone, target_encoder, photos, min_cosine=0.998)


def test_ijepa_loads_transformers_layout(tmp_path, photos, monkeypatch, caplog):
    sizes = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 2}
    config = transformers.IJepaConfig(
        image_size=56, patch_size=14, intermediate_size=100, layer_norm_eps=1e-6, **sizes
    )
    network = randomize_parameters(transformers.IJepaModel(config))
    network.save_pretrained(tmp_path)

    def download(repository, name, revision):
        assert repository == "facebook/ijepa_vith14_22k"
        return tmp_path / name

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    for name in tmp_path, "hf-hub:facebook/ijepa_vith14_22k":
        backbone = prepare_backbone(name)
        assert backbone.spec.licence == "cc-by-nc-4.0"
        assert_matches(
            backbone, lambda x: network(x).last_hidden_state.mean(1), photos, min_cosine=0.998
        )
    assert caplog.text.count("hold the context encoder") == 2


@pytest.mark.parametrize("quick_gelu", [False, True])
def test_open_clip_directory_matches_image_tower(quick_gelu, tmp_path, photos):
    vision = {"image_size": 56, "layers": 3, "width": 64, "head_width": 32, "patch_size": 14}
    text = {"context_length": 4, "vocab_size": 10, "width": 8, "heads": 1, "layers": 1}
    config = {"embed_dim": 16, "vision_cfg": vision, "text_cfg": text, "quick_gelu": quick_gelu}
    clip = randomize_parameters(open_clip.CLIP(**config))
    preprocess = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}
    description = {"model_cfg": config, "preprocess_cfg": preprocess}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(description))
    save_file(clip.state_dict(), tmp_path / "open_clip_model.safetensors")
    backbone = prepare_backbone(tmp_path)
    assert backbone.spec.mean == (0.4, 0.5, 0.6)
    projection = clip.visual.proj.detach().numpy()
    assert_matches(backbone, clip.encode_image, photos, min_cosine=0.998, projection=projection)


@pytest.mark.parametrize("name", [name for name in SOURCES if "hf-hub:" not in SOURCES[name]])
def test_builtin_entry_matches_timm_config(name):
    entry = BUILTIN_BACKBONES[name]
    config = timm.get_pretrained_cfg(entry.source)
    assert entry.source in timm.list_pretrained()
    assert entry.licence == config.license
    assert entry.normalization in (None, (config.mean, config.std))


def test_registry_imports_without_numpy():
    script = "import sys, tepal.backbones.registry; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.fixture
def restore_registry():
    yield
    for name in SHORT_NAMES - BUILTIN_BACKBONES.keys():
        del registry._BACKBONES[name]


@pytest.mark.parametrize(
    ("architecture", "pooling"),
    [
        ("vit_small_patch14_dinov2", "class"),
        ("vit_small_patch14_reg4_dinov2", "class"),
        ("vit_huge_patch14_gap_224", "patches"),
    ],
)
def test_registered_layout_is_prepared_without_torch(
    architecture, pooling, tmp_path, photos, monkeypatch, restore_registry
):
    arguments = {"img_size": 64, "patch_size": 8, "embed_dim": 96, "depth": 3, "num_heads": 3}
    network = save_network(tmp_path, architecture, **arguments)
    network.set_input_size((48, 48))
    layout = VitLayout(head_count=3, pooling=pooling)
    entry = PretrainedBackbone(tmp_path, "mit", 48, IMAGENET_NORMALIZATION, layout)
    register_backbone("Custom", entry)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", None)
        backbone = prepare_backbone("custom")
    assert "custom" in SHORT_NAMES
    assert (backbone.spec.licence, backbone.spec.size) == ("mit", 48)
    assert (
        backbone.spec.intermediate_features == prepare_backbone(tmp_path).spec.intermediate_features
    )
    assert_matches(backbone, network, photos, min_cosine=0.998)


def test_registered_entries_with_one_source_have_separate_cache_entries(tiny_vit, restore_registry):
    normalization = Normalization((0.1, 0.2, 0.3), (0.4, 0.5, 0.6))
    register_backbone("small", PretrainedBackbone(tiny_vit, "mit", 42))
    register_backbone("large", PretrainedBackbone(tiny_vit, "bsd", 70, normalization))
    specs = [prepare_backbone(name).spec for name in (tiny_vit, "small", "large")]
    assert [(spec.licence, spec.size) for spec in specs] == [
        ("cc0-1.0", 56),
        ("mit", 42),
        ("bsd", 70),
    ]
    assert (specs[2].mean, specs[2].std) == normalization


def test_registered_backbone_trains_a_model_that_loads_without_the_entry(
    tiny_vit, leaves, photos, tmp_path, restore_registry
):
    entry = PretrainedBackbone(tiny_vit, "mit", 56, IMAGENET_NORMALIZATION, VitLayout(head_count=2))
    register_backbone("custom", entry)
    model = tepal.train(leaves, backbone="custom")
    model.save(tmp_path / "model")
    del registry._BACKBONES["custom"]
    assert np.array_equal(tepal.load(tmp_path / "model").embed(photos), model.embed(photos))


def test_registry_rejects_invalid_entries(tmp_path, restore_registry):
    entry = PretrainedBackbone(tmp_path / "missing", "mit", 56)
    with pytest.raises(ValueError, match="'DINOv2-small' is already registered"):
        register_backbone("DINOv2-small", entry)
    with pytest.raises(ValueError, match="a layout but no normalization"):
        replace(entry, layout=VitLayout(head_count=2))
    register_backbone("custom", entry)
    with pytest.raises(TepalError, match=r"custom needs a config\.json in .*missing"):
        prepare_backbone("custom")


def test_prepare_backbone_prefers_directory_to_timm_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_network(
        tmp_path / SOURCES["dinov2-small"], "vit_small_patch14_dinov2", **TINY_VIT_ARGUMENTS
    )
    assert prepare_backbone(SOURCES["dinov2-small"]).spec.size == TINY_VIT_ARGUMENTS["img_size"]


def test_prepare_backbone_explains_invalid_input(tmp_path, tiny_vit, monkeypatch):
    with pytest.raises(TepalError, match="Unknown backbone 'dino'"):
        prepare_backbone("dino")
    (tmp_path / "bare.pth").write_bytes(b"nonsense")
    with pytest.raises(TepalError, match="--weights"):
        prepare_backbone(tmp_path / "bare.pth")
    for weights in tmp_path / "bare.pth", tiny_vit / "model.safetensors":
        with pytest.raises(TepalError, match=f"Cannot load.*{weights.name}"):
            prepare_backbone("test_resnet", weights=weights)
    monkeypatch.setitem(sys.modules, "open_clip", None)
    with pytest.raises(TepalError, match=r'pip install "\.\[bioclip\]"'):
        prepare_backbone("bioclip-2")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dinov2-small", "vit_small_patch14_reg4_dinov2.lvd142m"])
def test_pretrained_dinov2_matches_timm_on_real_photos(name, data_directory):
    timm_name = SOURCES.get(name, name)
    network = timm.create_model(timm_name, pretrained=True, num_classes=0, img_size=224).eval()
    photos = [Image.open(path) for path in sorted(data_directory.glob("trees/photos/*"))[::30]]
    backbone = prepare_backbone(name)
    assert b"MatMulIntegerToFloat" in backbone.graph.read()
    assert_matches(backbone, network, photos, min_cosine=0.99)
