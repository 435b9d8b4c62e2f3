"""The settings of the `fisher` method, and its presets. An alias is the key that users write.

A part is a descriptor kind with a projection, and has its own codebook and Fisher vector. A domain
is a photo type (a leaf on a sheet, or a natural scene) that `routing` gives its own classifier.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from tepal.datasets.domains import NATURAL, ROUTING_PRESETS, SHEET, Routing
from tepal.images.limits import IMAGE_SIZES
from tepal.methods.config import BaseConfig, Settings
from tepal.methods.fisher import defaults
from tepal.methods.fisher.descriptors.extraction import DESCRIPTOR_WIDTHS
from tepal.utils.errors import TepalError

PAPER_KINDS = ("sift", "c-sift", "opponent-sift", "hsv-sift", "self-similarity")  # Nakayama (2013)
PROJECTIONS = ("pca", "0", "1", "2")  # PCA alone, or an embedding with this many neighbours
PART_NAMES = [f"{kind}:{projection}" for kind in DESCRIPTOR_WIDTHS for projection in PROJECTIONS]
MAX_DESCRIPTOR_COUNT = 100_000  # per photo

_PAPER_SETTINGS: Settings = {
    "descriptors": [f"{kind}:2" for kind in PAPER_KINDS],
    "sheet_descriptors": ["sift:2"],
    "natural_descriptors": [f"{kind}:2" for kind in PAPER_KINDS[1:]],
    "fusion": "late",
    "refine_epochs": 0,
}
PRESETS: dict[str, Settings] = {"default": {}} | {
    preset: _PAPER_SETTINGS | {"routing": routing} for preset, routing in ROUTING_PRESETS.items()
}


def _validate_part_names(names: list[str]) -> list[str]:
    if not names or not set(names) <= set(PART_NAMES):
        raise ValueError(
            f"it should be a list such as ['sift:2'], with one of {', '.join(DESCRIPTOR_WIDTHS)} "
            f"before each colon and one of {', '.join(PROJECTIONS)} after it"
        )
    return list(dict.fromkeys(names))


PartNames = Annotated[list[str], AfterValidator(_validate_part_names)]
PatchSizes = Annotated[
    list[Annotated[int, Field(ge=8, le=128, multiple_of=4)]], Field(min_length=1, max_length=8)
]


class ExtractionConfig(BaseConfig):
    """Dense descriptors. Lengths are in pixels, and each patch size is one scale."""

    size: int = Field(defaults.SIZE, ge=IMAGE_SIZES[0], le=IMAGE_SIZES[-1])
    patch_sizes: PatchSizes = Field(list(defaults.PATCH_SIZES), alias="patches")
    stride: int = Field(defaults.STRIDE, ge=1, le=32, alias="step")
    mirror: bool = True  # whether the mirror image's descriptors are added
    root_sift: bool = Field(True, alias="root")
    min_contrast: float = Field(defaults.MIN_CONTRAST, ge=0, le=1, alias="least_contrast")


class ProjectionConfig(BaseConfig):
    """The dimensions of PCA and the embedding, and how many descriptors fit a codebook."""

    pca_width: int = Field(defaults.DESCRIPTOR_WIDTH, ge=2, le=96)
    latent_width: int = Field(defaults.DESCRIPTOR_WIDTH, ge=2, le=256)
    neighbour_offset: int = Field(defaults.NEIGHBOUR_OFFSET, ge=1, le=128, alias="offset")
    sample_count: int = Field(defaults.SAMPLE_COUNT, ge=1000, le=10**6, alias="samples")


class EmbeddingConfig(BaseConfig):
    """Polynomial embedding. `Polynomials` and `EmbeddingTrainer` explain the settings."""

    ridge: float = Field(defaults.RIDGE, ge=1e-3)
    whitening: float = Field(defaults.WHITENING, ge=0, le=1)
    linear_gain: float = Field(defaults.LINEAR_GAIN, ge=1e-3, le=1000)
    photo_covariance_weight: float = Field(
        defaults.PHOTO_COVARIANCE_WEIGHT, ge=0, le=1000, alias="photo_spread"
    )
    clip_limit: float = Field(defaults.CLIP_LIMIT, ge=0, le=1000, alias="limit")  # 0 disables it
    normalize: bool = Field(True, alias="unit")
    refine_epochs: int = Field(defaults.REFINE_EPOCHS, ge=0, le=1000)


class EncodingConfig(BaseConfig):
    """Fisher vectors. `compute_fisher_vector` explains the settings."""

    gaussian_count: int = Field(defaults.GAUSSIAN_COUNT, ge=1, le=1024, alias="gaussians")
    band_count: int = Field(defaults.BAND_COUNT, ge=0, le=8, alias="bands")
    include_centre: bool = Field(True, alias="centre")
    weight_foreground: bool = Field(True, alias="focus")
    temperature: float = Field(defaults.TEMPERATURE, ge=1, le=100, alias="softness")
    equalization: float = Field(defaults.EQUALIZATION, ge=0, le=1, alias="evening")


class FisherConfig(BaseConfig):
    """The defaults are the preset `default`. A part is named "KIND:PROJECTION", as in "sift:2"."""

    presets = PRESETS

    parts: PartNames = Field(["opponent-sift:pca", "c-sift:0", "hsv-sift:pca"], alias="descriptors")
    sheet_parts: PartNames | None = Field(None, alias="sheet_descriptors")
    natural_parts: PartNames | None = Field(None, alias="natural_descriptors")
    routing: Routing = "none"
    fusion: Literal["early", "late"] = "early"
    extraction: ExtractionConfig
    projection: ProjectionConfig
    embedding: EmbeddingConfig
    encoding: EncodingConfig

    def get_parts(self, domain: str | None) -> list[str]:
        """Return the parts that the classifier of `domain` reads. None is the general one."""
        domain_parts = self.sheet_parts if domain == SHEET else self.natural_parts
        return domain_parts if domain_parts and domain else self.parts

    def get_reduced_width(self, part: str) -> int:
        """Return the width of the descriptors of `part` after PCA."""
        return min(DESCRIPTOR_WIDTHS[part.partition(":")[0]], self.projection.pca_width)

    def find_ineffective_keys(self) -> dict[str, str]:
        domains = (None,) if self.routing == "none" else (None, SHEET, NATURAL)
        parts = {part for domain in domains for part in self.get_parts(domain)}
        embedded_parts = [part for part in parts if not part.endswith(":pca")]
        latent_width, reasons = self.projection.latent_width, {}
        if all(part.endswith(":0") for part in embedded_parts):
            reasons["offset"] = "without a descriptor that has neighbours (:1 or :2)"
        if all(latent_width > self.get_reduced_width(part) for part in embedded_parts):
            reasons["refine_epochs"] = "when latent_width exceeds the descriptors' width after PCA"
        if not embedded_parts:
            keys = "latent_width", "offset", *EmbeddingConfig.list_keys()
            reasons |= dict.fromkeys(keys, "when every descriptor is :pca")
        if not any("sift" in part for part in parts):
            reasons |= dict.fromkeys(("root", "least_contrast"), "without a SIFT descriptor")
        if self.routing == "none":
            reasons |= dict.fromkeys(
                ("sheet_descriptors", "natural_descriptors"), "without routing"
            )
        if all(len(self.get_parts(domain)) == 1 for domain in domains):
            reasons["fusion"] = "with one descriptor"
        if self.encoding.gaussian_count == 1:
            reasons |= dict.fromkeys(("softness", "evening"), "with gaussians = 1")
        return reasons

    def check_combination(self) -> None:
        grid = self.extraction
        count = len(grid.patch_sizes) * (1 + grid.mirror) * (grid.size // grid.stride) ** 2
        if count > MAX_DESCRIPTOR_COUNT:
            raise TepalError(
                f"These settings give {count:,} descriptors a photo, and the limit is "
                f"{MAX_DESCRIPTOR_COUNT:,}. Raise step, or use a smaller size or fewer patches."
            )
