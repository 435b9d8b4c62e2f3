"""Temperature scaling, which turns a head's scores into calibrated probabilities."""

from functools import cache

import numpy as np

from tepal.utils.arrays import Float32Array, FloatArray, IndexArray

# For a head that could not be validated. It is conservative: most fitted temperatures are lower.
DEFAULT_TEMPERATURE = 2.0
PRIOR_PHOTO_COUNT = 5  # the weight of the default temperature
PRIOR_PENALTY = 0.3  # in Brier scores, at e times the default temperature
MIN_TEMPERATURE, MAX_TEMPERATURE = 0.05, 50.0


def compute_log_softmax(scores: Float32Array, temperature: float) -> Float32Array:
    shifted = _shift_and_scale(scores, temperature)
    return shifted - np.log(_sum_exponentials(shifted))[..., None]


def compute_softmax(scores: Float32Array, temperature: float) -> Float32Array:
    # The bound keeps the probabilities and their squares clear of slow denormals.
    odds = np.exp(np.maximum(_shift_and_scale(scores, temperature), -30))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def compute_brier_scores(
    scores: Float32Array, labels: IndexArray, temperature: float
) -> Float32Array:
    errors = compute_softmax(scores, temperature)
    errors[np.arange(len(labels)), labels] -= 1
    return np.einsum("ij,ij->i", errors, errors)


def fit_temperature(
    scores: Float32Array, labels: IndexArray, weights: FloatArray, *, approximate: bool = False
) -> float:
    """Return the temperature that minimizes the Brier score of held-out `scores`.

    With `approximate`, match the mean confidence to the accuracy instead. That is enough to compare
    heads, but mislabelled photos then lower every confidence, and still more with cross-entropy.

    The default temperature counts as `PRIOR_PHOTO_COUNT` photos, plus half a photo for each species
    absent from `labels`, so that a small or error-free validation set gives no extreme result.
    """
    shifted = scores - scores.max(axis=1, keepdims=True)

    def compute_confidence(temperature: float) -> float:
        return np.average(1 / _sum_exponentials(shifted / np.float32(temperature)), weights=weights)

    @cache
    def compute_loss(log_temperature: float) -> float:
        losses = compute_brier_scores(shifted, labels, np.exp(log_temperature))
        penalty = PRIOR_PENALTY * (log_temperature - np.log(DEFAULT_TEMPERATURE)) ** 2
        return np.average(losses, weights=weights) + penalty / len(labels)

    low, high = MIN_TEMPERATURE, MAX_TEMPERATURE
    if approximate:
        fitted_confidence = np.average(scores.argmax(axis=1) == labels, weights=weights)
    else:  # the loss is flat at both ends, so a coarse grid search comes first
        step = np.log(high / low) / 8
        best = min(np.log(low * high) / 2 + step * np.arange(-3, 4), key=compute_loss)
        while (step := step / 2) > 0.01:
            best = min((best, best - step, best + step), key=compute_loss)
        fitted_confidence = compute_confidence(np.exp(best))
    prior_count = PRIOR_PHOTO_COUNT + (scores.shape[1] - len(np.unique(labels))) / 2
    confidences = [fitted_confidence, compute_confidence(DEFAULT_TEMPERATURE)]
    target = np.average(confidences, weights=[len(labels), prior_count])
    while high > 1.005 * low:  # the confidence decreases as the temperature increases
        middle = (low * high) ** 0.5
        low, high = (middle, high) if compute_confidence(middle) > target else (low, middle)
    return high


def _shift_and_scale(scores: Float32Array, temperature: float) -> Float32Array:
    return (scores - scores.max(axis=-1, keepdims=True)) / np.float32(temperature)


def _sum_exponentials(shifted: Float32Array) -> Float32Array:
    return np.exp(np.maximum(shifted, -60)).sum(axis=-1)  # the bound avoids slow denormals
