"""The JSON schema of `codebooks`, the encoder's manifest entry. `config.py` explains its keys."""

from typing import Annotated

from msgspec import Meta, Struct, field

from tepal.images.limits import IMAGE_SIZES


class GridSpec(Struct, frozen=True, kw_only=True):
    """Where descriptors are extracted, and how SIFT descriptors are normalised."""

    patch_sizes: tuple[int, ...] = field(name="patches")
    stride: int = field(name="step")
    root_sift: bool = field(name="root")
    min_contrast: float = field(name="least_contrast")
    mirror: bool = False

    def __post_init__(self) -> None:
        sizes = list(self.patch_sizes)
        if not sizes or any(not isinstance(size, int) or size < 8 or size % 4 for size in sizes):
            raise ValueError(f"patches must be multiples of 4 from 8 up, not {sizes}")
        if self.stride < 1:
            raise ValueError(f"step must be at least 1, not {self.stride}")


class PolynomialsEntry(Struct):
    neighbour_count: int = field(name="neighbours")
    neighbour_offset: int = field(name="offset")
    clip_limit: float | None = field(name="limit")


class EmbeddingEntry(Struct):
    polynomials: PolynomialsEntry
    normalize: bool = field(name="unit")


class PartEntry(Struct):
    """A part is a descriptor kind with a projection, and yields one Fisher vector."""

    kind: str
    embedding: EmbeddingEntry | None


class EncoderSpec(Struct):
    """The settings that all parts of an encoder share."""

    size: Annotated[int, Meta(ge=IMAGE_SIZES[0], le=IMAGE_SIZES[-1])]
    grid_spec: GridSpec = field(name="sampling")
    band_count: int = field(name="bands")
    include_centre: bool = field(name="centre")
    temperature: Annotated[float, Meta(ge=1)] = field(name="softness")
    equalization: float = field(name="evening")


class CodebooksEntry(EncoderSpec):
    parts: dict[str, PartEntry]
    weights_file: str = field(name="weights")
