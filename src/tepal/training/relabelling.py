"""Derive the training set of edited data from a model's stored training set.

An observation is the photos of one plant, and a group is photos that no split may separate.
"""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from tepal.datasets.labels import encode_labels
from tepal.datasets.observation_hashes import format_hashed_name, rename_hashed_species
from tepal.datasets.observations import infer_groups
from tepal.datasets.records import PhotoRecord
from tepal.datasets.split_groups import (
    encode_observations,
    get_group_keys,
    label_components,
    link_equal_keys,
)
from tepal.features.training_set import TrainingSet, merge_records
from tepal.images.exif import CaptureMetadata
from tepal.images.fingerprints import Fingerprints
from tepal.model.migrations import create_placeholder_hashes
from tepal.training.species_edits import SpeciesRecords
from tepal.utils.arrays import IndexArray


def relabel_training_set(
    stored_set: TrainingSet, species_records: SpeciesRecords, removed_hashes: Container[bytes]
) -> TrainingSet:
    """Return `stored_set` with the fields of `species_records`.

    Photos of other species and those in `removed_hashes` are left out. `stored_set` must have its
    encoder's `grouping_width`.
    """
    hashes, observation_hashes = stored_set.file_hashes, stored_set.hash_observations()
    records = {
        index: _relabel_record(
            record, species_records[record.species], observation_hashes[index].tobytes()
        )
        for index, record in enumerate(stored_set.records)
        if record.species in species_records and hashes[index] not in removed_hashes
    }
    # A merge can put one image under a species twice.
    copies: dict[tuple[str, bytes], list[int]] = {}
    for index in sorted(records, key=lambda index: (records[index].species, hashes[index])):
        image_hash = stored_set.fingerprints.image_data_hashes[index].tobytes()
        key = records[index].species, image_hash if any(image_hash) else hashes[index]
        copies.setdefault(key, []).append(index)
    order = [indices[0] for indices in copies.values()]
    observation_keys = dict(
        zip(records, get_group_keys([*records.values()], "observation"), strict=True)
    )
    observation_links = link_equal_keys(map(observation_keys.get, range(len(hashes))))

    def select_groups(groups: IndexArray) -> IndexArray:
        links = np.concatenate([link_equal_keys((groups + 1).tolist()), observation_links])
        return encode_labels(label_components(len(hashes), links)[order].tolist())

    new_records = [merge_records([records[i] for i in indices]) for indices in copies.values()]
    metadata_groups = select_groups(stored_set.metadata_groups)
    has_observation_names = any(record.observation for record in new_records)
    training_set = TrainingSet(
        new_records,
        [hashes[index] for index in order],
        stored_set.vectors[order],
        select_groups(stored_set.groups),
        Fingerprints(*(array[order] for array in stored_set.fingerprints)),
        explicit_groups=metadata_groups,
        metadata_groups=metadata_groups,
        observation_salt=stored_set.observation_salt if has_observation_names else b"",
        grouping_width=stored_set.grouping_width,
    )
    # The similarity thresholds depend on all the photos, so training would infer other groups. But
    # if the stored groups reflect what a model omits, such as capture times, they are the closer.
    if np.array_equal(_infer_groups(stored_set), stored_set.groups):
        return replace(training_set, groups=_infer_groups(training_set))
    return training_set


def drop_observation_hashes(training_set: TrainingSet) -> TrainingSet:
    """Return `training_set` with the same observations, but no hash of their names and no salt."""
    placeholders = create_placeholder_hashes(encode_observations(training_set.records))
    records = [
        record._replace(observation=format_hashed_name(placeholder.tobytes()))
        for record, placeholder in zip(training_set.records, placeholders, strict=True)
    ]
    return replace(training_set, records=records, observation_salt=b"")


def _relabel_record(
    record: PhotoRecord, species: PhotoRecord, observation_hash: bytes
) -> PhotoRecord:
    if species.species != record.species:
        observation_hash = rename_hashed_species(observation_hash, record.species, species.species)
    return species._replace(
        organ=record.organ,
        observation=format_hashed_name(observation_hash),
        latitude=record.latitude,
        longitude=record.longitude,
    )


def _infer_groups(training_set: TrainingSet) -> IndexArray:
    records, vectors = training_set.records, training_set.vectors[:, : training_set.grouping_width]
    capture_metadata = [CaptureMetadata()] * len(records)
    return infer_groups(records, capture_metadata, vectors, training_set.metadata_groups)
