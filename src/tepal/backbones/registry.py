"""The registry of named backbones. The command line imports it, so it must not import NumPy."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

DEFAULT_BACKBONE = "dinov2-small"
OPEN_CLIP_PREFIX = "open_clip:"
DINOV2_SIZE = 224  # timm's default of 518 costs over five times as much


class Normalization(NamedTuple):
    """The mean and standard deviation of each RGB channel, for values from 0 to 1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


class VitLayout(NamedTuple):
    """The hyperparameters of a plain ViT that the shapes of its weights do not determine."""

    head_count: int
    norm_epsilon: float = 1e-6
    activation: Literal["gelu", "gelu_tanh", "quick_gelu"] = "gelu"
    pooling: Literal["class", "patches"] = "class"  # the class token, or the mean patch token


class HubCheckpoint(NamedTuple):
    """A file of weights without a config, for `timm.create_model(architecture, **arguments)`."""

    file_name: str
    architecture: str
    arguments: Mapping[str, Any] = {}
    sha256: str | None = None


@dataclass(frozen=True)
class PretrainedBackbone:
    """An entry of the registry.

    Attributes:
        source: A timm name, "open_clip:NAME", "hf-hub:OWNER/NAME[@REVISION]", or a directory saved
            by timm or open_clip.
        licence: The licence of the weights, which models and exports record.
        size: The default input side in pixels.
        normalization: The preprocessing. None selects that of the source's config.
        layout: The ViT's hyperparameters. If given, the backbone is converted to ONNX without
            torch, so nothing compares its graph with timm's network. The source must have a
            `model.safetensors` with timm's names.
        megabytes: The size of the download, if it is known.
        checkpoint: The file to load, if the source has no config.
    """

    source: str | Path
    licence: str
    size: int
    normalization: Normalization | None = None
    layout: VitLayout | None = None
    megabytes: int | None = None
    checkpoint: HubCheckpoint | None = None

    def __post_init__(self) -> None:
        if self.layout and not self.normalization:
            raise ValueError(f"The backbone {self.source} has a layout but no normalization.")


IMAGENET_NORMALIZATION = Normalization(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))

# Converted backbones are cached by source alone. Other changes need a new PREPARATION_VERSION.
BUILTIN_BACKBONES = {
    **{
        f"dinov2-{size}": PretrainedBackbone(
            f"vit_{size}_patch14_dinov2.lvd142m",
            "apache-2.0",
            DINOV2_SIZE,
            IMAGENET_NORMALIZATION,
            VitLayout(head_count),
            megabytes,
        )
        for size, head_count, megabytes in (
            ("small", 6, 88),
            ("base", 12, 346),
            ("large", 16, 1218),
        )
    },
    "bioclip-2": PretrainedBackbone(
        "open_clip:hf-hub:imageomics/bioclip-2@2957b322090f9cb17ae72c71981c7218a28d81e0", "mit", 224
    ),
    "bioclip-2.5": PretrainedBackbone(
        "open_clip:hf-hub:imageomics/bioclip-2.5-vith14@6e3d04e3d6522012c88181085c5ae666e14c45cd",
        "mit",
        224,
    ),
    # The hashes are those that birder 0.8.4 verifies.
    "bio-dino": PretrainedBackbone(
        "hf-hub:birder-project/vit_reg4_so150m_p14_ls_dino-v2-bio",
        "apache-2.0",
        252,
        checkpoint=HubCheckpoint(
            "vit_reg4_so150m_p14_ls_dino-v2-bio-252px.pt",
            "vit_base_patch14_reg4_dinov2",
            # timm rounds the hidden width down, to 2,320.
            {"embed_dim": 896, "depth": 18, "num_heads": 16, "mlp_ratio": 2320.5 / 896},
            "a47cb23593eb9f750ecdd51bbaf29c8bc23923980bf624024db8b8a5ab4be145",
        ),
    ),
    "bio-dino-small": PretrainedBackbone(
        "hf-hub:birder-project/vit_reg1_s14_ls_dino-v2-dist-bio",
        "apache-2.0",
        252,
        checkpoint=HubCheckpoint(
            "vit_reg1_s14_ls_dino-v2-dist-bio.pt",
            "vit_small_patch14_reg4_dinov2",
            {"reg_tokens": 1},
            "f50046e70639e190d0adeef422bbdc66097641f4993a4ce1b15f66c7ede93cb7",
        ),
    ),
    "plantclef-2024": PretrainedBackbone(
        "hf-hub:vincent-espitalier/dino-v2-reg4-with-plantclef2024-weights"
        "@24656bb424790575adcbd7954ceefb1d87ec8b24",
        "cc-by-nc-4.0",
        518,
        checkpoint=HubCheckpoint(
            "vit_base_patch14_reg4_dinov2_lvd142m_pc24_onlyclassifier_then_all.safetensors",
            "vit_base_patch14_reg4_dinov2",
        ),
    ),
    "ijepa-huge": PretrainedBackbone("vit_huge_patch14_gap_224.in22k_ijepa", "cc-by-nc-4.0", 224),
}
_BACKBONES = dict(BUILTIN_BACKBONES)
SHORT_NAMES = _BACKBONES.keys()


def register_backbone(name: str, entry: PretrainedBackbone) -> None:
    """Make a backbone available to `tepal.train(backbone=name)`. Saved models load without it.

    Args:
        name: The short name that users give, in any letter case.
        entry: The source of the weights, and how to convert them.
    """
    if name.lower() in _BACKBONES:
        raise ValueError(f"A backbone named {name!r} is already registered.")
    _BACKBONES[name.lower()] = entry


def find_backbone(short_name: str) -> PretrainedBackbone | None:
    return _BACKBONES.get(short_name.lower())


def find_builtin_by_source(source: str | Path) -> PretrainedBackbone | None:
    """Return the entry of `source`, which may omit the entry's library prefix and revision."""
    for entry in BUILTIN_BACKBONES.values():
        unpinned = str(entry.source).partition("@")[0]
        if source in (entry.source, unpinned, unpinned.removeprefix(OPEN_CLIP_PREFIX)):
            return entry
    return None
