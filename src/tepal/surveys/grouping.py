"""Group field photos into observations (the photos of one plant) by time, position and appearance.

Each camera's photos are first joined into views: a view is one photo, or a burst of near-identical
frames. Views that are close in time are linked. Clusters are then merged along the links, highest
log-odds first, and the odds of a link change as its two clusters grow.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, pairwise
from operator import add
from typing import NamedTuple

import numpy as np

from tepal.calibration.decisions import PhotoPrediction
from tepal.calibration.fusion import MAX_OBSERVATION_PHOTOS
from tepal.datasets.observations import MAX_PHOTOS_PER_SECOND
from tepal.images.exif import CaptureMetadata
from tepal.surveys.appearance import Appearance, Lineage, SimilarityScale, are_compatible
from tepal.surveys.clocks import estimate_clock_offset
from tepal.surveys.positions import compute_distance

MAX_GAP_SECONDS = 300.0  # between linked views
MAX_BURST_GAP_SECONDS = 5.0
MAX_LINKED_CAMERAS = 12  # every pair of them is aligned
MAX_LINKS = 4  # from a view to later ones
MAX_FIX_METRES = 250.0  # no GPS error explains a greater distance between two photos
FAR_DISTANCE_SCORE = 1.5  # about 4 times the accuracy
TYPICAL_ACCURACY = 12.0  # in metres, of a fix that has none recorded


@dataclass(frozen=True)
class LinkWeights:
    """The terms of the log-odds that two linked clusters show one plant.

    They were chosen on simulated days. `bias` counts a wrongly joined pair of photos as two missed
    ones, because a wrong merge hides a plant. A larger `size` would split long series of one plant.
    """

    bias: float = 1.3
    gap: float = 2.0  # per unit of log(1 + (seconds / gap_seconds)²) / 2
    gap_seconds: float = 25.0
    distance: float = 1.0  # per unit of log(1 + (metres / accuracy)²) / 2
    skip: float = 3.5  # per view between the two
    other_camera: float = 3.0  # unless the two cameras often show the same plants
    size: float = 0.9  # per unit of the log of the product of the clusters' numbers of views
    species: float = 1.3
    signatures: float = 0.45


DEFAULT_WEIGHTS = LinkWeights()


class _View(NamedTuple):
    indices: list[int]
    first: CaptureMetadata
    last: CaptureMetadata
    appearance: Appearance


class _Link(NamedTuple):
    first: int  # the index of a view
    second: int
    log_odds: float  # without the appearance


def group_photos(
    metadata: Sequence[CaptureMetadata],
    predictions: Sequence[PhotoPrediction],
    lineages: Sequence[Lineage],
    scale: SimilarityScale,
    weights: LinkWeights = DEFAULT_WEIGHTS,
) -> list[list[int]]:
    """Return the indices of the photos of each observation.

    Photos are in order of file name where times are equal. Without a time, only a burst is joined.
    `lineages` are the model's answers for single photos. Contradictory ones keep photos apart.
    """
    views = list(_find_views(_discard_stopped_clocks(metadata), predictions, lineages, scale))
    timelines: dict[str, list[int]] = defaultdict(list)
    for index, view in enumerate(views):
        if view.first.time is not None:
            timelines[view.first.camera].append(index)
    links = [
        link for indices in timelines.values() for link in _link_views(views, indices, weights)
    ]
    if len(timelines) > 1:
        clusters = _merge_clusters(views, links, scale, weights)
        links += _link_cameras(views, clusters, weights)
    return [
        sorted(index for view in cluster for index in views[view].indices)
        for cluster in _merge_clusters(views, links, scale, weights)
    ]


def _discard_stopped_clocks(metadata: Sequence[CaptureMetadata]) -> list[CaptureMetadata]:
    """Remove the times that too many photos share, and dates that were stored as midnight."""
    counts = Counter((photo.camera, photo.time) for photo in metadata)

    def is_stopped(photo: CaptureMetadata) -> bool:
        is_midnight = (photo.time or 0) % 86_400 == 0
        return counts[photo.camera, photo.time] > (1 if is_midnight else MAX_PHOTOS_PER_SECOND)

    return [photo._replace(time=None) if is_stopped(photo) else photo for photo in metadata]


def _find_views(
    metadata: Sequence[CaptureMetadata],
    predictions: Sequence[PhotoPrediction],
    lineages: Sequence[Lineage],
    scale: SimilarityScale,
) -> Iterator[_View]:
    """Yield the views of each camera in order of time."""

    def is_same_view(first: int, second: int) -> bool:
        one, other = metadata[first], metadata[second]
        if one.camera != other.camera or (one.time is None) != (other.time is None):
            return False
        if _get_gap(one, other) > MAX_BURST_GAP_SECONDS or _get_metres(one, other) > MAX_FIX_METRES:
            return False
        if not are_compatible(lineages[first], lineages[second]):
            return False
        signature = predictions[first].signature.astype(np.float32)
        return bool(signature @ predictions[second].signature >= scale.burst_similarity)

    order = sorted(range(len(metadata)), key=lambda i: (metadata[i].camera, metadata[i].time or 0))
    bursts: list[list[int]] = []
    for index in order:
        is_extensible = bursts and len(bursts[-1]) < MAX_OBSERVATION_PHOTOS
        if is_extensible and is_same_view(bursts[-1][-1], index):
            bursts[-1].append(index)
        else:
            bursts.append([index])
    for indices in bursts:
        appearance = Appearance.from_burst(
            np.array([predictions[index].log_probabilities for index in indices]),
            np.array([predictions[index].signature for index in indices]),
            max((lineages[index] for index in indices), key=len),
        )
        yield _View(indices, metadata[indices[0]], metadata[indices[-1]], appearance)


def _get_gap(earlier: CaptureMetadata, later: CaptureMetadata) -> float:
    return (later.time or 0) - (earlier.time or 0)


def _get_metres(one: CaptureMetadata, other: CaptureMetadata) -> float:
    """Return the distance, or 0 if a position is missing."""
    if one.coordinates and other.coordinates:
        return compute_distance(one.coordinates, other.coordinates)
    return 0.0


def _score_distance(one: CaptureMetadata, other: CaptureMetadata) -> float:
    """Return a penalty that grows with the distance in units of the fixes' accuracy."""
    accuracy = max(one.accuracy or TYPICAL_ACCURACY, other.accuracy or TYPICAL_ACCURACY)
    if (metres := _get_metres(one, other)) > max(MAX_FIX_METRES, 3 * accuracy):
        return math.inf
    return math.log1p((metres / accuracy) ** 2) / 2


def _score_link(earlier: _View, later: _View, seconds: float, weights: LinkWeights) -> float:
    gap_score = math.log1p((seconds / weights.gap_seconds) ** 2) / 2
    distance_score = _score_distance(earlier.last, later.first)
    return weights.bias - weights.gap * gap_score - weights.distance * distance_score


def _link_views(
    views: Sequence[_View], timeline: Sequence[int], weights: LinkWeights
) -> Iterator[_Link]:
    """Link each view of one camera to the next few.

    A skipped view counts against a link unless it is far from both ends, as are the photos of a
    second phone of the same model.
    """
    for position, first in enumerate(timeline):
        next_indices = timeline[position + 1 : position + 1 + MAX_LINKS]
        for offset, second in enumerate(next_indices):
            earlier, later = views[first], views[second]
            if (seconds := _get_gap(earlier.last, later.first)) > MAX_GAP_SECONDS:
                break
            skip_count = sum(
                _score_distance(earlier.last, views[skipped].first) < FAR_DISTANCE_SCORE
                or _score_distance(views[skipped].last, later.first) < FAR_DISTANCE_SCORE
                for skipped in next_indices[:offset]
            )
            log_odds = _score_link(earlier, later, seconds, weights) - weights.skip * skip_count
            yield _Link(first, second, log_odds)


def _link_cameras(
    views: Sequence[_View], clusters: Iterable[list[int]], weights: LinkWeights
) -> Iterator[_Link]:
    """Link the consecutive views of each two cameras, after aligning their clocks if possible."""
    timelines: dict[str, list[int]] = defaultdict(list)
    events = defaultdict(list)  # the start, the end and the appearance of each cluster
    for cluster in clusters:
        first_photo, last_photo = views[cluster[0]].first, views[cluster[-1]].last
        if first_photo.time is not None and last_photo.time is not None:
            timelines[first_photo.camera] += cluster
            appearance = reduce(add, (views[index].appearance for index in cluster))
            event = first_photo.time, last_photo.time, appearance.probabilities
            events[first_photo.camera].append(event)
    busiest_cameras = sorted(timelines, key=lambda name: -len(timelines[name]))[:MAX_LINKED_CAMERAS]
    for camera, other_camera in combinations(busiest_cameras, 2):
        offset = estimate_clock_offset(events[camera], events[other_camera])
        penalty = weights.other_camera if offset is None else 0
        timeline = sorted(
            ((views[index].first.time or 0) - shift, index)
            for name, shift in ((camera, 0), (other_camera, offset or 0))
            for index in timelines[name]
        )
        for (start, first), (end, second) in pairwise(timeline):
            earlier, later = views[first], views[second]
            seconds = max(end - start - _get_gap(earlier.first, earlier.last), 0)
            has_positions = earlier.last.coordinates and later.first.coordinates
            is_other_camera = earlier.first.camera != later.first.camera
            if is_other_camera and seconds <= MAX_GAP_SECONDS and (has_positions or not penalty):
                yield _Link(first, second, _score_link(earlier, later, seconds, weights) - penalty)


def _merge_clusters(
    views: Sequence[_View], links: Iterable[_Link], scale: SimilarityScale, weights: LinkWeights
) -> list[list[int]]:
    """Merge linked clusters while the best log-odds are positive. Return their views' indices."""
    members = {index: [index] for index in range(len(views))}
    appearances = {index: view.appearance for index, view in enumerate(views)}
    sizes = {index: len(view.indices) for index, view in enumerate(views)}
    neighbours: dict[int, dict[int, float]] = defaultdict(dict)  # with the best link's log-odds
    heap: list[tuple[float, int, int]] = []

    def add_link(first: int, second: int, log_odds: float) -> None:
        neighbours[first][second] = neighbours[second][first] = log_odds
        one, other = appearances[first], appearances[second]
        if not are_compatible(one.lineage, other.lineage):
            return
        log_odds -= weights.size * math.log(one.weight * other.weight)
        log_odds += weights.species * one.compare_species(other)
        log_odds += weights.signatures * one.compare_signatures(other, scale)
        if log_odds > 0 and sizes[first] + sizes[second] <= MAX_OBSERVATION_PHOTOS:
            heapq.heappush(heap, (-log_odds, first, second))

    for link in links:
        add_link(*link)
    cluster_id = len(
        views
    )  # each merge makes a new cluster, which invalidates the old heap entries
    while heap:
        _, first, second = heapq.heappop(heap)
        if first not in members or second not in members:
            continue
        members[cluster_id] = members.pop(first) + members.pop(second)
        appearances[cluster_id] = appearances.pop(first) + appearances.pop(second)
        sizes[cluster_id] = sizes[first] + sizes[second]
        first_links, second_links = neighbours.pop(first), neighbours.pop(second)
        for other in first_links.keys() | second_links.keys():
            if other in members:
                log_odds = max(
                    first_links.get(other, -math.inf), second_links.get(other, -math.inf)
                )
                add_link(other, cluster_id, log_odds)
        cluster_id += 1
    return [sorted(cluster) for cluster in members.values()]
