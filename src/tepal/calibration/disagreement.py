"""Detect that the photos of one observation show different species.

Each photo is compared with the fusion of the others. For their probabilities p and q over K equally
likely species, K × sum(p × q) is the Bayes factor of one species against two independent ones. It
is 1 for an uninformative photo, so bark that resembles nothing does not contradict a flower.
"""

import numpy as np

from tepal.calibration.fusion import Fusion
from tepal.utils.arrays import Float32Array, FloatArray

MIN_BAYES_FACTOR = 1 / 3  # a photo below it conflicts with the others
MIN_CONFLICT_FRACTION = 0.2  # one photo among five, but not one poor photo in a long series
TIE_TOLERANCE = 1e-6  # the two factors of a pair are equal, apart from rounding


def compute_log_bayes_factors(
    log_probabilities: Float32Array, weights: FloatArray, fusion: Fusion
) -> FloatArray:
    """Return the log Bayes factor of each photo. `log_probabilities` has at least two rows."""
    scores = log_probabilities.astype(float)
    other_weights = weights.sum() - weights
    other_means = (weights @ scores - weights[:, None] * scores) / other_weights[:, None]
    others = other_means * np.array([[fusion.compute_effective_count(w)] for w in other_weights])
    joint, own_total, other_total = np.logaddexp.reduce([scores + others, scores, others], axis=2)
    return joint - own_total - other_total + np.log(scores.shape[1])


def find_outlier(
    log_probabilities: Float32Array, weights: FloatArray, fusion: Fusion
) -> int | None:
    """Return the index of the photo that fits least, the last on a tie, or None if they agree.

    `weights` sum to 1 over duplicates, as from `Fusion.compute_photo_weights`. 0 excludes a photo.
    """
    if len(indices := np.flatnonzero(weights)) < 2:
        return None
    weights = weights[indices]
    log_factors = compute_log_bayes_factors(log_probabilities[indices], weights, fusion)
    conflict_fraction = weights @ (log_factors < np.log(MIN_BAYES_FACTOR)) / weights.sum()
    if conflict_fraction < MIN_CONFLICT_FRACTION - TIE_TOLERANCE:
        return None
    return int(indices[log_factors <= log_factors.min() + TIE_TOLERANCE][-1])
