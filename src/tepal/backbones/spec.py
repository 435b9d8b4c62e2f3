"""A prepared backbone: its specification, its weights and its ONNX graph for the CPU."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from tepal.backbones.covariance import PatchCovariance
from tepal.backbones.schema import BackboneEntry, CovarianceEntry, IntermediateFeature
from tepal.utils.stored_files import StoredFile, Tensors

# Middle blocks encode texture and outline, which the last block discards. At this weight they
# matter only if the training set is large enough for the head to learn to use them.
INTERMEDIATE_WEIGHT = 0.3
MAX_FLOAT16_MAGNITUDE = 6e4
_LINEAR_LAYERS = "attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2"


def select_intermediate_features(
    depth: int, *, has_class_token: bool
) -> tuple[IntermediateFeature, ...]:
    """Return the default intermediate features of a ViT with `depth` blocks."""
    weight = INTERMEDIATE_WEIGHT
    features = [
        IntermediateFeature(depth * 7 // 12, "patches", weight),
        IntermediateFeature(depth * 10 // 12, "class" if has_class_token else "patches", weight),
        IntermediateFeature(depth - 1, "patches", weight),
    ]
    return tuple(feature for feature in dict.fromkeys(features) if feature.block_count > 0)


@dataclass(frozen=True, kw_only=True)
class NetworkSpec:
    """The network `timm.create_model(architecture, **arguments)`, and its preprocessing."""

    name: str
    licence: str
    architecture: str
    arguments: dict[str, Any]
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    intermediate_features: tuple[IntermediateFeature, ...] = ()
    covariance: PatchCovariance | None = None

    @property
    def feature_weights(self) -> tuple[float, ...]:
        """The weight of the network's output, then that of each intermediate feature."""
        return (1.0, *(feature.weight for feature in self.intermediate_features))

    @property
    def first_order_width(self) -> int | None:
        """The number of values before the covariance in a vector, or None without one."""
        covariance = self.covariance
        return len(self.feature_weights) * len(covariance.projection) if covariance else None


def enable_vit_features(spec: NetworkSpec, weights: Tensors) -> NetworkSpec:
    """Return `spec` with the default features of the ViT whose `weights` have timm's names."""
    depth = count_blocks(weights)
    features = select_intermediate_features(depth, has_class_token="cls_token" in weights)
    covariance = PatchCovariance.from_weights(weights, depth - 1, spec.size) if features else None
    return replace(spec, intermediate_features=features, covariance=covariance)


def count_blocks(weights: Tensors) -> int:
    return len({name.split(".")[1] for name in weights if name.startswith("blocks.")})


def concatenate_features(features: Any, weights: Any) -> Any:
    """Weight and join `features`, an array or tensor of (..., features, width), to unit vectors."""

    def normalize(vectors: Any) -> Any:
        return vectors / ((vectors * vectors).sum(-1)[..., None] + 1e-30) ** 0.5

    return normalize((normalize(features) * weights[:, None]).reshape(*features.shape[:-2], -1))


@dataclass(frozen=True)
class Backbone:
    spec: NetworkSpec
    weights: StoredFile
    graph: StoredFile | None  # without a graph, the CPU runs the weights through torch
    graph_holds_blocks: bool = False  # if so, `weights` may omit the ViT's blocks

    @classmethod
    def from_weights(
        cls,
        spec: NetworkSpec,
        weights: Tensors,
        build_graph: Callable[[], bytes | None],
        *,
        is_int8: bool = False,
    ) -> Self:
        """Serialize `weights` on another thread while `build_graph` runs.

        `is_int8` means that the graph comes from `build_int8_graph`.
        """
        with ThreadPoolExecutor(1) as pool:
            weights_future, graph = pool.submit(_serialize_weights, weights), build_graph()
            file = StoredFile.from_bytes(graph, stem="encoder", suffix=".onnx") if graph else None
        # A layer without a bias has no parameter for the bias of the norm that is folded into it.
        has_biases = all(f"blocks.0.{layer}.bias" in weights for layer in _LINEAR_LAYERS)
        return cls(spec, weights_future.result(), file, is_int8 and has_biases)

    @classmethod
    def from_json(cls, raw_entry: dict[str, Any], directory: Path) -> Self:
        """Read what `to_json` returned, with its files in `directory`."""
        fields = msgspec.structs.asdict(msgspec.convert(raw_entry, BackboneEntry))
        weights_name, graph_name = fields.pop("weights_file"), fields.pop("graph_file")
        graph = StoredFile.from_directory(directory, graph_name) if graph_name else None
        if entry := fields["covariance"]:
            file = StoredFile.from_directory(directory, entry.projection_file)
            fields["covariance"] = PatchCovariance(file, entry.weight)
        weights = StoredFile.from_directory(directory, weights_name)
        graph_holds_blocks = fields.pop("graph_holds_blocks")
        return cls(NetworkSpec(**fields), weights, graph, graph_holds_blocks)

    def to_json(self) -> dict[str, Any]:
        """Return the `BackboneEntry` as JSON values."""
        fields: dict[str, Any] = dict(vars(self.spec), graph_file=self.graph and self.graph.name)
        if covariance := self.spec.covariance:
            fields["covariance"] = CovarianceEntry(covariance.file.name, covariance.weight)
        fields |= {"weights_file": self.weights.name, "graph_holds_blocks": self.graph_holds_blocks}
        return msgspec.to_builtins(BackboneEntry(**fields))

    def load_into_memory(self) -> "Backbone":
        """Verify the files' checksums, and return a copy that no longer needs its directory."""

        def load_file(file: StoredFile) -> StoredFile:
            return StoredFile(file.name, file.read())

        spec = self.spec
        if covariance := spec.covariance:
            spec = replace(spec, covariance=replace(covariance, file=load_file(covariance.file)))
        graph = self.graph and load_file(self.graph)
        return replace(self, spec=spec, weights=load_file(self.weights), graph=graph)

    def drop_block_weights(self) -> "Backbone":
        """Return a copy whose `weights` omit what the graph holds, which is a third of the size."""
        if not self.graph_holds_blocks:
            return self
        weights = load(self.weights.read())
        remaining = {name: weights[name] for name in weights if not name.startswith("blocks.")}
        return replace(self, weights=_serialize_weights(remaining))

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def files(self) -> list[StoredFile]:
        projection = self.spec.covariance.file if self.spec.covariance else None
        return [file for file in (self.weights, self.graph, projection) if file]


def _serialize_weights(weights: Tensors) -> StoredFile:
    # `StoredFile.from_tensors` would give scalars, such as BatchNorm's counters, one dimension.
    content = save({name: _reduce_precision(tensor) for name, tensor in weights.items()})
    return StoredFile.from_bytes(content, stem="backbone", suffix=".safetensors")


def _reduce_precision(tensor: NDArray[Any]) -> NDArray[Any]:
    """Convert a matrix to float16, in which a GPU computes, unless its values would overflow."""
    is_matrix, limit = tensor.dtype.kind == "f" and tensor.ndim > 1, MAX_FLOAT16_MAGNITUDE
    fits_float16 = is_matrix and tensor.min(initial=0) > -limit and tensor.max(initial=0) < limit
    return tensor.astype(np.float16 if fits_float16 else tensor.dtype, order="C")
