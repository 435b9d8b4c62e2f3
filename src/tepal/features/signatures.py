"""Signatures: feature vectors of bounded width, with about the full ones' cosine similarities."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_WIDTH, SKETCH_WIDTH = 16_384, 4096


def compute_signatures(vectors: NDArray[np.floating[Any]]) -> NDArray[np.floating[Any]]:
    """Return `vectors`, or their normalized count sketches if they are wider than `MAX_WIDTH`."""
    width = vectors.shape[1]
    if width <= MAX_WIDTH:
        return vectors
    signed = np.pad(vectors * _get_random_signs(width), ((0, 0), (0, -width % SKETCH_WIDTH)))
    sums = signed.reshape(len(vectors), -(-width // SKETCH_WIDTH), SKETCH_WIDTH).sum(axis=1)
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-20)


@cache
def _get_random_signs(width: int) -> NDArray[np.float32]:
    """Return `width` signs. Stored models rely on RandomState's stream, which never changes."""
    return np.random.RandomState(0).randint(2, size=width, dtype=np.uint8) * np.float32(2) - 1
