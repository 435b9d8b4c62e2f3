"""Infer observations (sets of photos of one plant) from capture times, coordinates and vectors."""

from collections.abc import Container, Iterator, Sequence
from functools import partial
from math import dist, isnan

import numpy as np

from tepal.datasets.labels import encode_labels, group_by_label
from tepal.datasets.records import NO_FILE, PhotoRecord
from tepal.datasets.similarity_clustering import (
    Vectors,
    estimate_link_thresholds,
    link_similar_photos,
)
from tepal.datasets.split_groups import SplitBy, get_group_keys, link_equal_keys
from tepal.images.coordinates import EARTH_RADIUS_METRES, compute_unit_vectors
from tepal.images.exif import CaptureMetadata
from tepal.utils.arrays import BoolArray, Float64Array, IndexArray

NO_EXPLICIT_LABEL = -1
MAX_GAP_SECONDS = 45.0  # between consecutive photos of one plant
MAX_SPAN_SECONDS = 300.0  # between the first and last photo that time alone connects
MAX_DISTANCE_METRES = 50.0  # allows for GPS error under a canopy
CONFLICT_SECONDS = 6 * 3600.0  # a longer gap on one camera is evidence of two plants
MAX_PHOTOS_PER_SECOND = 30
# The largest fraction of a species' photos in one observation, but at least MIN_SIZE_LIMIT photos.
MAX_FRACTION_BY_TIME, MAX_FRACTION_BY_SIMILARITY, MIN_SIZE_LIMIT = 0.5, 0.9, 6


def infer_groups(
    records: Sequence[PhotoRecord],
    capture_metadata: Sequence[CaptureMetadata],
    vectors: Vectors | None,
    groups: IndexArray,
    *,
    split_by: SplitBy = "observation",
    near_identical_only: bool = False,
    known_species: Container[str] = (),
) -> IndexArray:
    """Return `groups` merged with the explicit and the inferred observations of `records`.

    Explicit observations are those named in the source. Inference never links two species, two
    explicit observations or two values of `split_by`. The cost is O(n log n) for n photos, and no
    matrix grows with the square of n.

    Args:
        records: The photos.
        capture_metadata: Their EXIF tags. Without coordinates, times are compared per camera.
        vectors: Embeddings of any encoder, shape (n, width). None uses only the metadata.
        groups: Labels of photos that are already known to belong together, such as duplicates.
        split_by: The field whose equal values stay together. A photo that lacks it may join them.
        near_identical_only: Whether similarity links only bursts, which are near-identical frames.
        known_species: Species that a model has other photos of. Time may link all their photos.

    Returns:
        A group label for each photo, numbered in order of appearance.
    """
    if not (photo_count := len(records)):
        return np.empty(0, np.intp)
    labels = encode_labels(record.species for record in records)
    cameras = encode_labels(metadata.camera for metadata in capture_metadata)
    explicit_labels = _encode_explicit_groups(records, split_by)
    times = np.array([metadata.time for metadata in capture_metadata], np.float64)
    times = _discard_invalid_times(times, cameras, labels)
    coordinates = [
        metadata.coordinates or record.coordinates or (np.nan, np.nan)
        for record, metadata in zip(records, capture_metadata, strict=True)
    ]
    points = EARTH_RADIUS_METRES * compute_unit_vectors(*np.array(coordinates, np.float64).T).T
    # Uncertain links leave at least two observations of a species, so that one can be held out.
    time_size_limits, similarity_size_limits = (
        np.maximum(fraction * np.bincount(labels), MIN_SIZE_LIMIT).astype(np.intp)
        for fraction in (MAX_FRACTION_BY_TIME, MAX_FRACTION_BY_SIMILARITY)
    )
    similarity_size_limits = np.minimum(similarity_size_limits, np.bincount(labels) - 1)
    time_size_limits[labels[[record.species in known_species for record in records]]] = photo_count
    clusters = _DisjointSets(times, points, explicit_labels)
    for known_groups in explicit_labels, groups:
        # Adding 1 makes NO_EXPLICIT_LABEL falsy, and so unlinked.
        for first, second in link_equal_keys((known_groups + 1).tolist()).tolist():
            clusters.merge(first, second)

    weak_links = []  # similar, but not near-identical
    if vectors is not None and (explicit_labels == NO_EXPLICIT_LABEL).any():
        find_conflicts = partial(_find_conflicts, times=times, points=points, cameras=cameras)
        indices_by_species = group_by_label(labels)
        for label, thresholds in sorted(estimate_link_thresholds(vectors, labels).items()):
            if (explicit_labels[indices_by_species[label]] != NO_EXPLICIT_LABEL).all():
                continue
            for first, second, is_burst in link_similar_photos(
                vectors,
                indices_by_species[label],
                thresholds,
                similarity_size_limits[label],
                find_conflicts,
            ):
                if is_burst and clusters.can_merge(first, second, photo_count):
                    clusters.merge(first, second)
                elif not near_identical_only:
                    weak_links.append((first, second))
    for first, second in _link_consecutive_photos(times, points, labels, cameras):
        is_allowed = clusters.can_merge(first, second, time_size_limits[labels[first]])
        if is_allowed and clusters.are_adjacent(first, second):
            clusters.merge(first, second)
    for first, second in weak_links:
        if clusters.can_merge(first, second, similarity_size_limits[labels[first]]):
            clusters.merge(first, second)
    return encode_labels(map(clusters.find_root, range(photo_count)))


def infer_observations(
    times: Float64Array,
    positions: Float64Array,
    vectors: Vectors | None,
    labels: IndexArray | None = None,
) -> IndexArray:
    """Return an observation index for each photo of one camera, in order of appearance.

    Args:
        times: Capture times in seconds since 1970, NaN where unknown.
        positions: Latitudes and longitudes in degrees, shape (n, 2), NaN where unknown.
        vectors: Embeddings of any encoder, shape (n, width). None uses only the metadata.
        labels: Species indices. Photos with different labels are never linked.
    """
    species = np.zeros(len(times)) if labels is None else labels
    records = [PhotoRecord(NO_FILE, str(label)) for label in species]
    capture_metadata = [
        CaptureMetadata(*pair) for pair in zip(times, map(tuple, positions), strict=True)
    ]
    return infer_groups(records, capture_metadata, vectors, np.arange(len(times)))


def _encode_explicit_groups(records: Sequence[PhotoRecord], split_by: SplitBy) -> IndexArray:
    """Return each record's label by `split_by`, else by observation, else NO_EXPLICIT_LABEL."""
    keys = get_group_keys(records, "observation")
    if split_by != "observation":
        split_keys = get_group_keys(records, split_by)
        keys = [split_key or key for split_key, key in zip(split_keys, keys, strict=True)]
    return np.where([key is None for key in keys], NO_EXPLICIT_LABEL, encode_labels(keys))


class _DisjointSets:
    """A union-find structure with each set's size, explicit label, time span and location."""

    def __init__(
        self, times: Float64Array, points: Float64Array, explicit_labels: IndexArray
    ) -> None:
        self.parents, self.sizes = list(range(len(times))), [1] * len(times)
        self.explicit_labels = explicit_labels.tolist()
        self.starts = np.where(np.isnan(times), np.inf, times).tolist()
        self.ends = np.where(np.isnan(times), -np.inf, times).tolist()
        self.points = [None if isnan(point[0]) else point for point in points.tolist()]

    def find_root(self, index: int) -> int:
        while self.parents[index] != index:
            index = self.parents[index]
        return index

    def can_merge(self, first: int, second: int, size_limit: int) -> bool:
        first, second = self.find_root(first), self.find_root(second)
        is_compatible = NO_EXPLICIT_LABEL in (
            self.explicit_labels[first],
            self.explicit_labels[second],
        )
        return is_compatible and self.sizes[first] + self.sizes[second] <= size_limit

    def are_adjacent(self, first: int, second: int) -> bool:
        """Return whether the union of the two sets is within the limits of time and distance."""
        first, second = self.find_root(first), self.find_root(second)
        start = min(self.starts[first], self.starts[second])
        if max(self.ends[first], self.ends[second]) - start > MAX_SPAN_SECONDS:
            return False
        one, other = self.points[first], self.points[second]
        return one is None or other is None or dist(one, other) <= MAX_DISTANCE_METRES

    def merge(self, first: int, second: int) -> None:
        root, child = self.find_root(first), self.find_root(second)
        if root == child:
            return
        if self.sizes[root] < self.sizes[child]:  # keeps the depth logarithmic
            root, child = child, root
        self.parents[child] = root
        self.sizes[root] += self.sizes[child]
        self.explicit_labels[root] = max(self.explicit_labels[root], self.explicit_labels[child])
        self.starts[root] = min(self.starts[root], self.starts[child])
        self.ends[root] = max(self.ends[root], self.ends[child])
        self.points[root] = self.points[root] or self.points[child]


def _link_consecutive_photos(
    times: Float64Array, points: Float64Array, labels: IndexArray, cameras: IndexArray
) -> Iterator[list[int]]:
    """Yield pairs of photos that were taken in quick succession, the shortest gap first.

    Each camera's photos are one sequence. Those with coordinates are also one across cameras.
    """
    has_time, pairs = ~np.isnan(times), []
    for is_usable, sequences in (
        (has_time, labels * (cameras.max() + 1) + cameras),
        (has_time & ~np.isnan(points[:, 0]), labels),
    ):
        indices = np.flatnonzero(is_usable)
        indices = indices[np.lexsort((times[indices], sequences[indices]))]
        is_recent = np.diff(times[indices]) <= MAX_GAP_SECONDS
        is_linked = is_recent & (np.diff(sequences[indices]) == 0)
        pairs.append(np.column_stack([indices[:-1], indices[1:]])[is_linked])
    links = np.concatenate(pairs)
    yield from links[np.argsort(times[links[:, 1]] - times[links[:, 0]], kind="stable")].tolist()


def _discard_invalid_times(
    times: Float64Array, cameras: IndexArray, labels: IndexArray
) -> Float64Array:
    """Return `times` with NaN for those from a clock that was unset or stopped."""
    indices = np.flatnonzero(~np.isnan(times))
    seconds, cameras = np.floor(times[indices]).astype(np.int64), cameras[indices]
    year_starts = seconds.astype("datetime64[s]").astype("datetime64[Y]").astype("datetime64[s]")
    # An unset clock restarts on 1 January at power-on, and a date without a time reads as midnight.
    is_invalid = (seconds - year_starts.astype(np.int64) < 3600) | (seconds % 86_400 == 0)
    timestamps = encode_labels(zip(cameras.tolist(), seconds.tolist(), strict=True))
    is_invalid |= np.bincount(timestamps)[timestamps] > MAX_PHOTOS_PER_SECOND
    is_invalid |= _count_distinct(labels[indices], timestamps) > 2
    is_invalid |= (_count_distinct(timestamps, cameras) == 1) & (np.bincount(cameras)[cameras] > 1)
    valid_times = times.copy()
    valid_times[indices[is_invalid]] = np.nan
    return valid_times


def _count_distinct(values: IndexArray, keys: IndexArray) -> IndexArray:
    """Return, for each element, the number of distinct `values` that share its key."""
    base = values.max(initial=0) + 1
    return np.bincount(np.unique(keys * base + values) // base)[keys]


def _find_conflicts(
    indices: IndexArray, *, times: Float64Array, points: Float64Array, cameras: IndexArray
) -> BoolArray:
    """Mark the pairs of `indices` that were taken far apart, or by one camera hours apart."""
    from scipy.spatial.distance import cdist

    is_same_camera = cameras[indices, None] == cameras[indices]
    is_later = np.abs(times[indices, None] - times[indices]) > CONFLICT_SECONDS
    is_distant = cdist(points[indices], points[indices]) > MAX_DISTANCE_METRES
    return (is_same_camera & is_later) | is_distant
