"""Select the confidence thresholds at which answers reach a target precision."""

from dataclasses import dataclass

import numpy as np

from tepal.calibration.logistic import compute_logit
from tepal.calibration.precision import MIN_CONFIDENCE
from tepal.utils.arrays import BoolArray, Float32Array

# By rank, the standard errors by which the measured precision must exceed the target. The ranks
# above species get few samples, among which the best threshold looks better than it is.
MARGIN_Z_SCORES = (1.0, 2.0, 2.0)


@dataclass(frozen=True)
class AnswerRate:
    """How often a model answers at one rank, and how precisely.

    Attributes:
        share: The fraction of photos that are answered at the rank.
        right: The fraction of those answers that are correct. It is None for the rank "unknown",
            and if there are no answers.
    """

    share: float
    right: float | None


def compute_unknown_score(confidence: float, threshold: float) -> float:
    """Return the log-odds by which `confidence` falls short of `threshold`."""
    return float(np.subtract(*compute_logit(np.array([threshold, confidence]))))


@dataclass(frozen=True)
class CalibrationSamples:
    """Held-out photos, each tried as a known and as an unknown species."""

    confidences: Float32Array  # (samples, ranks); 0 if the top taxon may not be an answer
    correct: BoolArray  # (samples, ranks)
    weights: Float32Array  # (samples,)
    assumed_errors: Float32Array  # (ranks,): the weight of wrong answers that no sample shows

    def select_thresholds(self, precision: float) -> list[tuple[float, AnswerRate]]:
        """Return, for each rank, the confidence above which it is answered, and its rate.

        A rank gets only the samples that the lower ranks leave, so each reaches `precision` itself.
        """
        results, remaining = [], np.ones(len(self.weights), bool)
        for rank, confidences in enumerate(self.confidences.T):
            threshold = self._select_threshold(rank, remaining, precision)
            is_answered = remaining & (confidences > threshold)
            weights = self.weights[is_answered].astype(float)
            # One added wrong answer keeps a few error-free samples from estimating 100%.
            accuracy = float(weights @ self.correct[is_answered, rank] / (weights.sum() + 1))
            share = float(weights.sum() / self.weights.sum())
            results.append((threshold, AnswerRate(share, accuracy if len(weights) else None)))
            remaining &= ~is_answered
        return results

    def _select_threshold(self, rank: int, remaining: BoolArray, precision: float) -> float:
        """Return the lowest threshold at which the samples reach `precision`."""
        indices = np.flatnonzero(remaining & (self.confidences[:, rank] > MIN_CONFIDENCE))
        indices = indices[np.argsort(-self.confidences[indices, rank], kind="stable")]
        confidences, weights = self.confidences[indices, rank], self.weights[indices].astype(float)
        totals = weights.cumsum()
        hits = (weights * self.correct[indices, rank]).cumsum()
        standard_errors = np.sqrt((weights**2 * confidences * (1 - confidences)).cumsum())
        min_hits = hits - MARGIN_Z_SCORES[rank] * standard_errors
        sufficient = np.flatnonzero(min_hits / (totals + self.assumed_errors[rank]) >= precision)
        boundaries = np.r_[confidences, MIN_CONFIDENCE]  # each excludes its sample and the rest
        threshold = float(boundaries[sufficient[-1] + 1]) if len(sufficient) else np.inf
        if rank > 0 or threshold <= precision:
            return threshold
        # A species whose confidence meets the target is named, unless the samples refute that.
        last = np.count_nonzero(confidences > precision) - 1
        if last < 0 or hits[last] + standard_errors[last] >= precision * totals[last]:
            return precision
        return min(threshold, float(confidences[0]))
