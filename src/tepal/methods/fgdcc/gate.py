"""Decide whether a fine-tuned model's lead over its frozen start will hold on new photos."""

import numpy as np

from tepal.datasets.labels import compute_balanced_weights
from tepal.heads.subclasses import SubclassAssignment
from tepal.heads.validation import ValidationResult, is_significant_gain
from tepal.utils.arrays import IndexArray


def is_reliable_gain(
    frozen: ValidationResult,
    tuned: ValidationResult,
    subclasses: SubclassAssignment,
    validation_indices: IndexArray,
) -> bool:
    """Return whether `tuned` has a significantly lower Brier score, weighting looks equally.

    Fine-tuning forgets a species' rare `subclasses`, which are as rare among the held-out photos.
    """
    photo_subclasses = np.empty(sum(map(len, subclasses.photo_indices)), np.intp)
    for subclass, indices in enumerate(subclasses.photo_indices):
        photo_subclasses[indices] = subclass
    weights = compute_balanced_weights(photo_subclasses[validation_indices])
    weights /= np.bincount(frozen.labels, weights)[frozen.labels]  # species count equally
    return is_significant_gain(weights * (frozen.brier_scores - tuned.brier_scores))
