"""Build a model's `Provenance`: hashes by which it recognises its training photos and plants."""

import numpy as np
from numpy.typing import NDArray

from tepal.features.training_set import TrainingSet
from tepal.model.provenance import Provenance


def build_provenance(training_set: TrainingSet) -> Provenance:
    fingerprints = training_set.fingerprints  # hashes that do not depend on a file's metadata
    observation_hashes = training_set.hash_observations()
    observation_indices = _find_distinct(observation_hashes)
    return Provenance(
        frozenset(training_set.file_hashes),
        fingerprints.image_data_hashes[_find_distinct(fingerprints.image_data_hashes)],
        fingerprints.perceptual_hashes[_find_distinct(fingerprints.perceptual_hashes)],
        observation_hashes[observation_indices],
        training_set.labels[observation_indices].astype(np.int32),
        training_set.observation_salt,
    )


def _find_distinct(hashes: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Return the indices of the distinct non-zero rows, in the order of their values."""
    indices = np.unique(hashes, axis=0, return_index=True)[1]
    return indices[hashes[indices].any(axis=1)]
