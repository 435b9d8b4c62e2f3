"""The settings and presets of the `fgdcc` method, which `docs/fgdcc.md` describes by key.

The sections are here because the modules that they configure import torch. Do not reorder fields:
a run's directory in the cache is named by a hash of the settings in this order.
"""

from typing import Annotated, Literal

from pydantic import Field

from tepal.backbones.registry import DEFAULT_BACKBONE
from tepal.heads.subclasses import ClusterCountCriterion
from tepal.images.limits import IMAGE_SIZES
from tepal.methods.config import BaseConfig, Settings
from tepal.utils.errors import TepalError

Auto = Literal["auto"]  # depends on the machine and the photos
Count = Annotated[int, Field(ge=1, le=10**6)]
ImageSize = Annotated[int, Field(ge=IMAGE_SIZES[0], le=IMAGE_SIZES[-1])]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
ProperFraction = Annotated[float, Field(ge=0, lt=1)]

# The FGDCC paper, III-B to III-E. What it leaves to MAE's fine-tuning recipe is from He et al.
PAPER_PRESET: Settings = {
    "backbone": "ijepa-huge",
    "features": "patches",
    "start": "random",
    "final_head": "trained",
    "keep_better": False,
    "blocks": "all",
    "train_size": "full",
    "epochs": 50,
    "batch": 96,
    "head": "hierarchical",
    "route": "predicted",
    "k_by": "loss",
    "views": "training",
    "cluster_every": 1,
    "reduction": "autoencoder",
    "learning_rate": 2.5e-4,
    "first_rate": 7.5e-5 / 2.5e-4,
    "last_rate": 1e-6 / 2.5e-4,
    "head_rate": 1.0,
    "layer_decay": 0.75,
    "weight_decay": 0.05,
    "last_weight_decay": 0.4,
    "clip": 0.0,
    "dropout": 0.25,
    "drop_path": "auto",
    "balance": False,
    "top_up": 10,
    "least_crop": 0.08,
    "turns": False,
    "randaugment": 9.0,
    "erasing": 0.25,
}
PRESETS: dict[str, Settings] = {"default": {}, "paper": PAPER_PRESET}


class SubclassConfig(BaseConfig):
    """Subclasses are k-means clusters within a species. A clean view is an unaugmented photo."""

    mode: Literal["auto", "off"] = Field("auto", alias="subclasses")
    head: Literal["product", "hierarchical"] = "product"  # one softmax, or one per species and K
    route: Literal["true", "predicted"] = "true"  # the species whose subclass logits get the loss
    criterion: ClusterCountCriterion = Field("inertia", alias="k_by")
    penalty: Positive | Auto = Field("auto", alias="look_price")
    views: Literal["clean", "training"] = "clean"
    update_interval: Count = Field(4, alias="cluster_every")
    reduction: Literal["none", "autoencoder", "pca"] = "none"
    code_width: Literal[256, 384] = Field(256, alias="code")


class AutoencoderConfig(BaseConfig):
    loss: Literal["smooth_l1", "l2"] = Field("smooth_l1", alias="reconstruction")
    kmeans_weight: NonNegative = 0.5  # λ in Eq. 5
    input_dropout: ProperFraction = Field(0.25, alias="noise")
    learning_rate: NonNegative = Field(1e-3, alias="autoencoder_rate")


class OptimizerConfig(BaseConfig):
    learning_rate: Positive | Auto = "auto"
    initial_lr_factor: Fraction = Field(0.02, alias="first_rate")
    final_lr_factor: Fraction = Field(0.0, alias="last_rate")
    warmup_fraction: ProperFraction = Field(0.1, alias="warmup")
    head_lr_factor: NonNegative = Field(8.0, alias="head_rate")
    layer_decay: Fraction = 0.8
    initial_weight_decay: NonNegative = Field(0.01, alias="weight_decay")
    final_weight_decay: NonNegative = Field(0.01, alias="last_weight_decay")
    max_gradient_norm: NonNegative = Field(1.0, alias="clip")


class RegularizationConfig(BaseConfig):
    label_smoothing: ProperFraction = Field(0.1, alias="smoothing")
    dropout: ProperFraction = 0.0
    drop_path: ProperFraction | Auto = 0.0


class SamplingConfig(BaseConfig):
    adjust_logits: bool = Field(True, alias="balance")
    min_species_samples: Annotated[int, Field(ge=0, le=1000)] = Field(0, alias="top_up")
    emphasis: Fraction | Auto = "auto"  # the fraction of an epoch allocated to species by loss


class AugmentationConfig(BaseConfig):
    min_crop_area: Annotated[float, Field(gt=0, le=1)] = Field(0.6, alias="least_crop")
    quarter_turns: bool = Field(True, alias="turns")
    randaugment_magnitude: Annotated[float, Field(ge=0, le=10)] = Field(0.0, alias="randaugment")
    erasing_probability: Fraction = Field(0.0, alias="erasing")


class PerformanceConfig(BaseConfig):
    """Settings that do not change the result, so a run may resume with other values."""

    micro_batch_size: Count | Auto = Field("auto", alias="micro_batch")
    activation_checkpointing: bool = False
    compile: bool | Auto = "auto"
    pixel_cache_gb: NonNegative = Field(2.0, alias="photo_memory_gb")


class FgdccConfig(BaseConfig):
    backbone: str = DEFAULT_BACKBONE
    features: Literal["embedding", "patches"] = "embedding"
    # The frozen model, here and below, is a closed-form head on the unchanged backbone.
    initial_head: Literal["frozen", "random"] = Field("frozen", alias="start")
    final_head: Literal["refit", "trained"] = "refit"
    use_validation_set: bool = Field(True, alias="hold_out")
    fall_back_to_frozen: bool = Field(True, alias="keep_better")
    block_count: Count | Auto | Literal["all"] = Field("auto", alias="blocks")
    train_size: ImageSize | Auto | Literal["full"] = "auto"
    epoch_count: Count | Auto = Field("auto", alias="epochs")
    batch_size: Count | Auto = Field("auto", alias="batch")

    subclasses: SubclassConfig
    autoencoder: AutoencoderConfig
    optimizer: OptimizerConfig
    regularization: RegularizationConfig
    sampling: SamplingConfig
    augmentation: AugmentationConfig
    performance: PerformanceConfig

    presets = PRESETS
    performance_keys = frozenset(PerformanceConfig.list_keys())

    def check_combination(self) -> None:
        if self.subclasses.views == "training" and self.sampling.emphasis not in ("auto", 0):
            raise TepalError(
                "emphasis leaves photos out of an epoch, and views = 'training' needs them all. "
                "Remove emphasis, or set views = 'clean'."
            )

    def find_ineffective_keys(self) -> dict[str, str]:
        subclasses, autoencoder_keys = self.subclasses, AutoencoderConfig.list_keys()
        subclass_keys = [key for key in SubclassConfig.list_keys() if key != "subclasses"]
        if self._views_affect_sampling():
            subclass_keys.remove("views")
        rules = [  # a key gets the reason of the last rule that applies
            (not self.use_validation_set, ["keep_better"], "with hold_out = false"),
            (not self.optimizer.warmup_fraction, ["first_rate"], "with warmup = 0"),
            (self.block_count == 1, ["drop_path"], "with blocks = 1"),  # it is 0 in the first block
            (subclasses.criterion != "inertia", ["look_price"], "without k_by = 'inertia'"),
            (subclasses.reduction == "none", ["code"], "with reduction = 'none'"),
            (not self.autoencoder.learning_rate, ["kmeans_weight"], "with autoencoder_rate = 0"),
            (
                subclasses.reduction != "autoencoder",
                autoencoder_keys,
                "without reduction = 'autoencoder'",
            ),
            (subclasses.mode == "off", subclass_keys + autoencoder_keys, "with subclasses = 'off'"),
        ]
        return {key: reason for applies, keys, reason in rules if applies for key in keys}

    def _views_affect_sampling(self) -> bool:
        """Training views rule out an emphasis, and count repeated photos in the initial head."""
        emphasis = self.sampling.emphasis
        if self.initial_head == "random":
            return emphasis not in ("auto", 0)
        return emphasis != 0 or self.sampling.min_species_samples > 1
