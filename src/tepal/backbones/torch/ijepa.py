"""Convert I-JEPA checkpoints from the authors' key names or those of transformers to timm's.

The authors' checkpoint holds a context encoder (`encoder`) and its moving average
(`target_encoder`). The I-JEPA and FGDCC papers use the latter. timm's loader selects the former,
and the conversion for transformers contains only the former.
"""

import json
from pathlib import Path
from typing import Any

import torch
from timm.models import _hub, clean_state_dict

from tepal.backbones.registry import BUILTIN_BACKBONES
from tepal.backbones.sources import fetch_source_file
from tepal.backbones.torch.state_keys import rename_keys

TIMM_NAME = str(BUILTIN_BACKBONES["ijepa-huge"].source)
_KEY_SUBSTITUTIONS = (
    (r"^ijepa\.", ""),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^layernorm", "norm"),
    (r"^encoder\.layer", "blocks"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"attention\.attention", "attn"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
)


def read_transformers_config(source: str | Path) -> dict[str, Any] | None:
    """Return the arguments of timm's network, or None if `source` is not an I-JEPA model."""
    config = json.loads(fetch_source_file(source, "config.json").read_bytes())
    if config.get("model_type") != "ijepa":
        return None
    return {
        "img_size": config["image_size"],
        "patch_size": config["patch_size"],
        "embed_dim": config["hidden_size"],
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "mlp_ratio": (config["intermediate_size"] + 0.5) / config["hidden_size"],  # rounded down
    }


def download_original_checkpoint(timm_config: dict[str, Any]) -> Path | None:
    """Return the checkpoint that `timm_config` links to, or None if it is not an I-JEPA's."""
    url = timm_config.get("url") or ""
    if "/ijepa/" not in url:
        return None
    # With check_hash, timm would read the epoch count in "-900e.pth.tar" as a hash prefix.
    return Path(_hub.download_cached_file(url, check_hash=False))


def convert_state_dict(state: dict[str, Any]) -> dict[str, Any]:
    """Return an I-JEPA encoder's weights under timm's names, and any other `state` unchanged."""
    if "target_encoder" in state:
        state = clean_state_dict(state["target_encoder"])
    if not any(key.endswith("embeddings.position_embeddings") for key in state):
        return state
    converted = rename_keys(state, _KEY_SUBSTITUTIONS)
    for key in [key for key in converted if ".query." in key]:
        qkv = [converted.pop(key.replace("query", layer)) for layer in ("query", "key", "value")]
        converted[key.replace("query", "qkv")] = torch.cat(qkv)
    return converted
