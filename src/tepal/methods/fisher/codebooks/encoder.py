"""The `fisher` method's encoder, and the state that a model stores for it.

A part is a descriptor kind with a projection, and its codebook adds a Gaussian mixture.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray
from safetensors.numpy import load

from tepal.features.encoder import Encoder
from tepal.methods.fisher.codebooks.codebook import Codebook
from tepal.methods.fisher.encoding.vectors import compute_fisher_vector, compute_vector_width
from tepal.methods.fisher.schema import CodebooksEntry, EncoderSpec
from tepal.utils.arrays import Float32Array
from tepal.utils.stored_files import StoredFile, Tensors


@dataclass(frozen=True)
class Codebooks:
    """An `EncoderState`: the codebook of each part by name, and the settings that they share."""

    spec: EncoderSpec
    parts: dict[str, Codebook]

    name = "Fisher vectors"

    def encode_photo(self, pixels: NDArray[np.uint8], *, int8: bool) -> Float32Array:
        """Return the concatenation of the parts' Fisher vectors, scaled to a unit norm."""
        grids_by_kind, vectors = {}, []
        for part in self.parts.values():
            if (kind := part.extractor.kind) not in grids_by_kind:
                grids_by_kind[kind] = part.extractor(pixels, self.spec.grid_spec)
            grid, weights = grids_by_kind[kind]
            vector = compute_fisher_vector(
                part.embedding(grid, int8=int8) if part.embedding else grid,
                part.mixture,
                band_count=self.spec.band_count,
                include_centre=self.spec.include_centre,
                weights=weights,
                temperature=self.spec.temperature,
                equalization=self.spec.equalization,
            )
            vectors.append(vector)
        return np.concatenate(vectors) / np.float32(len(vectors) ** 0.5)

    @property
    def column_ranges(self) -> dict[str, tuple[int, int]]:
        """The start and stop of each part in a vector."""
        regions = self.spec.band_count, self.spec.include_centre
        shapes = [part.mixture.means.shape for part in self.parts.values()]
        widths = [compute_vector_width(shape[0], shape[1], *regions) for shape in shapes]
        return dict(zip(self.parts, pairwise(accumulate(widths, initial=0)), strict=True))

    @property
    def width(self) -> int:
        return max(stop for _, stop in self.column_ranges.values())

    @cached_property
    def files(self) -> list[StoredFile]:
        tensors: Tensors = {}
        for name, part in self.parts.items():
            tensors |= part.to_tensors(name)
        return [StoredFile.from_tensors(tensors, stem="encoder")]

    def to_json(self) -> dict[str, Any]:
        parts = {name: part.to_entry() for name, part in self.parts.items()}
        entry = CodebooksEntry(**asdict(self.spec), parts=parts, weights_file=self.files[0].name)
        return msgspec.to_builtins(entry)

    @classmethod
    def from_json(cls, raw_entry: dict[str, Any], directory: Path) -> Self:
        entry = msgspec.convert(raw_entry, CodebooksEntry)
        tensors = load(StoredFile.from_directory(directory, entry.weights_file).read())
        parts = {
            name: Codebook.from_entry(name, part, tensors) for name, part in entry.parts.items()
        }
        return cls(msgspec.convert(raw_entry, EncoderSpec), parts)


class FisherEncoder(Encoder):
    """It has no cache, because a vector is larger than most photos and serves only one model."""

    keep_aspect_ratio = True

    def __init__(self, state: Codebooks, *, float32: bool = False) -> None:
        self.state, self.size, self.int8 = state, state.spec.size, not float32
        self.engine_name = "numba-float32" if float32 else "numba"

    def compute_vectors(self, pixels: NDArray[np.uint8]) -> Float32Array:
        return np.stack([self.state.encode_photo(photo, int8=self.int8) for photo in pixels])
