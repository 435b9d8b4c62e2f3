"""Order a search's photos: nearest first, and spread over species, observers and months.

The order does not depend on how many photos are needed, so a larger download extends a smaller.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from tepal.datasets.download.species.service import Area, Observation, Photo, Service, Taxon
from tepal.images.coordinates import compute_unit_vectors

RADIUS_FACTOR, MAX_WIDENED_RADIUS_KM = 5, 2000  # the search widens, and then covers the world
# While others remain, an observer has this many observations plus this share of those selected.
BASE_OBSERVER_QUOTA, MAX_OBSERVER_SHARE = 2, 0.2
MIN_SELECTED_PER_PAGE = 10  # with fewer selected from a page, the search widens
MAX_PHOTOS_PER_OBSERVATION = 3


def iterate_photos(
    service: Service,
    taxon: Taxon | None,
    area: Area | None,
    is_eligible: Callable[[Observation], bool],
) -> Iterator[tuple[Observation, Photo]]:
    """Yield the first photo of each observation, and only then further ones.

    A page is requested only when the photos of the earlier pages have been consumed.
    """
    observations = []
    for observation in _iterate_observations(service, taxon, area, is_eligible):
        observations.append(observation)
        yield observation, observation.photos[0]
    for index in range(1, MAX_PHOTOS_PER_OBSERVATION):
        yield from ((o, o.photos[index]) for o in observations if index < len(o.photos))


def _iterate_observations(
    service: Service,
    taxon: Taxon | None,
    area: Area | None,
    is_eligible: Callable[[Observation], bool],
) -> Iterator[Observation]:
    seen_ids, observer_counts = set[str](), Counter[str]()
    deferred: list[Observation] = []  # of observers who have reached their share
    selected_count = 0
    for search_area in _list_search_areas(area):
        for page in service.search_pages(taxon, search_area):
            new = {o.id: o for o in page if o.id not in seen_ids and o.photos and is_eligible(o)}
            seen_ids.update(new)
            candidates, deferred = [*deferred, *_sort_page(list(new.values()), area)], []
            initial_count = selected_count
            for observation in candidates:
                max_count = BASE_OBSERVER_QUOTA + MAX_OBSERVER_SHARE * selected_count
                if observation.observer and observer_counts[observation.observer] >= max_count:
                    deferred.append(observation)
                    continue
                observer_counts[observation.observer] += 1
                selected_count += 1
                yield observation
            if search_area and selected_count - initial_count < MIN_SELECTED_PER_PAGE:
                break
    yield from _interleave_groups(deferred, lambda observation: observation.observer)


def _list_search_areas(area: Area | None) -> list[Area | None]:
    areas = [area] if area else []
    while areas and (radius_km := areas[-1].radius_km * RADIUS_FACTOR) <= MAX_WIDENED_RADIUS_KM:
        areas.append(areas[-1]._replace(radius_km=radius_km))
    return [*areas, None]


def _sort_page(observations: list[Observation], area: Area | None) -> list[Observation]:
    if area and observations:
        # Obscured coordinates become NaN, which sorts last.
        coordinates = np.array([o.coordinates or (np.nan, np.nan) for o in observations])
        centre = compute_unit_vectors(area.latitude, area.longitude)
        cosines = centre @ compute_unit_vectors(*coordinates.T)
        observations = [observations[index] for index in np.argsort(-cosines, kind="stable")]
    observations = _interleave_groups(observations, lambda observation: observation.date[5:7])
    observations = _interleave_groups(observations, lambda observation: observation.observer)
    return _interleave_groups(observations, lambda observation: observation.species)


def _interleave_groups(
    observations: list[Observation], get_key: Callable[[Observation], Hashable]
) -> list[Observation]:
    """Return the first observation with each key, then the second, and so on, in stable order."""
    counts, rounds = Counter[Hashable](), {}
    for observation in observations:
        rounds[observation.id] = counts[key := get_key(observation)]
        counts[key] += 1
    return sorted(observations, key=lambda observation: rounds[observation.id])
