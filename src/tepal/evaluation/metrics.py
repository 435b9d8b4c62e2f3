"""Metrics of `log_probabilities` with the shape (photos, species), and their 95% intervals.

`observations` has an index for each photo, which is equal for the photos of one plant.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tepal.datasets.labels import compute_balanced_weights

type Interval = tuple[float, float]

CALIBRATION_BIN_COUNT = 15
Z_95 = 1.959964
FREQUENCY_BANDS = {"1-3": 3, "4-10": 10, "11-100": 100, "over 100": np.inf}  # upper limits


def assign_frequency_bands(photo_counts: dict[str, int]) -> NDArray[np.intp]:
    """Return the index in `FREQUENCY_BANDS` of each species in `photo_counts`."""
    return np.searchsorted(list(FREQUENCY_BANDS.values()), list(photo_counts.values()))


def compute_ranks(scores: NDArray[np.float32], labels: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the rank of each label, from 1. The lower index wins a tie, as in `identify`."""
    label_scores = np.take_along_axis(scores, labels[:, None], axis=1)
    is_earlier = np.arange(scores.shape[1]) < labels[:, None]
    return 1 + ((scores > label_scores) | ((scores == label_scores) & is_earlier)).sum(axis=1)


def compute_accuracies(ranks: NDArray[np.intp], labels: NDArray[np.intp]) -> dict[str, float]:
    return {
        "top1": float(np.mean(ranks == 1)),
        "top5": float(np.mean(ranks <= 5)),
        "macro_top1": float(np.average(ranks == 1, weights=compute_balanced_weights(labels))),
    }


def is_in_average_k(
    log_probabilities: NDArray[np.float32], labels: NDArray[np.intp], k: int
) -> NDArray[np.bool_]:
    """Return whether each label passes the threshold that lists `k` species a photo on average.

    This is the average-k accuracy of Pl@ntNet-300K (Garcin et al., 2021). The threshold is set on
    `log_probabilities`, without `labels`.
    """
    unlisted_count = max(log_probabilities.size - k * len(labels), 0)
    threshold = np.partition(log_probabilities, unlisted_count, axis=None)[unlisted_count]
    return log_probabilities[np.arange(len(labels)), labels] >= threshold


def compute_imageclef_weights(
    observers: NDArray[np.intp], observations: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Return photo weights that average per observation, then per observer, then over observers."""
    weights = compute_balanced_weights(observations)
    return weights / np.bincount(observers, weights)[observers]


def assign_confidence_bins(confidences: NDArray[np.float32]) -> NDArray[np.intp]:
    bins = (confidences * CALIBRATION_BIN_COUNT).astype(np.intp)
    return np.minimum(bins, CALIBRATION_BIN_COUNT - 1)


def compute_calibration_error(
    confidences: NDArray[np.float32], is_correct: NDArray[np.bool_]
) -> float:
    """Return the mean gap between confidence and accuracy, in bins of equal width."""
    gaps = np.bincount(assign_confidence_bins(confidences), confidences - is_correct)
    return float(np.abs(gaps).sum() / len(is_correct))


def estimate_paired_difference(
    differences: NDArray[Any], weights: NDArray[np.float64], observations: NDArray[np.intp]
) -> tuple[float, Interval]:
    """Return the weighted mean of `differences`, shape (seeds, photos), and its interval.

    The interval covers the sampling of both the seeds and the `observations`: it is Student's t
    on the sum of the two variances, with Satterthwaite's degrees of freedom (dof).
    """
    from scipy.special import stdtrit

    weights = weights / weights.sum()
    seed_means = differences @ weights
    mean = float(seed_means.mean())
    residuals = np.bincount(observations, weights * (differences.mean(axis=0) - mean))
    sums_of_squares = [
        (np.square(seed_means - mean).sum() / len(seed_means), len(seed_means) - 1),
        (np.square(residuals).sum() * len(residuals), len(residuals) - 1),
    ]
    components = [(squares / dof, dof) for squares, dof in sums_of_squares if dof and squares]
    if not components:
        return mean, (mean, mean)
    variance = sum(component for component, _ in components)
    effective_dof = variance**2 / sum(component**2 / dof for component, dof in components)
    margin = float(stdtrit(effective_dof, 0.975) * variance**0.5)
    return mean, (max(mean - margin, -1.0), min(mean + margin, 1.0))


def estimate_rate(
    outcomes: NDArray[Any], weights: NDArray[np.float64], observations: NDArray[np.intp]
) -> tuple[float, Interval]:
    """Return the weighted mean of `outcomes`, which are from 0 to 1, and its Wilson interval.

    Errors within an observation are correlated, so the sample size is the effective one that the
    variance between `observations` implies. It is at most that of the `weights` alone. If the
    variance is zero, each observation counts once.
    """
    mean = float(np.average(outcomes, weights=weights))
    weights = weights / weights.sum()
    variance = np.square(np.bincount(observations, weights * (outcomes - mean))).sum()
    if variance > 1e-15:
        sample_size = min(mean * (1 - mean) / variance, 1 / np.square(weights).sum())
    else:
        sample_size = 1 / np.square(np.bincount(observations, weights)).sum()
    shrinkage = Z_95**2 / sample_size
    centre = (mean + shrinkage / 2) / (1 + shrinkage)
    margin = np.sqrt(shrinkage * (max(mean * (1 - mean), 0) + shrinkage / 4)) / (1 + shrinkage)
    low, high = np.clip(centre - margin, 0, mean), np.clip(centre + margin, mean, 1)
    return mean, (float(low), float(high))
