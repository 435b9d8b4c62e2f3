"""Background photos, which show species outside the model, and a linear detector for them.

A signature is a photo's embedding, reduced in dimension if it is very wide.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple, Self

import numpy as np

from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.features.signatures import compute_signatures
from tepal.heads.classifier import Classifier
from tepal.images.decoding import stack_hashes
from tepal.utils.arrays import BoolArray, Float32Array, FloatArray, IndexArray
from tepal.utils.logging import logger
from tepal.utils.stored_files import StoredFile, Tensors

MIN_BACKGROUND_PHOTOS = 20
MAX_FITTED_PHOTOS = 2000  # of each class
RIDGE = 0.5
FOLD_COUNT = 5
MIN_SPECIES_COUNT = 5
BLOCK_SIZE = 64


@dataclass(frozen=True)
class BackgroundDetector:
    """A ridge regression with the targets 1 for the model's photos and -1 for the background."""

    direction: Float32Array

    @classmethod
    def fit(
        cls, signatures: FloatArray, is_known: BoolArray, groups: IndexArray
    ) -> tuple[Self, FloatArray]:
        """Return the detector, and each photo's score from a fit without its entry of `groups`."""
        from scipy.linalg import solve

        rng = np.random.default_rng(0)
        classes = np.flatnonzero(is_known), np.flatnonzero(~is_known)
        sample = np.concatenate(
            [rng.permutation(indices)[:MAX_FITTED_PHOTOS] for indices in classes]
        )
        design = signatures[sample].astype(np.float32)
        gram, targets = design @ design.T, np.where(is_known[sample], 1, -1).astype(np.float32)
        gram[np.diag_indices_from(gram)] += RIDGE

        def fit_direction(mask: BoolArray) -> Float32Array:
            return solve(gram[np.ix_(mask, mask)], targets[mask], assume_a="pos") @ design[mask]

        folds, scores = groups % FOLD_COUNT, np.empty(len(groups))
        for fold in np.unique(folds):
            detector = cls(fit_direction(folds[sample] != fold))
            scores[folds == fold] = detector.compute_scores(signatures[folds == fold])
        return cls(fit_direction(np.ones(len(sample), bool))), scores

    def compute_scores(self, signatures: FloatArray) -> FloatArray:
        """Return 0 for a typical photo of the model's species, and about -2 for the background."""
        return np.minimum(signatures.astype(np.float32) @ self.direction - 1, 0)


class BackgroundPhoto(NamedTuple):
    file_hash: bytes
    species: str  # empty if the source has no label for the photo
    vector: FloatArray


class BackgroundSet(NamedTuple):
    photos: list[BackgroundPhoto]  # sorted by hash, with signatures instead of vectors
    log_probabilities: Float32Array

    @property
    def signatures(self) -> FloatArray:
        return np.array([photo.vector for photo in self.photos])

    @property
    def has_species_labels(self) -> bool:
        """Whether every photo is labelled, with enough distinct labels for those to be species."""
        labels = {photo.species for photo in self.photos}
        return "" not in labels and len(labels) >= MIN_SPECIES_COUNT

    def to_file(self) -> StoredFile:
        """Return the file that `read_background_file` reads."""
        species_json = json.dumps([photo.species for photo in self.photos]).encode()
        tensors: Tensors = {
            "hashes": stack_hashes([photo.file_hash for photo in self.photos]),
            "species": np.frombuffer(species_json, np.uint8),
            "vectors": self.signatures,
        }
        return StoredFile.from_tensors(tensors, stem="background")


def score_background(
    photos: Iterable[BackgroundPhoto],
    classifier: Classifier,
    taxonomy: Taxonomy,
    training_hashes: set[bytes],
) -> BackgroundSet | None:
    """Score those `photos` that are neither training photos nor of a species in `taxonomy`."""
    other_photos = (
        photo
        for photo in photos
        if photo.file_hash not in training_hashes and taxonomy.find_label(photo.species) is None
    )
    scored_by_hash = {}
    for block in batched(other_photos, BLOCK_SIZE):  # Fisher vectors are too wide to keep
        vectors = np.array([photo.vector for photo in block])
        log_probabilities = classifier.compute_log_probabilities(vectors)
        signatures = compute_signatures(vectors).astype(np.float16)
        for photo, signature, scores in zip(block, signatures, log_probabilities, strict=True):
            scored_by_hash[photo.file_hash] = photo._replace(vector=signature), scores
    if len(scored_by_hash) < MIN_BACKGROUND_PHOTOS:
        logger.warning(
            "The background is not used: %d of its photos are readable and of other plants, "
            "and %d are needed.",
            len(scored_by_hash),
            MIN_BACKGROUND_PHOTOS,
        )
        return None
    sorted_photos, rows = zip(*(scored_by_hash[key] for key in sorted(scored_by_hash)), strict=True)
    return BackgroundSet(list(sorted_photos), np.array(rows))
