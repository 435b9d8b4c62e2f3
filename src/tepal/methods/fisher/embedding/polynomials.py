"""Polynomial vectors of a descriptor and its neighbours (Nakayama, Eq. 1 to 3).

Their terms are the descriptor's values and the products of pairs of values. They are a hundred
times wider than the descriptors, so only a small block exists at a time. A block is stored as
(terms, descriptors), which makes every term one long, vectorised loop.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tepal.backbones.onnx.engine import has_int8_saturation
from tepal.methods.fisher.jit import compile_kernel
from tepal.methods.fisher.matmul import multiply_matrices
from tepal.utils.arrays import Float32Array, IndexArray
from tepal.utils.parallel import map_ordered
from tepal.utils.quantization import quantize_rows

PROJECTION_BLOCK_SIZE, SUM_BLOCK_SIZE, COVARIANCE_BLOCK_SIZE = 128, 640, 4096  # descriptors
COVARIANCE_TILE_SIZE = 256  # terms; half of each tile on the diagonal is redundant
MAX_INT8_CLIP_LIMIT = 3  # with a higher limit, most products would round to zero


@dataclass(frozen=True)
class Polynomials:
    """Its `rows` are neighbourhoods: a standardised descriptor, followed by its neighbours."""

    mean: Float32Array
    std: Float32Array
    neighbour_count: int
    neighbour_offset: int  # δ, in columns of the grid
    clip_limit: float | None  # standardised values are clipped to ± this

    @classmethod
    def fit(
        cls,
        samples: Float32Array,
        neighbour_count: int,
        neighbour_offset: int,
        clip_limit: float | None,
    ) -> Self:
        """Fit the standardisation to the descriptors in `samples`."""
        mean = samples.mean(axis=0, dtype=np.float64).astype(np.float32)
        std = samples.std(axis=0, dtype=np.float64)
        std = np.maximum(std, 1e-3 * std.max() + 1e-6)
        return cls(mean, std.astype(np.float32), neighbour_count, neighbour_offset, clip_limit)

    @cached_property
    def terms(self) -> IndexArray:
        """The columns of each term's two factors in a neighbourhood. -1 is the constant 1."""
        width, columns = len(self.mean), np.arange(len(self.mean))
        pairs = [(columns, np.full_like(columns, -1)), np.triu_indices(width)]
        for neighbour in range(1, self.neighbour_count + 1):
            pairs.append((columns.repeat(width), np.tile(columns + neighbour * width, width)))
        return np.concatenate(pairs, axis=1).T.copy()

    def supports_int8(self) -> bool:
        return (self.clip_limit or np.inf) <= MAX_INT8_CLIP_LIMIT and not has_int8_saturation()

    def compute_term_scales(
        self, power: float, *, linear_gain: float = 1, neighbour_gain: float = 1
    ) -> Float32Array:
        """Return each term's value if each factor were its relative `std` to the `power`."""
        scales = (self.std / np.sqrt(np.mean(self.std**2))) ** power
        neighbour_scales = [scales * neighbour_gain] * self.neighbour_count
        factors = np.concatenate([scales, *neighbour_scales, [linear_gain]], dtype=np.float32)
        return factors[self.terms].prod(axis=1)

    def gather_neighbourhoods(self, grid: Float32Array) -> Float32Array:
        """Return a row for each descriptor of `grid`, whose edge columns are repeated."""
        standardized = (grid - self.mean) / self.std
        if self.clip_limit:
            np.clip(standardized, -self.clip_limit, self.clip_limit, out=standardized)
        offsets = self.neighbour_offset * np.array([0, -1, 1])[: self.neighbour_count + 1]
        columns = np.arange(grid.shape[-2])[:, None] + offsets
        neighbourhoods = np.take(standardized, columns, axis=-2, mode="clip")
        return neighbourhoods.reshape(-1, len(offsets) * len(self.mean))

    def compute_mean(self, rows: Float32Array, weights: Float32Array | None = None) -> Float32Array:
        """Return the mean polynomial vector of `rows`, from one small matrix product."""
        probabilities = 1 / len(rows) if weights is None else weights.ravel() / weights.sum()
        weighted = np.multiply(rows[:, : len(self.mean)].T, probabilities, order="C")
        moments = np.column_stack([multiply_matrices(weighted, rows), weighted.sum(axis=1)])
        return moments[self.terms[:, 0], self.terms[:, 1]]

    def compute_covariance(
        self, rows: Float32Array, *, int8: bool, worker_count: int
    ) -> Float32Array:
        """Return the terms' covariance, C_pp in Eq. 4. Only its lower triangle is valid."""
        size = len(self.terms)
        covariance, mean = np.zeros((size, size), np.float32), np.zeros(size)
        block, gain = self._create_block(min(COVARIANCE_BLOCK_SIZE, len(rows)), int8)

        def add_tile(start: int) -> None:
            tile = slice(start, start + COVARIANCE_TILE_SIZE)
            covariance[start:, tile] += multiply_matrices(block[start:], block[tile].T.copy())
            mean[tile] += block[tile].sum(axis=1, dtype=np.float32)

        tile_starts = range(0, size, COVARIANCE_TILE_SIZE)
        for start in range(0, len(rows), COVARIANCE_BLOCK_SIZE):
            _expand_terms(rows[start : start + COVARIANCE_BLOCK_SIZE], self.terms, gain, block)
            list(map_ordered(add_tile, tile_starts, worker_count=worker_count, prefetch_count=size))
        mean = (mean / len(rows)).astype(np.float32)
        for row, term_mean in zip(covariance, mean, strict=True):
            row[:] = (row / len(rows) - term_mean * mean) / gain**2
        return covariance

    def project(
        self, rows: Float32Array, weights: NDArray[Any], *, worker_count: int = 1
    ) -> Float32Array:
        """Multiply each row's polynomial vector by (outputs, terms) float32 or int8 `weights`."""
        outputs, shards = np.empty((len(rows), len(weights)), np.float32), range(worker_count)

        def project_shard(shard: int) -> None:
            block, gain = self._create_block(PROJECTION_BLOCK_SIZE, weights.dtype == np.int8)
            for start in range(0, len(rows), PROJECTION_BLOCK_SIZE)[shard::worker_count]:
                batch = slice(start, start + PROJECTION_BLOCK_SIZE)
                _expand_terms(rows[batch], self.terms, gain, block)
                outputs[batch] = multiply_matrices(weights, block).T[: len(rows) - start]
                outputs[batch] /= gain

        list(
            map_ordered(project_shard, shards, worker_count=len(shards), prefetch_count=len(shards))
        )
        return outputs

    def compute_weighted_sums(
        self, rows: Float32Array, weights: Float32Array, *, int8: bool
    ) -> Float32Array:
        """Return (outputs, terms): the polynomial vectors, summed by (rows, outputs) `weights`."""
        codes, scales = quantize_rows(weights.T) if int8 else (weights.T, np.ones(1, np.float32))
        padded_codes = np.pad(codes.T, [(0, -len(rows) % SUM_BLOCK_SIZE), (0, 0)])
        block, gain = self._create_block(SUM_BLOCK_SIZE, int8)
        sums = np.zeros((len(block), weights.shape[1]), np.float32)
        for start in range(0, len(rows), SUM_BLOCK_SIZE):
            batch = slice(start, start + SUM_BLOCK_SIZE)
            _expand_terms(rows[batch], self.terms, gain, block)
            sums += multiply_matrices(block, np.ascontiguousarray(padded_codes[batch]))
        return (sums * (scales / gain)).T

    def _create_block(self, size: int, int8: bool) -> tuple[NDArray[Any], float]:
        """Return an empty block, and the gain at which the largest product just fits its type."""
        gain = 127 / max(self.clip_limit, 1) ** 2 if int8 and self.clip_limit else 1.0
        return np.empty((len(self.terms), size), np.int8 if int8 else np.float32), gain


@compile_kernel
def _expand_terms(rows: Float32Array, terms: IndexArray, gain: float, block: NDArray[Any]) -> None:
    """Write `gain` times the `terms` of each row to a column of `block`, and zero the others."""
    factors = np.zeros((rows.shape[1] + 1, block.shape[1]), np.float32)
    factor_gain = np.float32(gain**0.5)
    for row in range(len(rows)):
        factors[-1, row] = factor_gain
        for column in range(rows.shape[1]):
            factors[column, row] = factor_gain * rows[row, column]
    for term in range(len(terms)):
        left, right, out = factors[terms[term, 0]], factors[terms[term, 1]], block[term]
        if block.itemsize == 1:
            for i in range(len(out)):
                out[i] = np.int32(np.rint(left[i] * right[i]))
        else:
            for i in range(len(out)):
                out[i] = left[i] * right[i]
