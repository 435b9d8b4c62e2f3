"""`tepal.check`: audit a collection. The results' attribute names are also documented JSON keys."""

import os
from collections import Counter
from dataclasses import asdict, dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tepal.backbones.encoder import BackboneEncoder
from tepal.backbones.preparation import prepare_backbone
from tepal.backbones.registry import DEFAULT_BACKBONE
from tepal.datasets.labels import group_by_label
from tepal.datasets.observations import infer_groups
from tepal.datasets.readers.columns import Columns
from tepal.datasets.records import NO_FILE, PhotoRecord
from tepal.datasets.source import apply_spellings, get_test_split, read_records
from tepal.datasets.source_types import LabelLocation, Source
from tepal.datasets.split_groups import (
    SplitBy,
    assign_groups,
    find_duplicates,
    get_group_keys,
    label_components,
    link_equal_keys,
)
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.datasets.taxonomy.matching import list_merged_spellings, select_common_spellings
from tepal.datasets.taxonomy.similar_names import find_similar_names
from tepal.evaluation.metrics import FREQUENCY_BANDS, assign_frequency_bands
from tepal.evaluation.mislabels import find_suspected_mislabels
from tepal.features.encoder import EncodedPhoto
from tepal.features.inspection import inspect_files
from tepal.features.label_conflicts import exclude_conflicts, find_label_conflicts
from tepal.features.training_set import merge_photos


@dataclass(frozen=True)
class DuplicateGroup:
    """Copies of one photo."""

    photos: list[str]
    species: list[str]  # of each photo
    exact: bool  # whether all have the same image data, ignoring metadata
    conflicting: bool  # whether their labels differ


@dataclass(frozen=True)
class Leak:
    """Related photos in several splits. An observation is the photos of one plant."""

    reason: str  # duplicate, observation, inferred observation, observer or date
    photos: list[str]
    splits: list[str]  # of each photo


@dataclass(frozen=True)
class MislabelledPhoto:
    """A `photo` labelled `species` that shows the `suggested` species with `probability`."""

    photo: str
    species: str
    suggested: str
    probability: float


@dataclass(frozen=True, kw_only=True)
class Audit:
    """The result of `tepal.check`.

    Attributes:
        photos: The number of rows in the source, usable or not.
        species: The photo count of each species, in descending order.
        splits: The photo count of each split.
        tail: The number of species in each range of photo counts, without the test split.
        untrained_species: The species that occur only in the test split.
        unlabelled: The number of rows without a species.
        without_file: The number of rows that have only a URL. Their photos are not read.
        unreadable: The error message for each unreadable file.
        merged_names: The other spellings of each name that has several.
        look_alike_names: Pairs of names that may differ only by a typo or an author.
        duplicates: Groups of identical or nearly identical photos.
        leaks: Groups of related photos that are in several splits.
        mislabelled: Suspected mislabels, the most probable first, or None if not checked.
    """

    photos: int
    species: dict[str, int]
    splits: dict[str, int]
    tail: dict[str, int]
    untrained_species: list[str]
    unlabelled: int
    without_file: int
    unreadable: dict[str, str]
    merged_names: dict[str, list[str]]
    look_alike_names: list[tuple[str, str]]
    duplicates: list[DuplicateGroup]
    leaks: list[Leak]
    mislabelled: list[MislabelledPhoto] | None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def check(
    source: Source,
    *,
    quick: bool = False,
    split_by: SplitBy = "observation",
    labels: LabelLocation | None = None,
    columns: Columns | None = None,
    backbone: str | os.PathLike[str] | None = None,
    device: str = "auto",
    progress: bool = False,
) -> Audit:
    """Find the faults in `source` that would harm training or inflate scores, changing nothing.

    Args:
        source: Labelled photos, as in `tepal.train`.
        quick: Whether to run no network, which skips the search for mislabelled photos.
        split_by: "observer" or "date" also reports each one that occurs in several splits.
        labels: Where a directory has its species, as in `tepal.train`.
        columns: A table's column name for each field, such as `{"path": "Foto"}`.
        backbone: The network that embeds the photos, as in `tepal.train`.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        progress: Whether to show progress bars on standard error.
    """
    records = read_records(source, columns, labels)
    spellings = select_common_spellings(record.species for record in records if record.species)
    records = apply_spellings(records, spellings)
    leaks = []
    for field in dict.fromkeys(("observation", split_by)):
        leaks += _find_leaks(field, records, link_equal_keys(get_group_keys(records, field)))

    local_records = [record for record in records if record.path is not NO_FILE]
    encode_files = inspect_files
    if local_records and not quick:
        prepared_backbone = prepare_backbone(backbone or DEFAULT_BACKBONE, weights=None, size=None)
        encode_files = BackboneEncoder(prepared_backbone, device=device).encode_files
    photos = list(encode_files([record.path for record in local_records], progress=progress))
    duplicate_pairs = find_duplicates(
        [photo.thumbnail for photo in photos], [photo.image_data_hash for photo in photos]
    )
    labelled = _select_labelled(local_records, photos)
    leaks += _find_inferred_leaks(*labelled)

    counts = Counter(record.species for record in records if record.species)
    training_counts = Counter(
        record.species for record in records if record.species and record.split != "test"
    )
    bands = assign_frequency_bands(training_counts)
    return Audit(
        photos=len(records),
        species=dict(sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))),
        splits=dict(Counter(record.split for record in records)),
        tail={name: int((bands == band).sum()) for band, name in enumerate(FREQUENCY_BANDS)},
        untrained_species=sorted(counts.keys() - training_counts.keys()),
        unlabelled=len(records) - counts.total(),
        without_file=len(records) - len(local_records),
        unreadable={photo.name: photo.error for photo in photos if photo.error},
        merged_names=list_merged_spellings(spellings),
        look_alike_names=find_similar_names(counts),
        duplicates=[
            DuplicateGroup(
                [str(local_records[i].path) for i in indices],
                species := [local_records[i].species for i in indices],
                exact=len({photos[i].image_data_hash for i in indices}) == 1,
                conflicting=len(set(species) - {""}) > 1,
            )
            for indices in _find_components(len(photos), duplicate_pairs)
        ],
        leaks=_find_leaks("duplicate", local_records, duplicate_pairs) + leaks,
        mislabelled=None if quick else _find_mislabelled(*labelled),
    )


def _find_components(photo_count: int, pairs: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """Return the indices of each group of two or more photos that `pairs` connect."""
    components = group_by_label(label_components(photo_count, pairs)) if len(pairs) else []
    return [indices for indices in components if len(indices) > 1]


def _find_leaks(reason: str, records: list[PhotoRecord], pairs: NDArray[np.intp]) -> list[Leak]:
    leaks = []
    for indices in _find_components(len(records), pairs):
        group = [records[i] for i in indices]
        if len({record.split for record in group}) > 1:
            names = [record.url if record.path is NO_FILE else str(record.path) for record in group]
            leaks.append(Leak(reason, names, [record.split for record in group]))
    return leaks


def _select_labelled(
    records: list[PhotoRecord], photos: list[EncodedPhoto]
) -> tuple[list[PhotoRecord], list[EncodedPhoto]]:
    """Return the readable photos that have a species, in the order that training uses."""
    indices = [i for i, record in enumerate(records) if record.species and not photos[i].error]
    indices.sort(key=lambda i: (records[i].species, photos[i].file_hash))
    return [records[i] for i in indices], [photos[i] for i in indices]


def _find_inferred_leaks(records: list[PhotoRecord], photos: list[EncodedPhoto]) -> list[Leak]:
    """Return the inferred observations in several splits that no other leak reports."""
    if len({record.split for record in records}) < 2:
        return []
    explicit_groups = assign_groups(  # of copies and named observations
        records,
        [photo.thumbnail for photo in photos],
        image_data_hashes=[photo.image_data_hash for photo in photos],
    )
    vectors = np.array([photo.vector for photo in photos])[:, : photos[0].grouping_width]
    metadata = [photo.capture_metadata for photo in photos]
    groups = infer_groups(records, metadata, vectors, explicit_groups, near_identical_only=True)
    _, first_indices = np.unique(explicit_groups, return_index=True)
    is_merged = np.bincount(groups[first_indices]) > 1  # from several explicit groups
    keys = np.where(is_merged[groups], groups + 1, 0).tolist()  # the key 0 links nothing
    return _find_leaks("inferred observation", records, link_equal_keys(keys))


def _find_mislabelled(
    records: list[PhotoRecord], photos: list[EncodedPhoto]
) -> list[MislabelledPhoto] | None:
    """Check the training photos among themselves, as `train` does, and the test split among all.

    The test split then has no influence on which training photos a user corrects.
    """
    if len({record.species for record in records}) < 2:
        return None
    test_split = get_test_split(records)
    is_training = [record.split != test_split for record in records]
    training_records = list(compress(records, is_training))
    suspects = _cross_validate(training_records, list(compress(photos, is_training)))
    if test_photos := {(str(r.path), r.species) for r in records if r.split == test_split}:
        test_photos -= {(str(record.path), record.species) for record in training_records}
        for suspect in _cross_validate(records, photos):
            if (suspect.photo, suspect.species) in test_photos:
                suspects.append(suspect)
    return sorted(suspects, key=lambda suspect: -suspect.probability)


def _cross_validate(
    records: list[PhotoRecord], photos: list[EncodedPhoto]
) -> list[MislabelledPhoto]:
    if len({record.species for record in records}) < 2:
        return []
    training_set = merge_photos(records, photos, "observation")
    training_set = exclude_conflicts(training_set, find_label_conflicts(training_set))
    fit_count, taxonomy = len(training_set.records), Taxonomy.from_records(training_set.records)
    training_set = training_set.unfiltered or training_set
    records = training_set.records
    suspects = find_suspected_mislabels(
        training_set.vectors,
        training_set.labels,
        training_set.groups,
        taxonomy,
        fit_count=fit_count,
    )
    return [
        MislabelledPhoto(
            str(records[i].path), records[i].species, taxonomy.species[label], probability
        )
        for i, label, probability in suspects
    ]
