"""Dense self-similarity (Shechtman and Irani, 2007): how a small window matches those around it."""

from functools import cache

import numpy as np

from tepal.methods.fisher.jit import compile_kernel
from tepal.utils.arrays import Float32Array, IndexArray

RING_COUNT, SECTOR_COUNT = 4, 10
WIDTH = RING_COUNT * SECTOR_COUNT
WINDOW_SIZE = 5
RING_RATIO = 1.5
NOISE_SSD = WINDOW_SIZE**2 * (4 / 255) ** 2  # the sum of squared differences that noise explains


@cache
def get_log_polar_offsets(radius: int) -> IndexArray:
    """Return rows of (bin, dy, dx). A bin without a pixel gets the one nearest to its centre."""
    dy, dx = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1)
    ring_radii = radius / RING_RATIO ** np.arange(RING_COUNT)[::-1]
    rings = np.searchsorted(ring_radii, np.hypot(dy, dx))
    sectors = np.floor(np.arctan2(dy, dx) / (2 * np.pi) * SECTOR_COUNT + 0.25).astype(int)
    offsets = np.stack([rings * SECTOR_COUNT + sectors % SECTOR_COUNT, dy, dx], 1)
    offsets = offsets[(rings < RING_COUNT) & ((dy != 0) | (dx != 0))]
    empty_bins = np.setdiff1d(np.arange(WIDTH), offsets[:, 0])
    directions = np.exp(2j * np.pi * (empty_bins + 0.25) / SECTOR_COUNT)
    points = np.maximum(0.8 * ring_radii[empty_bins // SECTOR_COUNT], 1) * directions
    return np.concatenate([offsets, np.rint([empty_bins, points.imag, points.real]).astype(int).T])


def compute_self_similarity(
    grey: Float32Array, rows: IndexArray, columns: IndexArray, *, radius: int, stride: int
) -> Float32Array:
    """Return the (rows, columns, 40) descriptors at the given centres, which are `stride` apart."""
    margin = radius + WINDOW_SIZE // 2
    margin_strides = 2 * margin // stride + 1
    height, width = len(rows) + margin_strides + 1, len(columns) + margin_strides
    padded = np.pad(grey, (margin, margin + 3 * stride), mode="edge")[rows[0] :, columns[0] :]
    # One plane for each (y % stride, x % stride), in which the centres' pixels are contiguous.
    tiles = padded[: height * stride, : width * stride].reshape(height, stride, width, stride)
    planes = np.ascontiguousarray(tiles.transpose(1, 3, 0, 2)).reshape(stride, stride, -1)
    adjacent_offsets = np.array([[WIDTH, 0, 1], [WIDTH, 0, -1], [WIDTH, 1, 0], [WIDTH, -1, 0]])
    offsets = np.concatenate([get_log_polar_offsets(radius), adjacent_offsets])
    ssd = _compute_binned_ssd(planes, width, len(rows) * width, radius, offsets)
    similarities = np.exp(np.maximum(ssd[:WIDTH] / -np.maximum(ssd[WIDTH], NOISE_SSD), -30))
    similarities -= similarities.min(axis=0)
    similarities /= similarities.max(axis=0) + np.float32(1e-3)
    return similarities.T.reshape(len(rows), width, WIDTH)[:, : len(columns)]


@compile_kernel
def _compute_binned_ssd(
    planes: Float32Array, plane_width: int, centre_count: int, radius: int, offsets: IndexArray
) -> Float32Array:
    """Return the minimum sum of squared differences in each bin, and the maximum in bin `WIDTH`."""
    stride = len(planes)
    ssd = np.empty(centre_count, np.float32)
    extremes = np.zeros((WIDTH + 1, centre_count), np.float32)
    extremes[:WIDTH] = WINDOW_SIZE**2

    def get_pixels(y: int, x: int) -> Float32Array:
        return planes[y % stride, x % stride, y // stride * plane_width + x // stride :]

    for offset_index in range(len(offsets)):
        bin_index, dy, dx = offsets[offset_index]
        ssd[:] = 0
        for y in range(radius, radius + WINDOW_SIZE):
            for x in range(radius, radius + WINDOW_SIZE):
                pixels, shifted_pixels = get_pixels(y, x), get_pixels(y + dy, x + dx)
                for i in range(centre_count):
                    ssd[i] += (pixels[i] - shifted_pixels[i]) ** 2
        extreme = extremes[bin_index]
        for i in range(centre_count):
            extreme[i] = max(extreme[i], ssd[i]) if bin_index == WIDTH else min(extreme[i], ssd[i])
    return extremes
