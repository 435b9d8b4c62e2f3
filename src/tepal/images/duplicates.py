"""Find resized and recompressed copies of a photo by their thumbnails: 16 × 16 raw RGB pixels."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

THUMBNAIL_SIDE = 16
THUMBNAIL_BYTES = THUMBNAIL_SIDE * THUMBNAIL_SIDE * 3
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
# The limits on the RMS difference of duplicates, in 8-bit levels. JPEG preserves colour less well.
MAX_LUMA_RMS, MAX_COLOUR_RMS = 3.0, 7.0
MAX_RELATIVE_LUMA_RMS = 0.14  # as a fraction of the standard deviation of the luma
_NEIGHBOUR_COUNTS = (4, 64)  # the second only for a photo whose first neighbours all match
_BLOCK_SIZE = 8192


def create_thumbnail(pixels: NDArray[np.uint8]) -> bytes:
    size = THUMBNAIL_SIDE, THUMBNAIL_SIDE
    return Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR, reducing_gap=3).tobytes()


def stack_thumbnails(thumbnails: Iterable[bytes]) -> NDArray[np.uint8]:
    pixels = np.frombuffer(b"".join(thumbnails), np.uint8)
    return pixels.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3)


def find_near_duplicates(thumbnails: Sequence[bytes]) -> NDArray[np.intp]:
    """Return enough index pairs, with the shape (n, 2), to connect each set of duplicates.

    Duplicates are as close in their mean luma over a 3 × 3 grid as in their pixels, so a k-d tree
    of those means finds the candidates. Empty thumbnails are ignored.
    """
    from scipy.spatial import KDTree

    first_indices: dict[bytes, int] = {}
    exact_pairs = [
        (first_index, index)
        for index, thumbnail in enumerate(thumbnails)
        if thumbnail and (first_index := first_indices.setdefault(thumbnail, index)) != index
    ]
    pairs = [np.array(exact_pairs, np.intp).reshape(-1, 2)]
    if len(first_indices) < 2:
        return pairs[0]
    photo_indices, pixels = np.array(list(first_indices.values())), stack_thumbnails(first_indices)
    blocks = np.split(pixels, range(_BLOCK_SIZE, len(pixels), _BLOCK_SIZE))
    points = np.concatenate([_project_luma(block) for block in blocks])
    tree, radius = KDTree(points), MAX_LUMA_RMS * THUMBNAIL_SIDE
    queries = np.arange(len(pixels))
    for k in _NEIGHBOUR_COUNTS:
        matches_by_block = []
        for block in np.array_split(queries, len(queries) * k // _BLOCK_SIZE + 1):
            _, neighbours = tree.query(points[block], k + 1, eps=1, distance_upper_bound=radius)
            rows, columns = np.nonzero((neighbours < len(pixels)) & (neighbours != block[:, None]))
            candidates = np.stack([block[rows], neighbours[rows, columns]], axis=1)
            is_match = _are_duplicates(*pixels[candidates.T].astype(np.float32))
            matches_by_block.append(candidates[is_match])
        matches = np.concatenate(matches_by_block)
        pairs.append(photo_indices[matches])
        queries = np.flatnonzero(np.bincount(matches[:, 0]) >= k)
    return np.concatenate(pairs)


def _are_duplicates(first: NDArray[np.float32], second: NDArray[np.float32]) -> NDArray[np.bool_]:
    contrast = (first @ LUMA_WEIGHTS).std(axis=(1, 2))
    max_luma_rms = np.minimum(MAX_RELATIVE_LUMA_RMS * contrast, MAX_LUMA_RMS)
    luma_mse = np.square((first - second) @ LUMA_WEIGHTS).mean(axis=(1, 2))
    colour_mse = np.square(first - second).mean(axis=(1, 2, 3))
    return (luma_mse <= max_luma_rms**2) & (colour_mse <= MAX_COLOUR_RMS**2)


def _project_luma(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Project the luma onto 9 orthonormal grid cells, which cannot increase a distance."""
    thirds = np.eye(3, dtype=np.float32)[np.arange(THUMBNAIL_SIDE) * 3 // THUMBNAIL_SIDE]
    cells = np.kron(thirds, thirds)
    luma = (pixels @ LUMA_WEIGHTS).reshape(len(pixels), -1)
    return luma @ (cells / np.linalg.norm(cells, axis=0))
