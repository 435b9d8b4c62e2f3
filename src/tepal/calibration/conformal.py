"""Prediction sets that contain the true species at a given rate (Sadinle et al., 2019)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tepal.datasets.labels import compute_balanced_weights
from tepal.utils.arrays import Float32Array, IndexArray
from tepal.utils.errors import TepalError
from tepal.utils.text import format_count


@dataclass(frozen=True)
class ConformalPredictor:
    log_probabilities: Float32Array  # of the held-out photos' true species, ascending
    miss_rates: Float32Array  # the expected fraction of new photos below each of those

    @classmethod
    def fit(
        cls, log_probabilities: Float32Array, labels: IndexArray, photo_counts: IndexArray
    ) -> Self:
        """Fit to (photos, species) `log_probabilities`, for the average photo and species alike."""
        scores = log_probabilities[np.arange(len(labels)), labels]
        order = np.argsort(scores, kind="stable")
        weights = compute_balanced_weights(labels)[order]
        by_species, by_photo = weights.cumsum(), (weights * photo_counts[labels[order]]).cumsum()
        fractions = np.maximum(by_species / by_species[-1], by_photo / by_photo[-1])
        return cls(scores[order], (fractions * len(scores) / (len(scores) + 1)).astype(np.float32))

    def get_min_log_probability(self, coverage: float) -> float:
        """Return the log-probability that a species needs to be in a set with `coverage`."""
        quantile_rank = np.searchsorted(self.miss_rates, 1 - coverage + 1e-7, "right")
        if not quantile_rank:
            max_coverage = np.floor(1000 * (1 - self.miss_rates[0])) / 1000
            raise TepalError(
                f"A coverage of {coverage} cannot be calibrated on this model's "
                f"{format_count(len(self.log_probabilities), 'held-out photo')}. "
                f"Ask for {max_coverage:g} at most, or train on more photos."
            )
        return float(self.log_probabilities[quantile_rank - 1])
