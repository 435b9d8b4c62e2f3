"""Dense SIFT of one channel, as VLFeat's `dsift` defines it with a flat window."""

from functools import cache

import numpy as np

from tepal.methods.fisher.descriptors.cells import CELLS_PER_SIDE
from tepal.methods.fisher.jit import compile_kernel
from tepal.utils.arrays import Float32Array

ORIENTATION_COUNT = 8
WIDTH = CELLS_PER_SIDE**2 * ORIENTATION_COUNT
# The bin of each orientation after a horizontal flip, which maps the angle θ to π - θ.
MIRRORED_ORIENTATIONS = (ORIENTATION_COUNT // 2 - np.arange(ORIENTATION_COUNT)) % ORIENTATION_COUNT
CLIP_LIMIT = 0.2  # relative to a descriptor's norm
# atan(x) / (x π / 4) as a polynomial in x², within 0.0001 of a bin on [0, 1].
_ARCTAN_COEFFICIENTS = (1.272242, -0.408936, 0.186223, -0.049637)


@cache
def compute_cell_window(cell_size: int) -> Float32Array:
    """Return the mean over each cell along a side of a Gaussian whose sigma is two cells."""
    centres = cell_size * (np.arange(CELLS_PER_SIDE) - (CELLS_PER_SIDE - 1) / 2)
    distances = centres[:, None] + np.arange(1 - cell_size, cell_size)
    return np.exp(-0.5 * (distances / (2 * cell_size)) ** 2).mean(axis=1).astype(np.float32)


@compile_kernel
def compute_orientation_maps(channel: Float32Array, is_circular: bool) -> Float32Array:
    """Return (height, width, 8): each gradient's magnitude, split between the two nearest bins.

    If `is_circular`, as for hue, the values of `channel` wrap around from 1 to 0.
    """
    height, width = channel.shape
    maps = np.empty((height, width, ORIENTATION_COUNT), np.float32)
    x_gradients, magnitudes = np.empty(width, np.float32), np.empty(width, np.float32)
    angles = np.empty(width, np.float32)  # in bins
    half, period = np.float32(0.5), np.float32(is_circular)
    c0, c1, c2, c3 = np.array(_ARCTAN_COEFFICIENTS, np.float32)
    for y in range(height):
        row, above, below = channel[y], channel[max(y - 1, 0)], channel[min(y + 1, height - 1)]
        y_scale = half if 0 < y < height - 1 else np.float32(1)
        inner_gradients, shifted_row = x_gradients[1:-1], row[2:]
        for x in range(width - 2):
            difference = shifted_row[x] - row[x]
            inner_gradients[x] = half * (difference - period * np.rint(difference))
        for x, difference in (0, row[1] - row[0]), (width - 1, row[-1] - row[-2]):
            x_gradients[x] = difference - period * np.rint(difference)
        for x in range(width):
            difference = below[x] - above[x]
            dx, dy = x_gradients[x], y_scale * (difference - period * np.rint(difference))
            magnitudes[x] = np.sqrt(dx * dx + dy * dy)
            ratio = min(abs(dx), abs(dy)) / (max(abs(dx), abs(dy)) + np.float32(1e-20))
            square = ratio * ratio
            angle = ratio * (c0 + square * (c1 + square * (c2 + square * c3)))
            angle = np.float32(2) - angle if abs(dy) > abs(dx) else angle
            angle = np.float32(4) - angle if dx < 0 else angle
            angles[x] = np.float32(8) - angle if dy < 0 else angle
        map_row = maps[y].reshape(-1)
        map_row[:] = 0
        for x in range(width):
            lower_bin, offset = int(angles[x]), x * ORIENTATION_COUNT
            upper_weight = (angles[x] - np.float32(lower_bin)) * magnitudes[x]
            map_row[np.uint64(offset + (lower_bin & 7))] = magnitudes[x] - upper_weight
            map_row[np.uint64(offset + (lower_bin + 1 & 7))] = upper_weight
    return maps


@compile_kernel
def normalize_descriptors(rows: Float32Array, root_sift: bool, min_contrast: float) -> None:
    """Clip and L2-normalise `rows` in place, as Lowe does; `root_sift` adds a square root between.

    A row whose original norm is near `min_contrast` or below is attenuated towards zero.
    """
    epsilon = np.float32(1e-12)  # its square must not underflow
    for row in range(len(rows)):
        squared_norm = np.float32(0)
        for i in range(rows.shape[1]):
            squared_norm += rows[row, i] * rows[row, i]
        norm = np.sqrt(squared_norm)
        max_entry, total = np.float32(CLIP_LIMIT) * norm, np.float32(0)
        for i in range(rows.shape[1]):
            entry = min(rows[row, i], max_entry)
            entry = np.sqrt(entry) if root_sift else entry
            rows[row, i] = entry
            total += entry * entry
        gain = norm / (norm + np.float32(min_contrast) + epsilon) / (np.sqrt(total) + epsilon)
        for i in range(rows.shape[1]):
            rows[row, i] *= gain
