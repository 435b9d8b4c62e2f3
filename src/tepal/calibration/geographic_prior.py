"""A soft prior from where each species was observed, on a grid too coarse to locate a plant."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tepal.datasets.grid import NO_CELL, get_cell_centre, get_cell_index
from tepal.datasets.labels import compute_balanced_weights, encode_labels
from tepal.heads.temperature import compute_brier_scores
from tepal.images.coordinates import Coordinates, compute_unit_vectors
from tepal.utils.arrays import Float32Array, FloatArray, IndexArray
from tepal.utils.logging import logger

if TYPE_CHECKING:
    from tepal.features.training_set import TrainingSet

BANDWIDTHS = (1.0, 3.0, 10.0)  # in degrees
PSEUDO_COUNT = 2.0  # each species gets this many observations of the average species
DENSITY_FLOOR = 1e-3  # where the average species' density is lower, the prior becomes uniform
MAX_PRIOR_ODDS = 20.0  # of any species against any other


def to_unit_vectors(cells: Any) -> FloatArray:
    """Return the centres of `cells` as unit vectors, with the shape (3, ...)."""
    return compute_unit_vectors(*get_cell_centre(cells))


def compute_kernel_weights(points: FloatArray, cell: int, bandwidth: float) -> FloatArray:
    """Return a Gaussian of the distance from `cell` to `points`. `bandwidth` is in degrees."""
    cosines = to_unit_vectors(cell) @ points
    return np.exp(np.maximum((cosines - 1) / np.radians(bandwidth) ** 2, -50))


def _estimate_log_prior(local_counts: FloatArray, total_counts: FloatArray) -> Float32Array:
    """Return each species' log-prior. A species without observations gets the mean density."""
    observed_count = max(int(np.count_nonzero(total_counts)), 1)
    mean_density = (local_counts / np.maximum(total_counts, 1)).sum() / observed_count
    densities = (local_counts + PSEUDO_COUNT * mean_density) / (total_counts + PSEUDO_COUNT)
    densities += DENSITY_FLOOR
    return np.log(np.maximum(densities / densities.max(), 1 / MAX_PRIOR_ODDS), dtype=np.float32)


@dataclass(frozen=True)
class GeographicPrior:
    counts: IndexArray  # (entries, 3): a species, a cell, and the number of observations
    species_count: int
    bandwidth: float

    def compute_log_prior(self, coordinates: Coordinates) -> Float32Array:
        local_counts = self.compute_local_counts(get_cell_index(coordinates))
        return _estimate_log_prior(local_counts, self.total_counts)

    def compute_local_counts(self, cell: int) -> NDArray[Any]:
        """Return each species' kernel-weighted number of observations near `cell`."""
        points, point_indices, (species, _, counts) = self._lookup_arrays
        weights = compute_kernel_weights(points, cell, self.bandwidth)[point_indices]
        return np.bincount(species, weights * counts, self.species_count)

    @cached_property
    def total_counts(self) -> NDArray[Any]:
        return np.bincount(self.counts[:, 0], self.counts[:, 2], self.species_count)

    @cached_property
    def _lookup_arrays(self) -> tuple[FloatArray, IndexArray, IndexArray]:
        cells, inverse = np.unique(self.counts[:, 1], return_inverse=True)
        return to_unit_vectors(cells), inverse, np.ascontiguousarray(self.counts.T)


def fit_geographic_prior(
    training_set: "TrainingSet", validation_indices: IndexArray, log_probabilities: Float32Array
) -> GeographicPrior | None:
    """Return the prior with the best bandwidth, or None without a significant gain.

    Each group (photos that no split may separate) counts once in a one-degree cell, and is left
    out of the prior for its own photos.
    """
    from tepal.heads.validation import MIN_VALIDATION_PHOTOS, is_significant_gain

    cells, groups = training_set.grid_cells, training_set.groups
    has_cell = cells[validation_indices] != NO_CELL
    indices, scores = validation_indices[has_cell], log_probabilities[has_cell]
    if len(indices) < MIN_VALIDATION_PHOTOS:
        return None
    photo_table = np.stack([groups, training_set.labels, cells], 1)
    occurrences = np.asfortranarray(np.unique(photo_table[cells != NO_CELL], axis=0))
    counts = np.column_stack(np.unique(occurrences[:, 1:], axis=0, return_counts=True))
    labels, species_count = training_set.labels[indices], scores.shape[1]
    weights = compute_balanced_weights(labels)

    def compute_losses(prior: GeographicPrior) -> FloatArray:
        get_local_counts, log_priors = cache(prior.compute_local_counts), []
        for group, cell in zip(groups[indices], cells[indices], strict=True):
            start, stop = np.searchsorted(occurrences[:, 0], [group, group + 1])
            _, group_species, group_cells = occurrences[start:stop].T
            kernel = compute_kernel_weights(to_unit_vectors(group_cells), cell, prior.bandwidth)
            local_counts = get_local_counts(cell) - np.bincount(
                group_species, kernel, species_count
            )
            total_counts = prior.total_counts - np.bincount(group_species, minlength=species_count)
            log_priors.append(_estimate_log_prior(np.maximum(local_counts, 0), total_counts))
        return weights * compute_brier_scores(scores + log_priors, labels, 1)

    priors = [GeographicPrior(counts, species_count, bandwidth) for bandwidth in BANDWIDTHS]
    losses = [compute_losses(prior) for prior in priors]
    best = np.argmin([photo_losses.sum() for photo_losses in losses])
    gains = weights * compute_brier_scores(scores, labels, 1) - losses[best]
    group_gains: NDArray[Any] = np.bincount(encode_labels(groups[indices].tolist()), gains)
    if not is_significant_gain(group_gains, min_z_score=2):
        logger.info("The coordinates do not help in validation, so the model holds none.")
        return None
    logger.info("The coordinates help. The model holds them as squares of one degree.")
    return priors[best]
