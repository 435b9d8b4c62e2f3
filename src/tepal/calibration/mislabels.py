"""Find photos whose label the held-out probabilities contradict."""

from typing import NamedTuple

import numpy as np

from tepal.heads.classifier import Classifier
from tepal.utils.arrays import Float32Array, FloatArray, IndexArray

MIN_PROBABILITY = 0.5  # of the predicted species
MIN_ODDS = 20  # of the predicted species against the label
MIN_CONFIDENCE_FACTOR = 0.9  # of both the familiarity and the accuracy, at any target precision


class SuspectedMislabel(NamedTuple):
    """A stored training photo (exemplar) classified as `species`, not its label, when held out."""

    exemplar_index: int
    species: int
    probability: float


def find_mislabels(
    log_probabilities: Float32Array, labels: IndexArray
) -> list[tuple[int, int, float]]:
    """Return the row, the top species and its probability for each error, most probable first."""
    maxima = log_probabilities.max(axis=1)
    log_odds = maxima - log_probabilities[np.arange(len(labels)), labels]
    rows = np.flatnonzero((maxima >= np.log(MIN_PROBABILITY)) & (log_odds >= np.log(MIN_ODDS)))
    errors = [(int(i), int(log_probabilities[i].argmax()), float(np.exp(maxima[i]))) for i in rows]
    return sorted(errors, key=lambda error: -error[2])


def find_excluded_mislabels(
    classifier: Classifier, vectors: FloatArray, labels: IndexArray, fit_count: int
) -> list[tuple[int, int, float]]:
    """Apply `find_mislabels` to the photos from `fit_count` on, which `classifier` excluded."""
    if fit_count == len(labels):
        return []
    log_probabilities = classifier.compute_log_probabilities(vectors[fit_count:])
    errors = find_mislabels(log_probabilities, labels[fit_count:])
    return [(fit_count + row, species, probability) for row, species, probability in errors]
