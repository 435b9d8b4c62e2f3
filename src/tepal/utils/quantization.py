"""Store a matrix in 8 bits, with a scale for each row."""

import numpy as np
from numpy.typing import NDArray

_BLOCK_ELEMENTS = 1 << 17  # bounds the temporary arrays


def quantize_rows(rows: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Return `(quantized, scales)` such that `quantized * scales[:, None]` approximates `rows`."""
    scales = np.maximum(np.maximum(rows.max(axis=1), -rows.min(axis=1)), 1e-20) / np.float32(127)
    quantized = np.empty(rows.shape, np.int8)
    block_size = max(_BLOCK_ELEMENTS // rows.shape[1], 1)
    for start in range(0, len(rows), block_size):
        block = slice(start, start + block_size)
        quantized[block] = np.rint(rows[block] / scales[block, None])
    return quantized, scales.astype(np.float32, copy=False)
