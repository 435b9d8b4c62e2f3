"""Subsets of a grid, which holds a photo's descriptors as (..., rows, columns, width)."""

import numpy as np

from tepal.utils.arrays import Float32Array


def sample_descriptors(
    grid: Float32Array, count: int, rng: np.random.Generator, weights: Float32Array | None = None
) -> Float32Array:
    """Return at most `count` descriptors of `grid` as rows, with replacement given `weights`."""
    rows = grid.reshape(-1, grid.shape[-1])
    probabilities = None if weights is None else weights.ravel() / weights.sum(dtype=np.float64)
    return rows[rng.choice(len(rows), min(count, len(rows)), weights is not None, probabilities)]


def crop_centre(grid: Float32Array) -> Float32Array:
    """Return the central ninth of `grid`."""
    rows, columns = (slice(length // 3, length - length // 3) for length in grid.shape[-3:-1])
    return grid[..., rows, columns, :]
