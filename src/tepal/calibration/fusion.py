"""Combine the predictions for an observation: several photos of one plant.

The mean log-probability is multiplied by the effective number of independent photos, which is
n / (1 + (n - 1) × correlation). Duplicates count as one photo.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from tepal.datasets.domains import normalize_organ
from tepal.datasets.labels import compute_balanced_weights
from tepal.datasets.split_groups import group_by_observation
from tepal.heads.temperature import compute_brier_scores, compute_log_softmax
from tepal.utils.arrays import Float32Array, FloatArray, IndexArray

if TYPE_CHECKING:
    from tepal.features.training_set import TrainingSet

MAX_OBSERVATION_PHOTOS = 1000
CORRELATIONS = (0.1, 0.25, 0.5, 0.75, 1.0)
ORGAN_PRIOR_COUNT = 10  # each organ gets this many pseudo-photos of average accuracy
MIN_MEAN_GAIN = 1e-3  # error-free observations always gain slightly from a lower correlation


@dataclass(frozen=True)
class Fusion:
    correlation: float = 0.5
    duplicate_similarity: float = 0.95  # the minimum cosine between duplicates
    organ_weights: dict[str, float] = field(default_factory=dict)

    def compute_photo_weights(self, signatures: FloatArray) -> FloatArray:
        """Return weights that sum to 1 over duplicates, found by `signatures` (embeddings)."""
        signatures = signatures.astype(np.float32)
        is_duplicate = signatures @ signatures.T >= self.duplicate_similarity
        np.fill_diagonal(is_duplicate, True)
        return 1 / is_duplicate.sum(axis=1)

    def compute_effective_count(self, weight_sum: float) -> float:
        """Return the number of independent photos that photos with `weight_sum` amount to."""
        photo_count = max(float(weight_sum), 1)
        return photo_count / (1 + (photo_count - 1) * self.correlation)

    def fuse_log_probabilities(
        self, log_probabilities: Float32Array, weights: FloatArray, organs: Sequence[str]
    ) -> tuple[Float32Array, float]:
        """Return the observation's log-probabilities and its effective number of photos."""
        organ_weights = [self.organ_weights.get(normalize_organ(organ), 1.0) for organ in organs]
        effective_count = self.compute_effective_count(float(weights.sum()))
        mean = np.average(log_probabilities, axis=0, weights=weights * organ_weights)
        return compute_log_softmax(mean.astype(np.float32), 1 / effective_count), effective_count


def fit_fusion(
    training_set: "TrainingSet", validation_indices: IndexArray, log_probabilities: Float32Array
) -> Fusion:
    """Weight each organ by its accuracy, and change the correlation for a significant gain."""
    from tepal.heads.validation import MIN_VALIDATION_PHOTOS, is_significant_gain

    records = [training_set.records[index] for index in validation_indices]
    labels = training_set.labels[validation_indices]
    is_correct = log_probabilities.argmax(axis=1) == labels
    hits_by_organ = defaultdict(list)
    for record, is_hit in zip(records, is_correct, strict=True):
        hits_by_organ[normalize_organ(record.organ)].append(is_hit)
    accuracy = max(float(is_correct.mean()), 1e-3)
    organ_weights = {
        organ: float((sum(hits) / accuracy + ORGAN_PRIOR_COUNT) / (len(hits) + ORGAN_PRIOR_COUNT))
        for organ, hits in sorted(hits_by_organ.items())
        if organ and len(hits) >= ORGAN_PRIOR_COUNT
    }
    default = Fusion(organ_weights=organ_weights)
    observations = [
        rows[:MAX_OBSERVATION_PHOTOS] for rows in group_by_observation(records) if len(rows) > 1
    ]
    if len(observations) < MIN_VALIDATION_PHOTOS:
        return default
    photo_weights = [
        default.compute_photo_weights(training_set.vectors[validation_indices[rows]])
        for rows in observations
    ]
    observation_labels = labels[[rows[0] for rows in observations]]
    loss_weights = compute_balanced_weights(observation_labels)
    loss_weights /= loss_weights.mean()

    @cache
    def compute_losses(correlation: float) -> FloatArray:
        fuse = replace(default, correlation=correlation).fuse_log_probabilities
        fused = [
            fuse(log_probabilities[rows], weights, [records[row].organ for row in rows])[0]
            for rows, weights in zip(observations, photo_weights, strict=True)
        ]
        return loss_weights * compute_brier_scores(np.array(fused), observation_labels, 1)

    best = min(CORRELATIONS, key=lambda correlation: compute_losses(correlation).sum())
    gains = compute_losses(default.correlation) - compute_losses(best)
    is_better = is_significant_gain(gains) and gains.mean() > MIN_MEAN_GAIN
    return replace(default, correlation=best) if is_better else default
