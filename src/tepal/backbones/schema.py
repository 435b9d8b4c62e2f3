"""The JSON schema of a stored backbone, in a model's manifest and in the cache."""

from typing import Any, Literal

from msgspec import Struct, field


class IntermediateFeature(Struct, frozen=True):
    """An extra part of the embedding: the class token or patch mean after `block_count` blocks."""

    block_count: int = field(name="blocks")
    token: Literal["class", "patches"]
    weight: float


class CovarianceEntry(Struct):
    projection_file: str = field(name="projection")
    weight: float


class BackboneEntry(Struct):
    """A `NetworkSpec` and two file names. It is part of the embedding cache's key."""

    name: str
    licence: str
    architecture: str
    arguments: dict[str, Any]
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    intermediate_features: tuple[IntermediateFeature, ...] = field(name="taps")
    covariance: CovarianceEntry | None
    weights_file: str = field(name="weights")
    graph_file: str | None = field(name="graph")
    graph_holds_blocks: bool = False  # see `Backbone`; added in model format 7
