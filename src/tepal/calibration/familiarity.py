"""Familiarity thresholds, which reject unknown species in a model without a `Calibrator`.

Those are the models of formats 3 and 4, and models with too few photos to hold out. Familiarity is
the z-score of the similarity to a taxon's training photos, plus that of the margin if negative.
"""

from dataclasses import dataclass

import numpy as np

from tepal.utils.arrays import FloatArray, IndexArray


def find_top_taxon(
    log_probabilities: FloatArray, taxa: IndexArray
) -> tuple[IndexArray, float, float]:
    """Return the top taxon's species, its probability, and its margin.

    The margin is the log-odds against the runner-up alone, on which stored thresholds were fitted.
    `rank_taxa` returns the log-odds against all other taxa.
    """
    sums = np.bincount(taxa, np.exp(log_probabilities, dtype=np.float64), minlength=2)
    runner_up, top = np.maximum(np.partition(sums, -2)[-2:], 1e-300)
    return np.flatnonzero(taxa == sums.argmax()), float(min(top, 1)), float(np.log(top / runner_up))


@dataclass(frozen=True)
class FamiliarityThresholds:
    similarity_moments: tuple[float, float]  # the mean and the standard deviation
    margin_moments: tuple[float, float]
    thresholds: dict[str, float]  # the minimum familiarity, by rank
    use_relative_scores: bool = False  # whether similarity is a mean-centred log-probability

    def compute_unknown_score(self, rank: str, similarity: float, margin: float) -> float:
        """Return a score that is positive if the top taxon of `rank` must be rejected."""
        similarity_z = (similarity - self.similarity_moments[0]) / self.similarity_moments[1]
        margin_z = (margin - self.margin_moments[0]) / self.margin_moments[1]
        return float(self.thresholds[rank] - (similarity_z + min(margin_z, 0)))
