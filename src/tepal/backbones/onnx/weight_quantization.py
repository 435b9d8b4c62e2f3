"""Quantize (inputs, outputs) weight matrices to int8, so that no uint8 input can saturate a sum.

On x86 without VNNI, ONNX Runtime multiplies uint8 by int8 with `vpmaddubsw`, which adds the
products of rows 2i and 2i + 1 in 16 bits with saturation. Weights of opposite signs cannot
overflow that sum. Those of one sign cannot if they total at most 128, since 255 × 128 < 2¹⁵.
Bounding only these pair sums costs about 0.4 bits, where bounding each weight by 64 costs one.
"""

import numpy as np
from numpy.typing import NDArray

from tepal.utils.arrays import FloatArray

MAX_PAIR_SUM = 128


def quantize_weight(weight: FloatArray) -> tuple[NDArray[np.int8], FloatArray]:
    """Return `(quantized, scales)` such that `quantized * scales` approximates `weight`."""
    scales = _compute_scales(weight, max_rounding_error=0.5)
    return np.rint(weight / scales).astype(np.int8), scales


def quantize_patch_kernel(
    kernel: FloatArray, patch_size: int
) -> tuple[NDArray[np.int8], FloatArray]:
    """Round cumulative sums over a patch, so that the errors of neighbouring pixels cancel."""
    scales = _compute_scales(kernel, max_rounding_error=2)
    sums = (kernel / scales).reshape(patch_size, patch_size, -1).cumsum(axis=0).cumsum(axis=1)
    quantized = np.diff(np.diff(np.rint(sums), axis=0, prepend=0), axis=1, prepend=0)
    return quantized.reshape(kernel.shape).astype(np.int8), scales


def _compute_scales(weight: FloatArray, *, max_rounding_error: float) -> FloatArray:
    """Return each column's scale, with room for `max_rounding_error` in both weights of a pair."""
    pair_sums = weight[:-1:2] + weight[1::2]
    magnitudes = [np.abs(values).max(axis=0, initial=1e-20) for values in (weight, pair_sums)]
    return np.maximum(*magnitudes) / (MAX_PAIR_SUM - 2 * max_rounding_error)
