"""Closed-form head weights: the mean of each subclass, compared in a whitened space.

A subclass is a cluster of one species' photos, and its whitened mean is its prototype.
Whitening by the within-subclass covariance suppresses what varies between photos of one subclass.
Each prototype then gets unit norm, so a species' weight does not depend on its photo count.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from tepal.datasets.labels import group_by_label
from tepal.heads.subclass_head import SubclassHead, build_subclass_slots
from tepal.heads.subclasses import SubclassAssignment
from tepal.utils.arrays import Float32Array, FloatArray, IndexArray

# The approximate score of a photo for its true subclass. It sets the smoothness of the log-sum-exp
# over subclasses; calibration sets the confidence.
LOGIT_SCALE = 20.0
# A mean of n photos is noisy, so new photos of its subclass score lower by a factor of about
# sqrt(1 + NOISE_RATIO / n). Correcting for that keeps rare species from losing to common ones.
NOISE_RATIO = 0.6
BLOCK_SIZE = 4096


@dataclass(frozen=True)
class SubclassStatistics:
    """The sufficient statistics of the training vectors."""

    subclass_species: IndexArray
    photo_counts: IndexArray  # (subclasses,)
    means: Float32Array  # (subclasses, width)
    scatter: Float32Array  # RᵀR, where R holds each vector minus the mean of its subclass
    residuals: Float32Array | None  # R itself if there are few photos, and then `scatter` is RRᵀ

    @classmethod
    def from_vectors(cls, vectors: FloatArray, assignment: SubclassAssignment) -> Self:
        photo_indices, subclass_species = assignment.photo_indices, assignment.subclass_species
        photo_counts = np.array([len(indices) for indices in photo_indices])
        means = np.stack(
            [vectors[indices].mean(axis=0, dtype=np.float32) for indices in photo_indices]
        )
        indices = np.concatenate(photo_indices)
        subclasses = np.arange(len(photo_counts)).repeat(photo_counts)
        if len(indices) < vectors.shape[1] * 2 / 3:
            residuals = vectors[indices] - means[subclasses]
            return cls(subclass_species, photo_counts, means, residuals @ residuals.T, residuals)
        scatter = np.zeros((vectors.shape[1],) * 2, np.float32)
        for start in range(0, len(indices), BLOCK_SIZE):
            block = slice(start, start + BLOCK_SIZE)
            residuals = vectors[indices[block]] - means[subclasses[block]]
            scatter += residuals.T @ residuals
        return cls(subclass_species, photo_counts, means, scatter, None)

    def apply_inverse_covariance(self, rows: Float32Array, ridge: float) -> Float32Array:
        """Divide `rows` by the covariance, scaled to a mean variance of 1, plus `ridge`."""
        # With one photo per subclass the scatter is 0, and only the ridge remains.
        variance = self.scatter.trace() / rows.shape[1] or np.float32(1)
        system = self.scatter / variance
        system[np.diag_indices_from(system)] += ridge
        factor = cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
        if self.residuals is None:
            return cho_solve(factor, rows.T, check_finite=False).T
        # Woodbury's identity gives the same result from the smaller system.
        solution = cho_solve(factor, self.residuals @ rows.T, check_finite=False)
        return (rows - solution.T @ self.residuals / variance) / ridge


class Prototypes:
    """The subclass means, whitened with `ridge` times the mean variance added to the covariance."""

    def __init__(self, statistics: SubclassStatistics, *, ridge: float) -> None:
        self.subclass_species = statistics.subclass_species
        self.subclass_photo_counts = statistics.photo_counts
        counts_by_species = np.bincount(self.subclass_species, self.subclass_photo_counts)
        self.species_photo_counts = counts_by_species[self.subclass_species]  # (subclasses,)
        self.fractions = (self.subclass_photo_counts / self.species_photo_counts).astype(np.float32)
        self.centre = self._average_by_species(statistics.means).mean(axis=0)
        self.means = statistics.means - self.centre
        self.whitened_means = statistics.apply_inverse_covariance(self.means, ridge)

    def build_head(
        self, *, subclass_weight: float, genera: IndexArray | None = None, genus_weight: float = 0
    ) -> SubclassHead:
        """Return a head whose subclasses lie between their species' mean (0) and their own (1).

        With a `subclass_weight` below 1, a subclass also has its fraction of the species' photos
        as its prior, so that one mislabelled photo cannot attract another species' photos.
        `genus_weight` adds a multiple of the mean of its genus, by each species' index in `genera`,
        which is less noisy than the mean of a few photos.
        """

        def shrink_to_species(rows: Float32Array) -> Float32Array:
            species_rows = self._average_by_species(rows)
            offsets = subclass_weight * (rows - species_rows[self.subclass_species])
            if genus_weight and genera is not None:
                for species in group_by_label(np.unique(genera, return_inverse=True)[1]):
                    species_rows[species] += genus_weight * species_rows[species].mean(axis=0)
            return species_rows[self.subclass_species] + offsets

        means = shrink_to_species(self.means)
        whitened_means = shrink_to_species(self.whitened_means)
        norms = np.sqrt(np.maximum(np.einsum("ij,ij->i", means, whitened_means), 1e-12))
        is_shrunk = subclass_weight != 1
        photo_counts = self.species_photo_counts if is_shrunk else self.subclass_photo_counts
        scales = LOGIT_SCALE / norms.mean() * np.sqrt(1 + NOISE_RATIO / photo_counts) / norms
        weights = whitened_means * scales[:, None].astype(np.float32)
        bias = -weights @ self.centre + np.log(self.fractions) * is_shrunk
        species_weights = self._average_by_species(weights)
        offsets = weights - species_weights[self.subclass_species]
        slots = build_subclass_slots(self.subclass_species)
        return SubclassHead(species_weights, offsets, bias, self.subclass_species, slots)

    def _average_by_species(self, rows: Float32Array) -> Float32Array:
        starts = np.flatnonzero(np.diff(self.subclass_species, prepend=-1))
        return np.add.reduceat(rows * self.fractions[:, None], starts)
