"""A 256-bit perceptual hash, which resizing and recompression leave nearly unchanged.

Each bit is the sign of one fixed projection of the brightness of a 16 × 16 thumbnail. The hash
holds no colour, mean brightness or contrast. Models store it, so it is part of the model format.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tepal.images.duplicates import LUMA_WEIGHTS, THUMBNAIL_SIDE, stack_thumbnails

type PerceptualHashes = NDArray[np.uint8]  # one row for each photo; zeros mean no hash

PERCEPTUAL_HASH_BYTES = 32
NO_MATCH = -1
# In bits. The larger distance applies only if every other photo is MIN_RATIO times as far.
MAX_DISTANCE, MAX_ISOLATED_DISTANCE, MIN_RATIO = 8, 24, 3
MAX_COPY_COUNT = 3  # more photos this close are probably different specimens on one background
_BLOCK_SIZE = 2048
_BIT_COUNT = 8 * PERCEPTUAL_HASH_BYTES
_SEARCH_WINDOW = np.arange(-8, 8)


def hash_thumbnails(thumbnails: Sequence[bytes], *, coarse: bool = False) -> PerceptualHashes:
    """Hash `thumbnails`. With `coarse`, reduce them to 8 × 8, to match `hash_colour_grids`."""
    hashes = np.empty((len(thumbnails), PERCEPTUAL_HASH_BYTES), np.uint8)
    for start in range(0, len(thumbnails), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        pixels = stack_thumbnails(thumbnails[block])
        if coarse:
            cells = pixels.reshape(-1, *[THUMBNAIL_SIDE // 2, 2] * 2, 3)
            hashes[block] = hash_colour_grids(cells.sum(axis=(2, 4), dtype=np.uint16) // 4)
        else:
            hashes[block] = _hash_pixels(pixels)
    return hashes


def hash_colour_grids(grids: NDArray[np.integer]) -> PerceptualHashes:
    """Hash the (photos, 8, 8, 3) RGB thumbnails that model format versions 3 and 4 stored."""
    blocks = np.array_split(grids, len(grids) // _BLOCK_SIZE + 1)
    return np.concatenate([_hash_pixels(block.repeat(2, 1).repeat(2, 2)) for block in blocks])


def match_perceptual_hashes(
    queries: PerceptualHashes, references: PerceptualHashes
) -> NDArray[np.intp]:
    """Return for each query the index of the reference that it is a copy of, or NO_MATCH."""
    matches = np.full(len(queries), NO_MATCH)
    for block, candidates, distances in _iterate_neighbours(queries, references):
        nearest = np.take_along_axis(candidates, distances.argmin(axis=1)[:, None], axis=1)
        runner_up = distances.min(axis=1, where=candidates != nearest, initial=_BIT_COUNT)
        limits = np.clip(runner_up // MIN_RATIO, MAX_DISTANCE, MAX_ISOLATED_DISTANCE)
        matches[block] = np.where(distances.min(axis=1) <= limits, nearest[:, 0], NO_MATCH)
    return np.where(queries.any(axis=1), matches, NO_MATCH)


def find_isolated_copies(hashes: PerceptualHashes, indices: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return pairs, shape (n, 2), of one of `indices` and the index of a copy in `hashes`.

    Unlike in `match_perceptual_hashes`, no distance suffices by itself: a photo's copies must be
    few, and every other photo `MIN_RATIO` times as far.
    """
    indices, pairs = indices[hashes[indices].any(axis=1)], [np.empty((0, 2), np.intp)]
    for block, candidates, distances in _iterate_neighbours(hashes[indices], hashes):
        is_near = distances <= MAX_ISOLATED_DISTANCE  # this includes the photo itself
        radii = distances.max(axis=1, where=is_near, initial=0)
        is_isolated = distances.min(axis=1, where=~is_near, initial=_BIT_COUNT) >= MIN_RATIO * radii
        neighbours = np.sort(np.where(is_near, candidates, NO_MATCH), axis=1)
        is_copy = (np.diff(neighbours, prepend=NO_MATCH) > 0) & (neighbours != indices[block, None])
        is_isolated &= is_copy.sum(axis=1) <= MAX_COPY_COUNT
        rows, columns = np.nonzero(is_copy & is_isolated[:, None])
        pairs.append(np.column_stack([indices[block][rows], neighbours[rows, columns]]))
    return np.concatenate(pairs)


def _iterate_neighbours(
    queries: PerceptualHashes, references: PerceptualHashes
) -> Iterator[tuple[slice, NDArray[np.intp], NDArray[np.int32]]]:
    """Yield a block of `queries`, indices of `references` near each, and their distances in bits.

    The references are sorted by 16 rotations of their bits, and a query is compared only with its
    neighbours in each order (Charikar, 2002). The cost of a query is thus nearly constant, and
    an index may be repeated.
    """
    valid_indices = np.flatnonzero(references.any(axis=1))
    if not len(valid_indices) or not len(queries):
        return
    orders, ranks = [], []
    for offset in range(0, PERCEPTUAL_HASH_BYTES, 2):
        keys = _get_sort_keys(references[valid_indices], offset)
        order = np.argsort(keys, kind="stable")
        orders.append(valid_indices[order])
        ranks.append(np.searchsorted(keys[order], _get_sort_keys(queries, offset)))
    query_words, reference_words = (
        np.ascontiguousarray(hashes).view(np.uint64) for hashes in (queries, references)
    )
    for start in range(0, len(queries), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        windows = (rank[block, None] + _SEARCH_WINDOW for rank in ranks)
        candidates = np.hstack(
            [order.take(window, mode="clip") for order, window in zip(orders, windows, strict=True)]
        )
        differences = reference_words[candidates] ^ query_words[block, None]
        yield block, candidates, np.bitwise_count(differences).sum(axis=2, dtype=np.int32)


def _hash_pixels(pixels: NDArray[np.integer]) -> PerceptualHashes:
    """Hash `pixels` with integer intermediate values, so that every processor agrees."""
    brightness = pixels @ np.rint(LUMA_WEIGHTS * 1000).astype(np.float64)
    # Second differences emphasise detail, which separates similar leaves on a plain background.
    curvatures = [np.diff(brightness, 2, axis).reshape(len(pixels), -1) for axis in (1, 2)]
    return np.packbits(np.hstack(curvatures) @ _get_projections() > 0, axis=1)


@cache
def _get_projections() -> NDArray[np.float64]:
    """Return the fixed ±1 matrix. NumPy guarantees that RandomState's stream never changes."""
    shape = 2 * THUMBNAIL_SIDE * (THUMBNAIL_SIDE - 2), _BIT_COUNT
    return np.random.RandomState(0).randint(2, size=shape, dtype=np.uint8) * 2.0 - 1


def _get_sort_keys(hashes: PerceptualHashes, offset: int) -> NDArray[np.uint64]:
    key_bytes = hashes.take(range(offset, offset + 8), axis=1, mode="wrap")
    return key_bytes.view(">u8")[:, 0].astype(np.uint64)
