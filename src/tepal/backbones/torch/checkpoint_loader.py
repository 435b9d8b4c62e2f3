"""Load a registry entry that is a bare checkpoint on the hub, in timm's or birder's layout."""

from pathlib import Path
from typing import Any

import timm
import torch

from tepal.backbones.registry import IMAGENET_NORMALIZATION, HubCheckpoint
from tepal.backbones.sources import fetch_source_file, get_source_name, hash_file
from tepal.backbones.spec import NetworkSpec
from tepal.backbones.torch.state_keys import rename_keys
from tepal.backbones.torch.timm_loader import load_state_strictly
from tepal.utils.errors import TepalError

_BIRDER_SUBSTITUTIONS = (
    (r"^encoder\.block", "blocks"),
    (r"^conv_proj", "patch_embed.proj"),
    (r"layer_scale_", "ls"),
    (r"mlp\.0", "mlp.fc1"),
    (r"mlp\.3", "mlp.fc2"),
)


def load_checkpoint_network(
    source: str | Path, checkpoint: HubCheckpoint, weights_file: Path | None, size: int
) -> tuple[NetworkSpec, Any]:
    path = weights_file or fetch_source_file(source, checkpoint.file_name)
    if not weights_file and checkpoint.sha256 and hash_file(path) != checkpoint.sha256:
        raise TepalError(
            f"{path} is not the published checkpoint, whose SHA-256 is {checkpoint.sha256}. "
            "Delete it to download it again, or give it with --weights."
        )
    mean, std = IMAGENET_NORMALIZATION
    if path.suffix == ".safetensors":
        state = timm.models.load_state_dict(str(path))
    else:
        state = torch.load(path, "cpu", weights_only=True)
    if "rgb_stats" in state:  # birder's layout
        mean, std = (tuple(state["rgb_stats"][key]) for key in ("mean", "std"))
        state = _convert_birder_state(state["state"])
    arguments = dict(checkpoint.arguments) | {"img_size": size}
    network = timm.create_model(checkpoint.architecture, num_classes=0, **arguments)
    load_state_strictly(network, state)
    spec = NetworkSpec(
        name=get_source_name(source),
        licence="unknown",
        architecture=checkpoint.architecture,
        arguments=arguments,
        size=size,
        mean=mean,
        std=std,
    )
    return spec, network


def _convert_birder_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return `state` for timm's DINOv2 with registers, which gives only patches a position.

    birder orders the tokens as registers, class token and patches, and adds a position to each.
    """
    converted = rename_keys(state, _BIRDER_SUBSTITUTIONS)
    registers, positions = converted.pop("reg_tokens"), converted.pop("pos_embedding")
    count = registers.shape[1]
    converted["reg_token"] = registers + positions[:, :count]
    converted["cls_token"] = converted.pop("class_token") + positions[:, count : count + 1]
    return converted | {"pos_embed": positions[:, count + 1 :]}
