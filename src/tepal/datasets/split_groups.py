"""Group the photos that a split must not separate: by observation, duplicate, observer or date.

An observation is a set of photos of one plant. It is explicit if the data set names it.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tepal.datasets.labels import encode_labels, group_by_label
from tepal.datasets.records import PhotoRecord
from tepal.images.duplicates import find_near_duplicates
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_count

type SplitBy = Literal["observation", "observer", "date"]


def assign_groups(
    records: Sequence[PhotoRecord],
    thumbnails: Sequence[bytes],
    split_by: SplitBy = "observation",
    *,
    image_data_hashes: Sequence[bytes] = (),
) -> NDArray[np.intp]:
    """Return group labels that connect explicit observations, duplicates and equal `split_by`."""
    observation_keys = get_group_keys(records, "observation")
    links = [find_duplicates(thumbnails, image_data_hashes), link_equal_keys(observation_keys)]
    if split_by != "observation":
        links.append(link_equal_keys(get_group_keys(records, split_by)))
        if missing_count := sum(not getattr(record, split_by) for record in records):
            photos = format_count(missing_count, "photo")
            logger.warning("%s with no %s may be used for training or held out.", photos, split_by)
    return label_components(len(records), np.concatenate(links))


def find_duplicates(
    thumbnails: Sequence[bytes], image_data_hashes: Sequence[bytes]
) -> NDArray[np.intp]:
    """Return pairs that connect copies. The hashes omit metadata, so they find EXIF rotations."""
    return np.concatenate([find_near_duplicates(thumbnails), link_equal_keys(image_data_hashes)])


def get_group_keys(records: Sequence[PhotoRecord], split_by: SplitBy) -> list[Hashable]:
    """Return each record's key for `split_by`, or None if the field is empty."""
    if split_by == "observation":  # a source may restart its observation numbers for each species
        return [
            (record.species, record.observation) if record.observation else None
            for record in records
        ]
    if split_by not in ("observer", "date"):
        raise TepalError(f"split_by must be observation, observer or date, not {split_by!r}.")
    if not any(getattr(record, split_by) for record in records):
        raise TepalError(
            f"No photo has its {split_by}, so none can be split by it. Add that column to a table."
        )
    if split_by == "observer":
        return [normalize_name(record.observer) or None for record in records]
    from tepal.datasets.dates import parse_dates  # dateutil is slow to import

    dates = parse_dates(record.date for record in records)
    return [dates.get(record.date) for record in records]


def normalize_name(name: str) -> str:
    """Return a key for `name` that ignores letter case and spacing."""
    return " ".join(name.casefold().split())


def normalize_observation_names(records: list[PhotoRecord]) -> list[PhotoRecord]:
    """Give names such as `Tree 1` and `tree 1` one spelling, the first in sort order."""
    first_by_key: dict[str, str] = {}
    replacements = {
        name: first
        for name in sorted({record.observation for record in records})
        if (first := first_by_key.setdefault(normalize_name(name), name)) != name
    }
    return [
        record._replace(observation=name)
        if (name := replacements.get(record.observation)) is not None
        else record
        for record in records
    ]


def encode_observations(records: Sequence[PhotoRecord]) -> NDArray[np.intp]:
    """Return observation labels in order of appearance.

    A record whose `observation` is empty gets a unique label.
    """
    keys = get_group_keys(records, "observation")
    return encode_labels(key or index for index, key in enumerate(keys))


def group_by_observation(records: Sequence[PhotoRecord]) -> list[NDArray[np.intp]]:
    """Return the indices of the records of each observation."""
    return group_by_label(encode_observations(records))


def link_equal_keys(keys: Iterable[Hashable]) -> NDArray[np.intp]:
    """Return index pairs, shape (n, 2), that link each truthy key to its first occurrence."""
    first_indices: dict[Hashable, int] = {}
    pairs = [(first_indices.setdefault(key, index), index) for index, key in enumerate(keys) if key]
    return np.array(pairs, np.intp).reshape(-1, 2)


def label_components(node_count: int, pairs: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return each node's connected component in the graph whose edges are `pairs`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(node_count, node_count))
    return encode_labels(connected_components(graph, directed=False)[1].tolist())
