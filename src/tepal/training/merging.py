"""Merge a model's stored training photos with new ones.

An observation is the photos of one plant, and a group is photos that no split may separate.
Fingerprints are perceptual hashes and image data hashes (of a file without its metadata).
"""

from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from tepal.datasets.labels import encode_labels
from tepal.datasets.observation_hashes import format_hashed_name, hash_observation
from tepal.datasets.observations import infer_groups
from tepal.datasets.records import NO_FILE
from tepal.datasets.split_groups import get_group_keys, label_components, link_equal_keys
from tepal.features.training_set import TrainingSet
from tepal.images.exif import CaptureMetadata
from tepal.images.fingerprints import Fingerprints
from tepal.images.perceptual import NO_MATCH, match_perceptual_hashes
from tepal.utils.logging import logger
from tepal.utils.text import format_count, format_list


def merge_training_sets(old: TrainingSet, new: TrainingSet) -> TrainingSet:
    """Return the union of `old` and `new`, in which a photo or an observation in both counts once.

    Groups that derive from names, copies or EXIF are kept. Similarity is inferred again from all
    the vectors, as training on all the photos would.
    """
    salt = old.observation_salt or new.observation_salt
    records = old.records + [
        record._replace(observation=format_hashed_name(hash_observation(record, salt)))
        for record in new.records
    ]
    hashes = old.file_hashes + new.file_hashes
    fingerprints = [
        np.concatenate(pair) for pair in zip(old.fingerprints, new.fingerprints, strict=True)
    ]
    identity_links = _link_identical_photos(old, new)
    identities = label_components(len(records), identity_links).tolist()  # equal for one image
    batch_groups = [old.metadata_groups, new.metadata_groups + old.metadata_groups.max() + 1]
    links = [
        identity_links,
        _link_copies(old.fingerprints, new.fingerprints),
        link_equal_keys(get_group_keys(records, "observation")),
        link_equal_keys((np.concatenate(batch_groups) + 1).tolist()),
    ]
    groups = label_components(len(records), np.concatenate(links))

    indices: dict[tuple[str, int], int] = {}  # the first index of each (species, identity)
    for index, (record, identity) in enumerate(zip(records, identities, strict=True)):
        first_index = indices.setdefault((record.species, identity), index)
        if first_index != index:
            # The new record's fields take precedence, and the photo keeps its id.
            path = record.path if hashes[first_index] == hashes[index] else NO_FILE
            records[first_index] = record.fill_missing(records[first_index])._replace(path=path)
            for array in fingerprints:
                array[first_index] = array[index]
    if repeat_count := len(records) - len(indices):
        logger.info("Left out %s that the model already has.", format_count(repeat_count, "photo"))
    new_identities = identities[len(old.records) :]
    new_species = (record.species for record in new.records)
    _remove_relabelled(indices, set(zip(new_species, new_identities, strict=True)))

    order = sorted(indices.values(), key=lambda index: (records[index].species, hashes[index]))
    records, groups = [records[index] for index in order], encode_labels(groups[order].tolist())
    vector_views = [*old.vectors, *new.vectors]  # concatenating would make another copy
    vectors = np.array([vector_views[index] for index in order])
    return TrainingSet(
        records,
        [hashes[index] for index in order],
        vectors,
        infer_groups(
            records, [CaptureMetadata()] * len(records), vectors[:, : new.grouping_width], groups
        ),
        Fingerprints(*(array[order] for array in fingerprints)),
        explicit_groups=groups,
        metadata_groups=groups,
        observation_salt=salt,
        grouping_width=new.grouping_width,
    )


def _link_identical_photos(old: TrainingSet, new: TrainingSet) -> NDArray[np.intp]:
    """Return pairs of indices into `old` + `new` that have the same file or image data."""
    image_data_hashes = np.concatenate(
        [old.fingerprints.image_data_hashes, new.fingerprints.image_data_hashes]
    )
    links = [
        link_equal_keys(old.file_hashes + new.file_hashes),
        link_equal_keys(digest.tobytes() if digest.any() else None for digest in image_data_hashes),
    ]
    # A migrated model has no image hashes, but the same pixels give the same vector.
    unhashed_indices = np.flatnonzero(~old.fingerprints.image_data_hashes.any(axis=1))
    if len(unhashed_indices):
        new_indices: dict[Hashable, int] = {
            vector.tobytes(): index for index, vector in enumerate(new.vectors, len(old.records))
        }
        pairs = [
            (index, new_indices.get(old.vectors[index].tobytes())) for index in unhashed_indices
        ]
        links.append(np.array([pair for pair in pairs if pair[1]], np.intp).reshape(-1, 2))
    return np.concatenate(links)


def _link_copies(old: Fingerprints, new: Fingerprints) -> NDArray[np.intp]:
    """Return pairs of indices into `old` + `new`: each near duplicate and its original."""
    matches = match_perceptual_hashes(new.perceptual_hashes, old.perceptual_hashes)
    matches = np.where(
        matches == NO_MATCH, match_perceptual_hashes(new.coarse_hashes, old.coarse_hashes), matches
    )
    copies = np.flatnonzero(matches != NO_MATCH)
    return np.column_stack([matches[copies], copies + len(old.image_data_hashes)])


def _remove_relabelled(indices: dict[tuple[str, int], int], new_keys: set[tuple[str, int]]) -> None:
    """Delete the (species, identity) keys of photos that `new_keys` has under another species."""
    new_identities = {identity for _, identity in new_keys}
    relabelled = [key for key in indices if key[1] in new_identities and key not in new_keys]
    if relabelled:
        logger.warning(
            "%s had another label, which the new one replaces: %s.",
            format_count(len(relabelled), "photo"),
            format_list(sorted({species for species, _ in relabelled}), max_count=10),
        )
    for key in relabelled:
        del indices[key]
