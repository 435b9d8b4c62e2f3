"""The performance of a head on held-out training photos, and the comparison of heads by it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tepal.datasets.labels import compute_balanced_weights
from tepal.heads.classifier import AccuracyEstimate
from tepal.heads.label_noise import LabelNoise, detect_label_noise
from tepal.heads.temperature import compute_brier_scores, compute_log_softmax, fit_temperature
from tepal.utils.arrays import BoolArray, Float32Array, Float64Array, FloatArray, IndexArray

MIN_VALIDATION_PHOTOS = 20


@dataclass(frozen=True)
class ValidationResult:
    scores: Float32Array
    labels: IndexArray
    estimate: AccuracyEstimate
    approximate_temperature: float
    brier_scores: FloatArray  # of each photo, at `approximate_temperature`
    losses: Float64Array  # `brier_scores`, weighted so that species count equally

    @classmethod
    def from_scores(
        cls, scores: Float32Array, labels: IndexArray, photo_counts: IndexArray
    ) -> Self:
        """Evaluate `scores`, which may be a sample of each species' `photo_counts` photos."""
        weights = compute_balanced_weights(labels)
        estimate = compute_estimate(scores.argmax(axis=1) == labels, labels, photo_counts)
        temperature = fit_temperature(scores, labels, weights, approximate=True)
        brier_scores = compute_brier_scores(scores, labels, temperature)
        return cls(scores, labels, estimate, temperature, brier_scores, weights * brier_scores)

    @cached_property
    def temperature(self) -> float:
        return fit_temperature(self.scores, self.labels, compute_balanced_weights(self.labels))

    @cached_property
    def log_probabilities(self) -> Float32Array:
        return compute_log_softmax(self.scores, self.temperature)

    @cached_property
    def label_noise(self) -> LabelNoise | None:
        return detect_label_noise(self.log_probabilities, self.labels)

    def is_better_in_both_metrics(self, other: Self) -> bool:
        """Return whether accuracy and Brier score both beat those of `other` on the same photos."""
        is_more_accurate = self.estimate.macro_top1 > other.estimate.macro_top1 + 1e-9
        return is_more_accurate and bool(self.losses.sum() < other.losses.sum())


def compute_estimate(
    is_correct: BoolArray, labels: IndexArray, photo_counts: IndexArray
) -> AccuracyEstimate:
    weights = compute_balanced_weights(labels)
    top1 = np.average(is_correct, weights=weights * photo_counts[labels])
    macro_top1 = np.average(is_correct, weights=weights)
    return AccuracyEstimate(len(labels), len(np.unique(labels)), float(top1), float(macro_top1))


def is_significant_gain(gains: FloatArray, min_z_score: float = 1) -> bool:
    """Return whether the mean of `gains` exceeds `min_z_score` standard errors."""
    return bool(gains.mean() > min_z_score * gains.std() / len(gains) ** 0.5)


def select_best_config[T](
    baseline: T, candidates: Iterable[T], validate: Callable[[T], ValidationResult]
) -> T:
    """Return the best of `candidates` if it is significantly better, and otherwise `baseline`."""
    best = min(candidates, key=lambda config: validate(config).losses.mean())
    gains = validate(baseline).losses - validate(best).losses
    return best if is_significant_gain(gains) else baseline
