"""Load an open_clip image encoder (its tower), such as BioCLIP's, as a timm network.

Only training then needs open_clip: the stored model is like any other.
"""

from pathlib import Path
from typing import Any

import timm
import torch
from timm.models.vision_transformer import checkpoint_filter_fn
from torch import nn

from tepal.backbones.registry import OPEN_CLIP_PREFIX
from tepal.backbones.sources import HUB_PREFIX, fetch_source_file, get_source_name
from tepal.backbones.spec import NetworkSpec
from tepal.utils.errors import TepalError

ARCHITECTURE = "vit_large_patch14_clip_224"  # every dimension is overridden


def load_open_clip_network(
    source: str | Path, weights_file: Path | None, size: int | None
) -> tuple[NetworkSpec, Any]:
    import open_clip

    name = f"local-dir:{source}" if isinstance(source, Path) else source
    name = name.removeprefix(OPEN_CLIP_PREFIX)
    if name.startswith(HUB_PREFIX) and "@" in name:  # open_clip cannot pin a revision
        if not weights_file:
            fetch_source_file(name, "open_clip_model.safetensors")
        name = f"local-dir:{fetch_source_file(name, 'open_clip_config.json').parent}"
    clip = open_clip.create_model(
        name,
        force_image_size=size,
        load_weights=not weights_file,
        require_pretrained=not weights_file,
    )
    if weights_file:
        open_clip.load_checkpoint(clip, str(weights_file))
    tower = clip.visual.eval()
    block = tower.transformer.resblocks[0]
    width, size = tower.conv1.out_channels, tower.image_size[0]
    arguments = {
        "img_size": size,
        "patch_size": tower.patch_size[0],
        "embed_dim": width,
        "depth": len(tower.transformer.resblocks),
        "num_heads": block.attn.num_heads,
        "mlp_ratio": (block.mlp.c_fc.out_features + 0.5) / width,  # timm rounds the product down
        "act_layer": "gelu" if isinstance(block.mlp.gelu, nn.GELU) else "quick_gelu",
    }
    network = timm.create_model(ARCHITECTURE, num_classes=0, **arguments).eval()
    state = checkpoint_filter_fn(tower.state_dict(prefix="visual."), network)
    network.load_state_dict({key: state[key] for key in state if not key.startswith("head.")})

    test_input = torch.linspace(-2, 2, 3 * size * size).sin().reshape(1, 3, size, size)
    with torch.inference_mode():
        if torch.cosine_similarity(network(test_input) @ tower.proj, tower(test_input)) < 0.9999:
            raise TepalError(f"The image tower of {source} is not a plain CLIP ViT.")
    spec = NetworkSpec(
        name=get_source_name(source),
        licence="unknown",
        architecture=ARCHITECTURE,
        arguments=arguments,
        size=size,
        mean=tuple(tower.preprocess_cfg["mean"]),
        std=tuple(tower.preprocess_cfg["std"]),
    )
    return spec, network
