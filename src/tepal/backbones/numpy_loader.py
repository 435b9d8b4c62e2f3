"""Prepare a plain ViT directly from its weights, because importing torch and timm takes seconds."""

import json
from math import isqrt
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from safetensors.numpy import load_file

from tepal.backbones.onnx.int8_vit import build_int8_graph
from tepal.backbones.registry import PretrainedBackbone
from tepal.backbones.sources import HUB_PREFIX, fetch_source_file, get_source_name, has_config_file
from tepal.backbones.spec import Backbone, NetworkSpec, enable_vit_features


def prepare_without_torch(source: str | Path, entry: PretrainedBackbone, size: int) -> Backbone:
    """Prepare `entry`, whose resolved source is `source`, for inputs of `size` pixels."""
    layout, name = entry.layout, get_source_name(source)
    assert layout and entry.normalization
    if has_config_file(source):
        config = json.loads(fetch_source_file(source, "config.json").read_bytes())
        architecture, arguments = config["architecture"], config.get("model_args", {})
        arguments.pop("num_classes", None)
    else:
        architecture, arguments, source = name.partition(".")[0], {}, f"{HUB_PREFIX}timm/{name}"
    weights = {
        key: tensor.astype(np.float32, copy=False)
        for key, tensor in load_file(fetch_source_file(source, "model.safetensors")).items()
        if not key.startswith("head.")
    }
    patch_size = weights["patch_embed.proj.weight"].shape[-1]
    weights["pos_embed"] = _resize_position_embedding(weights["pos_embed"], size // patch_size)
    spec = NetworkSpec(
        name=name,
        licence=entry.licence,
        architecture=architecture,
        arguments=arguments | {"img_size": size},
        size=size,
        mean=entry.normalization.mean,
        std=entry.normalization.std,
    )
    spec = enable_vit_features(spec, weights)
    return Backbone.from_weights(
        spec, weights, lambda: build_int8_graph(spec, layout, weights), is_int8=True
    )


def _resize_position_embedding(embedding: NDArray[np.float32], side: int) -> NDArray[np.float32]:
    """Resize the patch grid to `side` × `side`. Pillow's bicubic filter equals timm's here."""
    old_side = isqrt(embedding.shape[1])
    prefix, grid = np.split(embedding[0], [-(old_side**2)])
    channels = [
        np.asarray(Image.fromarray(channel).resize((side, side), Image.Resampling.BICUBIC)).ravel()
        for channel in grid.T.reshape(-1, old_side, old_side)
    ]
    return np.concatenate([prefix, np.stack(channels, axis=1)])[None]
