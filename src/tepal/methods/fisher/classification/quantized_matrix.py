"""Photos' vectors in int8, and the products that ridge regression needs of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tepal.backbones.onnx.engine import has_int8_saturation
from tepal.methods.fisher.classification.head import BLOCK_COLUMNS
from tepal.methods.fisher.matmul import multiply_matrices
from tepal.utils.arrays import Float32Array
from tepal.utils.parallel import count_cores, map_ordered
from tepal.utils.quantization import quantize_rows

type Codes = NDArray[np.int8]

MAX_WORKERS = 8  # each holds a few Gram matrices


@dataclass(frozen=True)
class QuantizedMatrix:
    codes: Codes
    scales: Float32Array  # one for each row

    def compute_gram(self) -> Float32Array:
        gram = sum(self._map_blocks(lambda _, codes: _multiply_codes(codes, codes.T)))
        return gram * self.scales * self.scales[:, None]

    def compute_mean_squared_norm(self) -> float:
        """Return the rows' mean squared norm, or 1 if all are zero."""
        sums = self._map_blocks(lambda _, codes: np.square(codes, dtype=np.float32).sum(axis=1))
        return float(np.mean(sum(sums) * self.scales**2)) or 1.0

    def compute_scores(self, weights: Float32Array) -> Float32Array:
        """Return `self @ weights.T`, with `weights` quantised to int8 as a stored head's are."""

        def score_block(columns: slice, codes: Codes) -> Float32Array:
            weight_codes, weight_scales = quantize_rows(weights[:, columns])
            return _multiply_codes(weight_codes, codes.T) * weight_scales[:, None]

        return np.transpose(sum(self._map_blocks(score_block)) * self.scales)

    def update_weights(self, weights: Float32Array, duals: Float32Array) -> None:
        """Add `duals.T @ self` to `weights`, for (photos, species) `duals`.

        The duals of other species' photos are tiny, so they get 16 bits, as two int8 products.
        """
        scaled_duals = np.multiply(duals.T, self.scales, order="C")
        high_codes, high_scales = quantize_rows(scaled_duals)
        low_part = quantize_rows(scaled_duals - high_codes * high_scales[:, None])

        def update_block(columns: slice, codes: Codes) -> None:
            for dual_codes, dual_scales in (high_codes, high_scales), low_part:
                weights[:, columns] += _multiply_codes(dual_codes, codes) * dual_scales[:, None]

        list(self._map_blocks(update_block))

    def _map_blocks(self, function: Callable[[slice, Codes], Any]) -> Iterator[Any]:
        """Apply `function` in parallel to each block of columns and its codes."""
        worker_count, width = min(count_cores(), MAX_WORKERS), self.codes.shape[1]
        return map_ordered(
            lambda columns: function(columns, np.ascontiguousarray(self.codes[:, columns])),
            (slice(start, start + BLOCK_COLUMNS) for start in range(0, width, BLOCK_COLUMNS)),
            worker_count=worker_count,
            prefetch_count=worker_count + 1,
        )


def _multiply_codes(left: Codes, right: Codes) -> Float32Array:
    dtype = np.float32 if has_int8_saturation() else np.int8
    product = multiply_matrices(np.asarray(left, dtype), np.ascontiguousarray(right, dtype))
    return product.astype(np.float32, copy=False)
