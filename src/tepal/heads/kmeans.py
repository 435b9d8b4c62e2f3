"""K-means within each species, for every K at once. The clusters become its subclasses.

Species of similar size share a zero-padded batch, and the runs for all K share each matrix product.
Centroids are stacked as (species, runs, slots, width); a run uses its first `cluster_counts` slots.
This is Eq. 7 of the FGDCC paper (Dourado Filho and Calumby), to which section numbers refer.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

from tepal.utils.arrays import BoolArray, Float32Array, Float64Array, FloatArray, IndexArray
from tepal.utils.parallel import limit_blas_threads, map_ordered

MAX_SUBCLASSES = 5
CLUSTER_COUNTS = np.arange(1, MAX_SUBCLASSES + 1)
MIN_RESTARTS, MAX_RESTARTS = 3, 20
RESTART_BUDGET = 720  # restarts × photos: in a small species, one photo can be a subclass
SEED_TRIAL_COUNT = 4
MAX_SAMPLE_SIZE = 128  # the restarts of a larger species are compared on a sample of its photos
MAX_ITERATIONS = 25
TOLERANCE = 0.01  # Lloyd's algorithm stops once at most this fraction of the labels changes
MAX_BATCH_ELEMENTS = 500_000  # about the capacity of one core's cache
MIN_ELEMENTS_PER_PHOTO = 256  # about what the restarts allocate, however narrow the vectors


@dataclass(frozen=True)
class Clusters:
    """A partition of each species into K non-empty clusters, for each K in `CLUSTER_COUNTS`."""

    labels: IndexArray  # (photos, K)
    centroids: Float32Array  # (species, K, slots, width)
    inertia: Float64Array  # (species, K); infinite where K exceeds the species' photos


class _Batch(NamedTuple):
    """The photos of several species, as vectors or as the rows of their Gram matrices.

    Gram rows are shorter for few photos, and their mean is a centroid's product with each photo.
    """

    rows: Float32Array  # (species, photos, width or photos)
    squared_norms: Float32Array
    is_valid: BoolArray  # False for padding
    is_gram: bool


def find_nearest_centroids(points: Any, centroids: Any, cluster_counts: Any) -> Any:
    """Return the nearest centroid's slot, as (species, runs, photos), for arrays or tensors."""
    squared_norms = array_namespace(centroids).vecdot(centroids, centroids)
    products = _multiply_stacked(centroids, points.mT)
    return _score_centroids(products, squared_norms, cluster_counts).argmax(2)


def cluster_species(
    vectors: FloatArray,
    indices_by_species: list[IndexArray],
    *,
    seed: int,
    initial_centroids: Float32Array | None = None,
    worker_count: int = 1,
) -> Clusters:
    """Cluster `vectors` from k-means++ seeds, or from an earlier epoch's `initial_centroids`."""
    photo_counts = np.array([len(indices) for indices in indices_by_species])
    species_count, width = len(photo_counts), vectors.shape[1]
    clusters = Clusters(
        np.zeros((len(vectors), MAX_SUBCLASSES), np.intp),
        np.zeros((species_count, MAX_SUBCLASSES, MAX_SUBCLASSES, width), np.float32),
        np.zeros((species_count, MAX_SUBCLASSES)),
    )

    def cluster_batch(species: IndexArray) -> None:
        counts = photo_counts[species, None]
        is_valid = np.arange(counts.max()) < counts
        photo_indices = np.zeros(is_valid.shape, np.intp)
        photo_indices[is_valid] = np.concatenate([indices_by_species[i] for i in species])
        points = vectors[photo_indices].astype(np.float32, copy=False)
        mean = (is_valid / counts).astype(np.float32)[:, None] @ points
        points -= mean
        points[~is_valid] = 0
        if initial_centroids is None:
            rng = np.random.default_rng([seed, species[0]])
            centroids = _initialize_centroids(points, is_valid, rng)
        else:
            centroids = initial_centroids[species, 1:] - mean[:, None]
        batch = _Batch(points, np.vecdot(points, points), is_valid, is_gram=False)
        labels, centroids, explained = _run_lloyd(
            batch, centroids, np.vecdot(centroids, centroids), CLUSTER_COUNTS[1:]
        )
        total = batch.squared_norms.sum(axis=1, dtype=np.float64)
        inertia = np.maximum(total[:, None] - np.pad(explained, ((0, 0), (1, 0))), 0)
        clusters.inertia[species] = np.where(counts >= CLUSTER_COUNTS, inertia, np.inf)
        clusters.labels[photo_indices[is_valid], 1:] = labels.mT[is_valid]
        clusters.centroids[species, 0] = mean
        clusters.centroids[species, 1:] = centroids + mean[:, None]

    batches = _split_into_batches(photo_counts, width)
    with limit_blas_threads(1) if worker_count > 1 else nullcontext():
        results = map_ordered(
            cluster_batch, batches, worker_count=worker_count, prefetch_count=species_count
        )
        list(results)
    return clusters


def fill_empty_clusters(
    points: Float32Array, centroids: Float32Array, rng: np.random.Generator
) -> IndexArray:
    """Give each of one species' empty clusters a perturbed copy of the largest (Section III-C).

    Update `centroids` (K, slots, width) in place, and return the number of empty ones for each K.
    """
    labels = find_nearest_centroids(points[None], centroids[None], CLUSTER_COUNTS)[0]
    sizes = (labels[:, :, None] == np.arange(MAX_SUBCLASSES)).sum(axis=1)
    is_required = np.tri(MAX_SUBCLASSES, dtype=bool) & (len(points) >= CLUSTER_COUNTS)[:, None]
    is_empty = is_required & (sizes == 0)
    for run, slot in np.argwhere(is_empty):
        largest = sizes[run].argmax()
        # The perturbation scales with the points' spread, so that rounding cannot cancel it.
        perturbation = 0.01 * points.std(axis=0) * rng.standard_normal(points.shape[1])
        centroids[run, slot] = centroids[run, largest] + perturbation
        centroids[run, largest] -= perturbation
        sizes[run, [largest, slot]] = sizes[run, largest] // 2
    return is_empty.sum(axis=1)


def _split_into_batches(photo_counts: IndexArray, width: int) -> Iterator[IndexArray]:
    """Yield species indices, largest first, so that none is padded to more than twice its size."""
    pending = np.argsort(-photo_counts, kind="stable")
    while len(pending):
        max_count = photo_counts[pending[0]]
        element_count = max(max_count, MAX_SUBCLASSES**2) * max(width, MIN_ELEMENTS_PER_PHOTO)
        eligible_count = (2 * photo_counts[pending] >= max_count).sum()
        batch_size = np.clip(MAX_BATCH_ELEMENTS // element_count, 1, eligible_count)
        yield pending[:batch_size]
        pending = pending[batch_size:]


def _multiply_stacked(stacked: Float32Array, matrices: Float32Array) -> Float32Array:
    """Multiply (species, runs, slots, n) by (species, n, m), in one product for each species."""
    species_count, run_count, slot_count, n = stacked.shape
    product = stacked.reshape(species_count, run_count * slot_count, n) @ matrices
    return product.reshape(species_count, run_count, slot_count, -1)


def _score_centroids(products: Any, squared_norms: Any, cluster_counts: Any) -> Any:
    """Return x·c - |c|²/2, which is highest for the nearest centroid, or -inf in unused slots."""
    xp = array_namespace(products)
    slots = xp.arange(squared_norms.shape[2], device=cluster_counts.device)
    is_used = slots < cluster_counts[:, None]
    return products - xp.where(is_used, squared_norms / 2, xp.inf)[..., None]


def _run_lloyd(
    batch: _Batch, centroids: Float32Array, squared_norms: Float32Array, cluster_counts: IndexArray
) -> tuple[NDArray[np.int8], Float32Array, Float64Array]:
    """Return the labels (species, runs, photos), the centroids, and the explained sum of squares.

    Photos lie along the last axis, because NumPy is slow along a short one.
    """
    photo_counts, padded_count = batch.is_valid.sum(axis=1), batch.is_valid.shape[1]
    slots = np.arange(MAX_SUBCLASSES, dtype=np.int8)[:, None]
    is_feasible = cluster_counts <= photo_counts[:, None]
    is_required = (cluster_counts[:, None] > slots.T) & is_feasible[:, :, None]
    priorities = MAX_SUBCLASSES - slots
    # The label MAX_SUBCLASSES means that a photo is in no cluster.
    labels = np.full((*squared_norms.shape[:2], padded_count), MAX_SUBCLASSES, np.int8)
    one_hot = np.zeros((*squared_norms.shape, padded_count), np.float32)
    sums = np.zeros_like(centroids)
    for _ in range(MAX_ITERATIONS):
        products = centroids if batch.is_gram else _multiply_stacked(centroids, batch.rows.mT)
        scores = _score_centroids(products, squared_norms, cluster_counts)
        is_best = ~(scores < scores.max(axis=2, keepdims=True))  # true for a slot even among NaN
        old_labels, old_one_hot = labels, one_hot
        labels = MAX_SUBCLASSES - (is_best * priorities).max(axis=2) * batch.is_valid[:, None]
        one_hot = (labels[:, :, None] == slots).astype(np.float32)
        sizes = one_hot @ np.ones(padded_count, np.float32)
        for i, run, slot in zip(*np.nonzero(is_required & (sizes == 0)), strict=True):
            # An empty cluster takes the photo farthest from its centroid, unless that is alone.
            run_labels = labels[i, run, : photo_counts[i]]
            best_scores = scores[i, run, run_labels, np.arange(photo_counts[i])]
            distances = batch.squared_norms[i, : photo_counts[i]] - 2 * best_scores
            run_labels[np.where(sizes[i, run, run_labels] > 1, distances, -np.inf).argmax()] = slot
            one_hot[i, run] = labels[i, run] == slots
            sizes[i, run] = one_hot[i, run].sum(axis=1)
        is_changed = labels != old_labels
        columns: Any = np.flatnonzero(is_changed.any(axis=(0, 1)))
        columns = slice(None) if 2 * len(columns) > padded_count else columns
        sums += _multiply_stacked(
            one_hot[..., columns] - old_one_hot[..., columns], batch.rows[:, columns]
        )
        inverse_sizes = 1 / np.maximum(sizes, 1)
        centroids = sums * inverse_sizes[..., None]
        squared_norms = np.vecdot(centroids, one_hot if batch.is_gram else sums) * inverse_sizes
        if (is_changed.sum(axis=(1, 2)) <= TOLERANCE * len(cluster_counts) * photo_counts).all():
            break
    return labels, centroids, (squared_norms * sizes).sum(axis=2, dtype=np.float64)


def _initialize_centroids(
    points: Float32Array, is_valid: BoolArray, rng: np.random.Generator
) -> Float32Array:
    """Return the centroids of the best restart, for each K from 2."""
    species_count, photo_count, _ = points.shape
    species = np.arange(species_count)[:, None]
    if photo_count > MAX_SAMPLE_SIZE:
        sample = np.argsort(rng.random(is_valid.shape) - is_valid, axis=1)[:, :MAX_SAMPLE_SIZE]
        points, is_valid = points[species, sample], is_valid[species, sample]
    gram = points @ points.mT
    batch = _Batch(gram, np.diagonal(gram, axis1=1, axis2=2), is_valid, is_gram=True)
    restart_count = min(max(RESTART_BUDGET // photo_count, MIN_RESTARTS), MAX_RESTARTS)
    # The first K seeds of a k-means++ sequence are themselves k-means++ seeds for K.
    seed_photos = np.tile(_select_seeds(batch, restart_count, rng), (1, MAX_SUBCLASSES - 1, 1))
    seeds = species[:, :, None], seed_photos
    labels, _, explained = _run_lloyd(
        batch, gram[seeds], batch.squared_norms[seeds], CLUSTER_COUNTS[1:].repeat(restart_count)
    )
    explained = explained.reshape(species_count, -1, restart_count)
    # Rounding must not choose between restarts that found the same clusters in another order.
    best_restarts = (explained >= (1 - 1e-5) * explained.max(axis=2, keepdims=True)).argmax(axis=2)
    best_labels = labels[species, best_restarts + restart_count * np.arange(MAX_SUBCLASSES - 1)]
    one_hot = (best_labels[:, :, None] == np.arange(MAX_SUBCLASSES)[:, None]).astype(np.float32)
    return _multiply_stacked(one_hot / np.maximum(one_hot.sum(axis=3, keepdims=True), 1), points)


def _select_seeds(batch: _Batch, restart_count: int, rng: np.random.Generator) -> IndexArray:
    """Return the photo indices (species, restarts, slots) that greedy k-means++ selects."""
    gram, squared_norms, is_valid, _ = batch
    distances = np.maximum(squared_norms[:, None] + squared_norms[:, :, None] - 2 * gram, 0)
    distances *= is_valid[:, None]
    species, restarts = np.arange(len(gram))[:, None], np.arange(restart_count)
    seeds = [rng.integers(is_valid.sum(axis=1, keepdims=True), size=(len(gram), restart_count))]
    min_distances = distances[species, seeds[0]]
    for _ in range(MAX_SUBCLASSES - 1):
        cumulative = min_distances.cumsum(axis=2)
        draws = rng.random((len(gram), restart_count, SEED_TRIAL_COUNT)) * cumulative[:, :, -1:]
        trials = (cumulative[:, :, None] < draws[..., None]).sum(axis=3)
        updated = np.minimum(distances[species[:, :, None], trials], min_distances[:, :, None])
        best_trials = updated.sum(axis=3).argmin(axis=2)
        seeds.append(trials[species, restarts, best_trials])
        min_distances = updated[species, restarts, best_trials]
    return np.stack(seeds, axis=2)
