"""Cluster the photos of each plant by cosine distance, with thresholds taken from the data."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tepal.datasets.labels import group_by_label
from tepal.utils.arrays import BoolArray, Float32Array, Float64Array, IndexArray

type Vectors = NDArray[np.number[Any]]

BLOCK_SIZE = 1024  # the maximum number of photos that are compared pairwise
PARTITION_COUNT = 3  # for a larger species: a cluster that one partition cuts is whole in another
SCALE_SAMPLE_SIZE, SCALE_SAMPLE_PER_LABEL = 2048, 64
CONFLICT_FACTOR = 2.0  # multiplies the distance of photos whose metadata conflict
# A larger isolated cluster may be a subclass, such as the species in flower, and not one plant.
MAX_ISOLATED_SIZE, MIN_ISOLATION_RATIO = 6, 2.5
MAX_SINGLE_BURST_SIZE = 30  # of a species whose photos may all be one burst


class Link(NamedTuple):
    """The indices of two photos of one plant. A burst is a set of near-identical frames."""

    first: int
    second: int
    is_burst: bool


class LinkThresholds(NamedTuple):
    """The largest average-linkage cosine distances at which one species' photos are linked."""

    burst: float
    isolated: float = 0.0  # a small cluster that is far from the rest of the species
    series: float = 0.0  # a looser cluster, such as the leaves of one tree on one scanner


def estimate_link_thresholds(vectors: Vectors, labels: IndexArray) -> dict[int, LinkThresholds]:
    """Return each label's thresholds, as fractions of distances measured on a fixed sample.

    The scales are the distance within a species, and that from a photo to the nearest photo of
    another species. With one label only the first exists, and only bursts are linked.
    """
    rng = np.random.default_rng(0)
    indices_by_species = [
        rng.permutation(indices) for indices in group_by_label(labels) if len(indices)
    ]
    within_distances, between_distances = _sample_distances(
        vectors, labels, indices_by_species, rng
    )
    upper_quartiles = [  # these are between plants even if most pairs are within one
        np.quantile(distances[np.triu_indices(len(distances), 1)], 0.75)
        for distances in within_distances
        if len(distances) > 1
    ]
    within = float(np.median(upper_quartiles)) if upper_quartiles else 0.0
    if len(indices_by_species) < 2:
        return {int(labels[0]): LinkThresholds(0.2 * within)}
    between_low, between = np.quantile(np.concatenate(between_distances), [0.1, 0.5]).tolist()
    # A species that is close to others lies in a dense region, where chance pairs are closer.
    density_factors = np.minimum([np.median(row) / between for row in between_distances], 1)
    bursts = min(0.2 * within, 0.35 * between_low) * density_factors
    isolated = max(min(0.2 * within, 0.5 * between), 0.6 * between_low) * density_factors
    # Series exist where most photos have a very close neighbour outside their own burst. If that
    # holds for most of the dataset, it is assumed for species with fewer photos too.
    has_series = (
        _measure_neighbour_distances(within_distances, bursts) < 0.24 * between * density_factors
    )
    has_series |= (
        np.average(has_series, weights=[len(indices) for indices in indices_by_species]) > 0.5
    )
    # Several subclasses in a species inflate `within`, but not the distance to the next plant.
    bursts = np.minimum(
        bursts, 0.25 * np.median(_measure_neighbour_distances(within_distances, isolated))
    )
    if within < 0.18 * between:  # most species have one burst, so `within` is between its frames
        is_small = np.array(
            [len(indices) <= MAX_SINGLE_BURST_SIZE for indices in indices_by_species]
        )
        bursts = np.where(is_small, 0.25 * between * density_factors, bursts)
    table = np.column_stack([bursts, isolated, 0.5 * between * has_series]).tolist()
    return {
        int(labels[indices_by_species[i][0]]): LinkThresholds(*row) for i, row in enumerate(table)
    }


def _measure_neighbour_distances(
    within_distances: list[Float32Array], minima: Float64Array
) -> Float64Array:
    """Return each species' median distance to the nearest photo that is beyond its minimum."""
    return np.array(
        [
            np.median(distances.min(axis=1, where=distances >= minimum, initial=np.inf))
            for distances, minimum in zip(within_distances, minima, strict=True)
        ]
    )


def _sample_distances(
    vectors: Vectors,
    labels: IndexArray,
    indices_by_species: list[IndexArray],
    rng: np.random.Generator,
) -> tuple[list[Float32Array], list[Float32Array]]:
    """Measure the first photos of each species in `indices_by_species`, which are shuffled.

    Return their distances to the species' photos (infinite on the diagonal), and each one's
    distance to the nearest sampled photo of another species.
    """
    sample_size = SCALE_SAMPLE_PER_LABEL if len(indices_by_species) > 1 else BLOCK_SIZE
    reference = np.concatenate(
        [
            indices_by_species[index][:sample_size]
            for index in rng.permutation(len(indices_by_species))
        ]
    )
    reference = reference[:SCALE_SAMPLE_SIZE]
    reference_vectors = _normalize_rows(vectors[reference])
    within_distances, between_distances = [], []
    for indices in indices_by_species:
        rows = _normalize_rows(vectors[indices[:SCALE_SAMPLE_SIZE]])
        within_distances.append(1 - rows[:sample_size] @ rows.T)
        np.fill_diagonal(within_distances[-1], np.inf)
        is_other = labels[reference] != labels[indices[0]]
        cosines = (rows[:sample_size] @ reference_vectors.T).max(axis=1, where=is_other, initial=-1)
        between_distances.append(np.maximum(1 - cosines, 1e-9))
    return within_distances, between_distances


def compute_cosine_distances(first: Vectors, second: Vectors) -> Float32Array:
    """Return the cosine distances of all pairs of rows, with the shape (first, second)."""
    return np.maximum(1 - _normalize_rows(first) @ _normalize_rows(second).T, 0)


def link_similar_photos(
    vectors: Vectors,
    indices: IndexArray,
    thresholds: LinkThresholds,
    size_limit: int,
    find_conflicts: Callable[[IndexArray], BoolArray],
) -> Iterator[Link]:
    """Yield the links that connect the clusters among `indices`, the photos of one species.

    Only a burst may have more than `size_limit` photos. `find_conflicts` returns a square matrix
    that marks the pairs whose metadata indicate two plants.
    """
    rng = np.random.default_rng(0)
    for _ in range(PARTITION_COUNT if len(indices) > BLOCK_SIZE else 1):
        for block in _partition_photos(vectors, indices, rng):
            distances = compute_cosine_distances(vectors[block], vectors[block])
            distances[find_conflicts(block)] *= CONFLICT_FACTOR
            yield from _cut_dendrogram(block, distances, thresholds, size_limit)


def _cut_dendrogram(
    block: IndexArray, distances: Float32Array, thresholds: LinkThresholds, size_limit: int
) -> Iterator[Link]:
    """Yield the links in `block` by average linkage, since single linkage would follow chains."""
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    # The height of each node, and its first MAX_ISOLATED_SIZE + 1 photos.
    nodes = [(0.0, [index]) for index in block.tolist()]
    merges = linkage(squareform(distances, checks=False), "average")
    for left, right, height, size in merges.tolist():
        children = nodes[int(left)], nodes[int(right)]
        (_, first), (_, second) = children
        nodes.append((height, (first + second)[: MAX_ISOLATED_SIZE + 1]))
        if height < thresholds.burst:
            yield Link(first[0], second[0], is_burst=True)
        elif height < thresholds.series and size <= size_limit:
            yield Link(first[0], second[0], is_burst=False)
        else:
            max_height = min(thresholds.isolated, height / MIN_ISOLATION_RATIO)
            for child_height, child_indices in children:
                if child_height < max_height and len(child_indices) <= MAX_ISOLATED_SIZE:
                    yield from (
                        Link(child_indices[0], index, is_burst=False) for index in child_indices[1:]
                    )


def _partition_photos(
    vectors: Vectors, indices: IndexArray, rng: np.random.Generator
) -> Iterator[IndexArray]:
    """Yield blocks of 2 to BLOCK_SIZE photos: the leaves of a random projection tree."""
    if len(indices) <= BLOCK_SIZE:
        if len(indices) > 1:
            yield indices
        return
    first, second = _normalize_rows(vectors[rng.choice(indices, 2, replace=False)])
    chunks = np.array_split(indices, len(indices) // BLOCK_SIZE)
    projections = np.concatenate(
        [vectors[chunk].astype(np.float32) @ (first - second) for chunk in chunks]
    )
    for half in np.array_split(indices[np.argsort(projections, kind="stable")], 2):
        yield from _partition_photos(vectors, half, rng)


def _normalize_rows(vectors: Vectors) -> Float32Array:
    rows = vectors.astype(np.float32)
    rows /= np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), 1e-20)[:, None]
    return rows
