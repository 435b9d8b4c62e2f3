"""Exclude from fitting each photo that has copies under several species."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tepal.datasets.labels import group_by_label
from tepal.datasets.records import NO_FILE
from tepal.datasets.split_groups import label_components, link_equal_keys
from tepal.images.perceptual import find_isolated_copies
from tepal.utils.arrays import BoolArray, IndexArray
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_count, format_list

if TYPE_CHECKING:
    from tepal.features.training_set import TrainingSet

MAX_LISTED_CONFLICTS = 5


def resolve_label_conflicts(training_set: "TrainingSet") -> "TrainingSet":
    """Log the conflicts in `training_set`, and return it without them.

    Raises:
        TepalError: If two species have only conflicting photos, and share one of them. Copies
            without files are no error, so a model that stores them can still be changed.
    """
    if not (conflicts := find_label_conflicts(training_set)):
        return training_set
    is_excluded = _select_excluded(training_set.labels, conflicts)
    for indices in conflicts:
        retained = [training_set.records[i].species for i in indices[~is_excluded[indices]]]
        has_file = any(training_set.records[i].path is not NO_FILE for i in indices)
        if has_file and len(species := sorted(set(retained))) > 1:
            raise TepalError(
                f"{species[0]!r} and {species[1]!r} have only photos that are under several "
                f"species, such as {_format_copies(training_set, indices)}. "
                "Remove one of the two species, or give them one name."
            )
    descriptions = [_format_copies(training_set, indices) for indices in conflicts]
    logger.warning(
        "Not training on %s under several species: %s. Remove the wrong copies: tepal check "
        "lists all.",
        format_count(len(conflicts), "photo"),
        format_list(descriptions, MAX_LISTED_CONFLICTS),
    )
    copies = np.concatenate(conflicts)
    if species := sorted({training_set.records[i].species for i in copies[~is_excluded[copies]]}):
        logger.warning("For lack of other photos, the copies under %s stay.", format_list(species))
    return exclude_conflicts(training_set, conflicts)


def find_label_conflicts(training_set: "TrainingSet") -> list[IndexArray]:
    """Return the indices of the copies, exact or resized, of each photo with several labels."""
    labels, groups = training_set.labels, training_set.metadata_groups
    # Copies share a group, so most photos need no comparison.
    candidates = np.flatnonzero(_has_several_labels(groups, labels))
    if not len(candidates):
        return []
    labels, image_hashes = (
        labels[candidates],
        training_set.fingerprints.image_data_hashes[candidates],
    )
    pairs = find_isolated_copies(training_set.fingerprints.perceptual_hashes, candidates)
    links = [
        link_equal_keys(training_set.file_hashes[index] for index in candidates),
        link_equal_keys(digest.tobytes() if digest.any() else None for digest in image_hashes),
        np.searchsorted(candidates, pairs[groups[pairs[:, 0]] == groups[pairs[:, 1]]]),
    ]
    images = label_components(len(candidates), np.concatenate(links))
    is_conflict = _has_several_labels(images, labels)
    return [candidates[indices] for indices in group_by_label(images) if is_conflict[indices[0]]]


def exclude_conflicts(training_set: "TrainingSet", conflicts: list[IndexArray]) -> "TrainingSet":
    """Return `training_set` with `conflicts` only in `unfiltered`, unless a species needs them."""
    is_excluded = _select_excluded(training_set.labels, conflicts)
    if not is_excluded.any():
        return training_set
    unfiltered = training_set.select_photos(np.argsort(is_excluded, kind="stable"))
    # A slice shares the memory of the vectors.
    return replace(unfiltered.select_photos(slice((~is_excluded).sum())), unfiltered=unfiltered)


def _select_excluded(labels: IndexArray, conflicts: list[IndexArray]) -> BoolArray:
    """Return a mask of the photos in `conflicts` whose species also has other photos."""
    is_conflict = np.zeros(len(labels), bool)
    for indices in conflicts:
        is_conflict[indices] = True
    return is_conflict & np.isin(labels, labels[~is_conflict])


def _has_several_labels(groups: IndexArray, labels: IndexArray) -> BoolArray:
    """Return for each photo whether its group has more than one label."""
    sample_labels = np.empty(groups.max() + 1, np.intp)
    sample_labels[groups] = labels
    return np.isin(groups, groups[labels != sample_labels[groups]])


def _format_copies(training_set: "TrainingSet", indices: IndexArray) -> str:
    """Return the path, or else the id, and the species of each photo at `indices`."""
    copies = ((training_set.records[i], training_set.file_hashes[i].hex()) for i in indices)
    return " = ".join(
        f"{f'id {photo_id}' if record.path is NO_FILE else record.path} ({record.species})"
        for record, photo_id in copies
    )
