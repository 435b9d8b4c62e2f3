"""Load a pretrained network with timm."""

import sys
from pathlib import Path
from typing import Any

import timm
from timm.models import _hub

from tepal.backbones.registry import DINOV2_SIZE, IMAGENET_NORMALIZATION, SHORT_NAMES
from tepal.backbones.sources import HUB_PREFIX, fetch_source_file, get_source_name, has_config_file
from tepal.backbones.spec import NetworkSpec
from tepal.backbones.torch import ijepa
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_list


def load_timm_network(
    source: str | Path, weights_file: Path | None, size: int | None
) -> tuple[NetworkSpec, Any]:
    name = get_source_name(source)
    if has_config_file(source) and (arguments := ijepa.read_transformers_config(source)):
        architecture = ijepa.TIMM_NAME.partition(".")[0]
        config = timm.get_pretrained_cfg(ijepa.TIMM_NAME).to_dict()
        config["input_size"] = [arguments["img_size"]]
        if not weights_file:
            logger.warning(
                "Meta's I-JEPA models for transformers hold the context encoder. For the target "
                "encoder, which the papers use, give --backbone ijepa-huge."
            )
            weights_file = fetch_source_file(source, "model.safetensors")
    elif isinstance(source, Path):
        config, architecture, arguments = _hub.load_model_config_from_path(source)
    elif name.startswith(HUB_PREFIX):
        config, architecture, arguments = _hub.load_model_config_from_hf(name.partition(":")[2])
    elif timm.is_model(name):
        architecture, arguments = name.partition(".")[0], {}
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False).to_dict()
        weights_file = weights_file or ijepa.download_original_checkpoint(config)
    else:
        raise TepalError(
            f"Unknown backbone {source!r}. Use {', '.join(SHORT_NAMES)}, "
            "a timm name, or a directory with weights and their config.json."
        )

    native_size = config.get("input_size", (3, 224, 224))[-1]
    size = size or (DINOV2_SIZE if "dinov2" in architecture and native_size == 518 else native_size)
    arguments = dict(arguments or {})
    if config.get("fixed_input_size") or "img_size" in arguments:
        arguments["img_size"] = size
    arguments.pop("num_classes", None)
    if weights_file or isinstance(source, Path):
        network = timm.create_model(architecture, num_classes=0, **arguments)
        if weights_file:
            load_state_strictly(network, timm.models.load_state_dict(str(weights_file)))
        else:
            load_state_strictly(network, _hub.load_state_dict_from_path(source))
    else:
        network = timm.create_model(name, pretrained=True, num_classes=0, **arguments)
    spec = NetworkSpec(
        name=name,
        licence=config.get("license") or "unknown",
        architecture=architecture,
        arguments=arguments,
        size=size,
        mean=tuple(config.get("mean", IMAGENET_NORMALIZATION.mean)),
        std=tuple(config.get("std", IMAGENET_NORMALIZATION.std)),
    )
    return spec, network


def load_state_strictly(network: Any, state: dict[str, Any]) -> None:
    """Load `state` into `network`, and raise ValueError if any key but the classifier's differs.

    For a network without a classifier, timm accepts any file and leaves missing weights random.
    """
    filter_state = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
    state = ijepa.convert_state_dict(state)
    state = filter_state(state, network) if filter_state else state
    missing_keys, unexpected_keys = network.load_state_dict(state, strict=False)
    classifier = network.pretrained_cfg.get("classifier") or ()
    prefixes = classifier if isinstance(classifier, str) else tuple(classifier)
    if missing_keys:
        raise ValueError(f"the weights lack {format_list(missing_keys)}")
    if unexpected_keys := [key for key in unexpected_keys if not key.startswith(prefixes)]:
        raise ValueError(f"the weights have the unexpected keys {format_list(unexpected_keys)}")
