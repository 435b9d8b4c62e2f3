"""A linear head for very wide vectors, with int8 weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tepal.utils.arrays import Float32Array, IndexArray
from tepal.utils.stored_files import Tensors

BLOCK_COLUMNS = 2048


def iterate_column_blocks(column_ranges: IndexArray) -> Iterator[tuple[slice, slice]]:
    """Yield each block's columns in a full vector, and in the concatenation of `column_ranges`."""
    offset = 0
    for range_start, range_stop in column_ranges:
        for start in range(range_start, range_stop, BLOCK_COLUMNS):
            count = min(BLOCK_COLUMNS, range_stop - start)
            yield slice(start, start + count), slice(offset, offset + count)
            offset += count


@dataclass(frozen=True)
class LinearHead:
    """A `Head` that does not divide a species into clusters, so each has one subclass."""

    weights: NDArray[np.int8]  # (species, columns in `column_ranges`)
    scales: Float32Array  # the quantisation scale of each row of `weights`
    column_ranges: IndexArray  # (ranges, 2): the start and stop of the columns that it reads
    width: int

    @classmethod
    def from_tensors(cls, tensors: Tensors, width: int) -> Self:
        """Read the arrays that `to_tensors` returned, for vectors of length `width`."""
        return cls(tensors["weights"], tensors["steps"], tensors["spans"], width)

    def to_tensors(self) -> Tensors:
        # The stored key "steps" holds the quantisation scales, and "spans" the column ranges.
        return {"weights": self.weights, "steps": self.scales, "spans": self.column_ranges}

    def to_batch_invariant(self) -> Self:
        return self

    @property
    def subclass_species(self) -> IndexArray:
        return np.arange(len(self.weights))

    def find_best_subclasses(self, vectors: NDArray[Any], species: int) -> IndexArray:
        return np.zeros(len(vectors), np.intp)

    def compute_scores(self, vectors: NDArray[Any]) -> Float32Array:
        """Sum in float64, so that the other photos of a batch cannot change a result."""
        scores = np.zeros((len(vectors), len(self.weights)))
        column_ranges = self.column_ranges if len(vectors) else self.column_ranges[:0]
        for vector_columns, weight_columns in iterate_column_blocks(column_ranges):
            weights = self.weights[:, weight_columns].astype(np.float64)
            scores += vectors[:, vector_columns].astype(np.float64) @ weights.T
        return (scores * self.scales).astype(np.float32)
