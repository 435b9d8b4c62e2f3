"""Extract the dense descriptors of a photo, on one grid of centres for all kinds and scales."""

from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tepal.methods.fisher.descriptors import self_similarity, sift
from tepal.methods.fisher.descriptors.cells import CELLS_PER_SIDE, pool_cells
from tepal.methods.fisher.jit import compile_kernel
from tepal.methods.fisher.schema import GridSpec
from tepal.utils.arrays import Float32Array, IndexArray

COLOUR_DEPTH = 6  # the mean and the standard deviation of three channels
DESCRIPTOR_WIDTHS = {
    "sift": sift.WIDTH,
    "c-sift": 3 * sift.WIDTH,
    "opponent-sift": 3 * sift.WIDTH,
    "hsv-sift": 3 * sift.WIDTH,
    "self-similarity": self_similarity.WIDTH,
    "colour": CELLS_PER_SIDE**2 * COLOUR_DEPTH,
}
_EPSILON = 0.05  # added to the brightness that divides a colour, because dark pixels' hue is noise


def extract_descriptors(pixels: NDArray[Any], kind: str, spec: GridSpec) -> Float32Array:
    """Return the (scales, rows, columns, width) descriptors of (height, width, 3 or 1) `pixels`.

    `pixels` is uint8, or floats from 0 to 1. It is edge-padded to the size of the largest patch.
    With `spec.mirror`, the scales of the mirror image follow those of the photo.
    """
    max_patch_size = max(spec.patch_sizes)
    # `pool_cells` derives the mirror image's cells, unless the padding is asymmetric.
    if spec.mirror and (kind == "self-similarity" or pixels.shape[1] < max_patch_size):
        spec, views = replace(spec, mirror=False), (pixels, pixels[:, ::-1])
        return np.concatenate([extract_descriptors(view, kind, spec) for view in views])
    if min(pixels.shape[:2]) < max_patch_size:
        padding = [max(max_patch_size - length, 0) for length in pixels.shape[:2]]
        pixels = np.pad(pixels, [(n // 2, n - n // 2) for n in (*padding, 0)], mode="edge")
    # The centres of the largest patch's outer cells are `span` apart, and stay inside the photo.
    span = max_patch_size // CELLS_PER_SIDE * (CELLS_PER_SIDE - 1)
    rows, columns = (np.arange(0, n - span, spec.stride) + span // 2 for n in pixels.shape[:2])
    shape = 1 + spec.mirror, len(spec.patch_sizes), len(rows), len(columns), DESCRIPTOR_WIDTHS[kind]
    view_grids, channels = np.empty(shape, np.float32), _compute_channels(pixels, kind)
    grid = view_grids.reshape(-1, *shape[2:])

    def pool_maps(maps: Float32Array, mirror_order: IndexArray, out_offset: int) -> None:
        orders = np.stack([np.arange(len(mirror_order)), mirror_order])
        for scale, patch_size in enumerate(spec.patch_sizes):
            cell_size, window = patch_size // CELLS_PER_SIDE, np.ones(CELLS_PER_SIDE, np.float32)
            if kind != "colour":
                window = sift.compute_cell_window(cell_size)
            shift = cell_size * (CELLS_PER_SIDE - 1) // 2
            tops, lefts = rows - shift, columns - shift
            pool_cells(maps, orders, tops, lefts, cell_size, window, view_grids, scale, out_offset)

    if kind == "self-similarity":
        for patch_size, out in zip(spec.patch_sizes, grid, strict=True):
            out[:] = self_similarity.compute_self_similarity(
                channels[0], rows, columns, radius=patch_size // 2, stride=spec.stride
            )
    elif kind == "colour":
        pool_maps(np.stack([*channels, *np.square(channels)], axis=2), np.arange(COLOUR_DEPTH), 0)
        _convert_mean_squares_to_std(grid.reshape(-1, COLOUR_DEPTH))
    else:
        for index, channel in enumerate(channels):
            is_hue = kind == "hsv-sift" and index == 0
            maps = sift.compute_orientation_maps(channel, is_hue)
            pool_maps(maps, sift.MIRRORED_ORIENTATIONS, index * sift.WIDTH)
        sift.normalize_descriptors(grid.reshape(-1, sift.WIDTH), spec.root_sift, spec.min_contrast)
    return grid


def _compute_channels(pixels: NDArray[Any], kind: str) -> Float32Array:
    """Return (channels, height, width). The colour SIFTs follow van de Sande et al. (2010)."""
    planes = np.moveaxis(pixels, 2, 0).astype(np.float32, order="C")
    if pixels.dtype == np.uint8:
        planes *= np.float32(1 / 255)
    if kind in ("sift", "self-similarity"):
        return planes if len(planes) == 1 else planes.mean(axis=0, keepdims=True)
    red, green, blue = np.broadcast_to(planes, (3, *planes.shape[1:]))
    # Written as differences, so that grey gives exactly 0.
    red_green, yellow_blue = (red - green) / 2**0.5, (red - blue + (green - blue)) / 6**0.5
    if kind == "hsv-sift":
        maximum, minimum = planes.max(axis=0), planes.min(axis=0)
        hue = np.arctan2(red_green, yellow_blue) / (2 * np.pi)
        return np.stack([hue, (maximum - minimum) / (maximum + _EPSILON), maximum])
    intensity = (red + green + blue) / 3**0.5
    if kind == "c-sift":
        red_green, yellow_blue = np.stack([red_green, yellow_blue]) / (intensity + _EPSILON)
    return np.stack([red_green, yellow_blue, intensity])


@compile_kernel
def _convert_mean_squares_to_std(cells: Float32Array) -> None:
    for cell in range(len(cells)):
        for channel in range(3):
            variance = cells[cell, 3 + channel] - cells[cell, channel] ** 2
            cells[cell, 3 + channel] = np.sqrt(max(variance, np.float32(0)))
