"""Load the plant backbones by name from a local stand-in for the hub, with tiny checkpoints."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import open_clip
import pytest
import timm
import torch
from helpers import TINY_VIT_ARGUMENTS, randomize_parameters
from huggingface_hub.errors import EntryNotFoundError
from safetensors.torch import load_file, save_file

from tepal import TepalError
from tepal.backbones import registry
from tepal.backbones.preparation import prepare_backbone
from tepal.backbones.torch.engine import Embedder

pytestmark = pytest.mark.usefixtures("empty_cache")
# The random weights of a ViT of birder 0.8.4, with an `input` and birder's `output` for it.
BIRDER_FILE = Path(__file__).parent / "stored/birder-vit.safetensors"


@pytest.fixture
def hub_requests(tmp_path, monkeypatch):
    """Serve every repository from `tmp_path`, and record each (repository, revision)."""
    requests = set()

    def download(repository, name, revision=None, **_):
        requests.add((repository, revision))
        if not (tmp_path / name).exists():
            raise EntryNotFoundError(name)
        return str(tmp_path / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(
        open_clip.pretrained, "hf_hub_download", lambda repo_id, filename, **_: tmp_path / filename
    )
    return requests


def shrink_entry(monkeypatch, name, size, **checkpoint_fields):
    entry = registry.BUILTIN_BACKBONES[name]
    entry = replace(entry, size=size, checkpoint=entry.checkpoint._replace(**checkpoint_fields))
    monkeypatch.setitem(registry.BUILTIN_BACKBONES, name, entry)
    monkeypatch.setitem(registry._BACKBONES, name, entry)
    return entry


def assert_same_output(backbone, images, expected):
    with torch.inference_mode():
        actual = Embedder.from_backbone(backbone).network(images)
    assert torch.cosine_similarity(actual, expected).min() > 0.9999


@pytest.mark.parametrize(
    ("name", "repository", "revision_prefix", "licence"),
    [
        ("bioclip-2", "imageomics/bioclip-2", "2957b32", "mit"),
        ("hf-hub:imageomics/bioclip-2", "imageomics/bioclip-2", "2957b32", "mit"),
        ("BioCLIP-2.5", "imageomics/bioclip-2.5-vith14", "6e3d04e", "mit"),
        ("hf-hub:imageomics/bioclip", "imageomics/bioclip", "", "unknown"),
    ],
)
def test_open_clip_repository_loads_at_its_revision(
    name, repository, revision_prefix, licence, hub_requests, tmp_path
):
    vision = {"image_size": 224, "layers": 1, "width": 32, "head_width": 16, "patch_size": 56}
    text = {"context_length": 4, "vocab_size": 10, "width": 8, "heads": 1, "layers": 1}
    config = {"embed_dim": 16, "vision_cfg": vision, "text_cfg": text}
    clip = randomize_parameters(open_clip.CLIP(**config))
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    (tmp_path / "config.json").write_text('{"model_type": "clip"}')  # for transformers
    save_file(clip.state_dict(), tmp_path / "open_clip_model.safetensors")
    backbone = prepare_backbone(name)
    assert {(each, (revision or "")[:7]) for each, revision in hub_requests} == {
        (repository, revision_prefix)
    }
    assert backbone.spec.licence == licence
    images, clip.visual.proj = torch.randn(2, 3, 224, 224), None
    assert_same_output(backbone, images, clip.encode_image(images).detach())


def test_bio_dino_matches_birder_and_verifies_its_hash(hub_requests, tmp_path, monkeypatch):
    state = load_file(BIRDER_FILE)
    images, expected = state.pop("input"), state.pop("output")
    path = tmp_path / "vit_reg1_s14_ls_dino-v2-dist-bio.pt"
    torch.save({"state": state, "rgb_stats": {"mean": (0.1, 0.2, 0.3), "std": (0.5,) * 3}}, path)
    arguments = {"patch_size": 4, "embed_dim": 8, "depth": 2, "num_heads": 2}
    arguments |= {"mlp_ratio": 2.5, "reg_tokens": 2}
    shrink_entry(monkeypatch, "bio-dino-small", 32, arguments=arguments)
    with pytest.raises(TepalError, match="is not the published checkpoint"):
        prepare_backbone("bio-dino-small")
    shrink_entry(
        monkeypatch, "bio-dino-small", 32, sha256=hashlib.sha256(path.read_bytes()).hexdigest()
    )
    backbone = prepare_backbone("bio-dino-small")
    assert (backbone.spec.mean, backbone.spec.licence) == ((0.1, 0.2, 0.3), "apache-2.0")
    assert_same_output(backbone, images, expected)


def test_plantclef_loads_without_its_classifier(hub_requests, tmp_path, monkeypatch):
    arguments = {key: TINY_VIT_ARGUMENTS[key] for key in ("embed_dim", "depth", "num_heads")}
    checkpoint = shrink_entry(monkeypatch, "plantclef-2024", 56, arguments=arguments).checkpoint
    network = timm.create_model(
        "vit_base_patch14_reg4_dinov2", num_classes=7, img_size=56, **arguments
    )
    save_file(randomize_parameters(network).state_dict(), tmp_path / checkpoint.file_name)
    backbone = prepare_backbone("plantclef-2024")
    assert [revision[:7] for _, revision in hub_requests] == ["24656bb"]
    network.reset_classifier(0)
    images = torch.randn(2, 3, 56, 56)
    assert_same_output(backbone, images, network(images).detach())
