"""The photos that each fold of a cross-validation trains on and scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tepal.datasets.labels import group_by_label
from tepal.datasets.splits import assign_folds
from tepal.utils.arrays import IndexArray

FOLD_COUNT = 5
MAX_VALIDATION_PHOTOS = 5000  # once this many photos are scored, more folds only cost time


@dataclass(frozen=True)
class Folds:
    train_indices: list[list[IndexArray]]  # by fold and species
    validation_indices: list[IndexArray]  # by fold; empty if no photo can be held out

    @classmethod
    def create(cls, labels: IndexArray, groups: IndexArray, seed: int) -> Self:
        by_species, rng = group_by_label(labels), np.random.default_rng(seed)
        folds = assign_folds(labels, groups, fold_count=FOLD_COUNT, rng=rng)
        max_per_species = max(2 * MAX_VALIDATION_PHOTOS // len(by_species), 10)  # in a fold
        train_indices, validation_indices = [], list[IndexArray]()
        for fold in np.unique(folds[folds >= 0]):
            if sum(map(len, validation_indices)) >= MAX_VALIDATION_PHOTOS:
                break
            held_out = [indices[folds[indices] == fold][:max_per_species] for indices in by_species]
            validation_indices.append(np.concatenate(held_out))
            train_indices.append([indices[folds[indices] != fold] for indices in by_species])
        return cls(train_indices, validation_indices)

    def omit_next_fold(self) -> list[list[IndexArray]]:
        """Return `train_indices` without the next fold's photos, unless a species has no others."""
        next_folds = [*self.validation_indices[1:], self.validation_indices[0]]
        return [
            [
                remaining if len(remaining := indices[~np.isin(indices, omitted)]) else indices
                for indices in indices_by_species
            ]
            for indices_by_species, omitted in zip(self.train_indices, next_folds, strict=True)
        ]
