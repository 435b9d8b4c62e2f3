"""Cross-validation folds and validation sets that keep a group (one plant's photos) together."""

import numpy as np
from numpy.typing import NDArray

from tepal.datasets.labels import group_by_label

NEVER_HELD_OUT = -1
# The target size of a validation set is the larger of these two.
TARGET_VALIDATION_PHOTOS, TARGET_PHOTOS_PER_SPECIES = 400, 5


def assign_folds(
    labels: NDArray[np.intp],
    groups: NDArray[np.intp],
    *,
    fold_count: int,
    rng: np.random.Generator,
    losses: NDArray[np.float64] | None = None,
) -> NDArray[np.intp]:
    """Return the fold in which each photo is held out, or NEVER_HELD_OUT.

    Groups that span several species are assigned first, and then each species' other groups in
    round-robin order. Every fold trains on every species: a species whose photos all fall in one
    fold is never held out, which is the only case in which a group is divided.

    With the photos' `losses`, which may be NaN, the rounds take the groups in order of descending
    mean loss. Each fold then has its proportion of hard groups, which reduces a score's variance.
    """
    folds = _assign_multi_species_groups(labels, groups, fold_count, rng)
    fold_offset = 0
    for indices in group_by_label(labels):
        used_folds, unassigned = folds[indices][folds[indices] >= 0], indices[folds[indices] < 0]
        unique_groups, group_indices = np.unique(groups[unassigned], return_inverse=True)
        group_count = len(unique_groups)
        if not len(used_folds) and group_count < 2:
            continue
        ranks = rng.permutation(group_count)
        if losses is not None:
            mean_losses = np.bincount(group_indices, losses[unassigned]) / np.bincount(
                group_indices
            )
            # The last round misses some folds, so its groups are random and not the easiest.
            is_remainder = ranks >= group_count // fold_count * fold_count
            rounds = np.lexsort((ranks, -mean_losses, is_remainder)).argsort() // fold_count
            ranks = np.lexsort((ranks, rounds)).argsort()
        if len(used_folds):
            folds_by_size = np.argsort(np.bincount(used_folds, minlength=fold_count), kind="stable")
            folds[unassigned] = folds_by_size[ranks[group_indices] % fold_count]
        else:
            folds[unassigned] = (fold_offset + ranks[group_indices]) % fold_count
            fold_offset += group_count
        if np.ptp(folds[indices]) == 0:
            folds[indices] = NEVER_HELD_OUT
    return folds


def _assign_multi_species_groups(
    labels: NDArray[np.intp], groups: NDArray[np.intp], fold_count: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Assign each such group, the largest first, to the fold with the least of its species."""
    folds, species_count = np.full(len(labels), NEVER_HELD_OUT), labels.max() + 1
    species_per_group = np.bincount(np.unique(groups * species_count + labels) // species_count)
    if not len(mixed_groups := np.flatnonzero(species_per_group > 1)):
        return folds
    indices_by_group, species_sizes = group_by_label(groups), np.bincount(labels)
    fold_fractions = np.zeros((fold_count, species_count))  # of each species' photos
    for group in sorted(
        rng.permutation(mixed_groups), key=lambda group: -len(indices_by_group[group])
    ):
        species, photo_counts = np.unique(labels[indices_by_group[group]], return_counts=True)
        fractions = photo_counts / species_sizes[species]
        costs = fold_fractions[:, species] @ fractions + 1e-6 * fold_fractions.sum(axis=1)
        folds[indices_by_group[group]] = fold = costs.argmin()
        fold_fractions[fold, species] += fractions
    return folds


def select_validation_photos(
    labels: NDArray[np.intp],
    groups: NDArray[np.intp],
    validation_mask: NDArray[np.bool_],
    *,
    rng: np.random.Generator,
    losses: NDArray[np.float64] | None = None,
) -> NDArray[np.bool_]:
    """Return a mask of the photos on which to validate a single long training run.

    It is `validation_mask`, the data set's own split, if that covers at least half of the species,
    and otherwise a fifth to a fiftieth of all photos. Every species keeps a training photo, and no
    group is on both sides.
    """
    train_mask, species_count = ~validation_mask, int(labels.max()) + 1
    usable_mask = ~np.isin(groups, groups[train_mask]) & np.isin(labels, labels[train_mask])
    if 2 * len(np.unique(labels[usable_mask])) >= species_count:
        return usable_mask
    target_size = max(TARGET_VALIDATION_PHOTOS, TARGET_PHOTOS_PER_SPECIES * species_count)
    fold_count = int(np.clip(len(labels) // target_size, 5, 50))
    return select_fold(labels, groups, fold_count=fold_count, rng=rng, losses=losses)


def select_fold(
    labels: NDArray[np.intp],
    groups: NDArray[np.intp],
    *,
    fold_count: int,
    rng: np.random.Generator,
    losses: NDArray[np.float64] | None = None,
) -> NDArray[np.bool_]:
    """Return a mask of fold 0 or, if large groups skew its size, of the fold nearest the mean."""
    folds = assign_folds(labels, groups, fold_count=fold_count, rng=rng, losses=losses)
    sizes = np.bincount(folds[folds >= 0], minlength=fold_count)
    total = max(int(sizes.sum()), 1)
    deviations = np.where(sizes > 0, np.abs(sizes * fold_count / total - 1), np.inf)
    return folds == (0 if deviations[0] <= 0.5 else deviations.argmin())
