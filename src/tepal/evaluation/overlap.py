"""Find the photos of an evaluation that belong to an observation (one plant) used in training.

A burst is a run of near-identical photos. Exemplars are the training photos that a model stores.
"""

import re
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from tepal.datasets.labels import encode_labels, group_by_label
from tepal.datasets.observation_hashes import hash_observation
from tepal.datasets.observations import infer_groups
from tepal.datasets.records import PhotoRecord
from tepal.datasets.similarity_clustering import (
    BLOCK_SIZE,
    Vectors,
    compute_cosine_distances,
    estimate_link_thresholds,
)
from tepal.features.encoder import EncodedPhoto
from tepal.images.perceptual import NO_MATCH, hash_thumbnails, match_perceptual_hashes
from tepal.model.parts import ModelParts
from tepal.model.provenance import to_hash_set
from tepal.training.training_file import read_training_set
from tepal.utils.arrays import BoolArray, Float32Array, IndexArray
from tepal.utils.logging import logger
from tepal.utils.text import format_count

# A small number, which another table may use for another observation.
_AMBIGUOUS_NAME = re.compile(r"\s*\d{1,3}\s*")


@dataclass(frozen=True)
class EncodedRecords:
    """The readable photos of a source. The last two arrays follow `scored_indices`."""

    records: list[PhotoRecord]
    photos: list[EncodedPhoto]
    is_training_photo: BoolArray
    scored_indices: IndexArray
    signatures: NDArray[np.float16]  # embeddings, reduced in dimension if very wide
    log_probabilities: Float32Array

    def select(self, indices: IndexArray) -> tuple[list[PhotoRecord], list[EncodedPhoto]]:
        return [self.records[i] for i in indices], [self.photos[i] for i in indices]

    def infer_groups(
        self, indices: IndexArray, signatures: Vectors | None, *, near_identical_only: bool = False
    ) -> IndexArray:
        """Return the explicit or inferred observation of each photo in `indices`."""
        records, photos = self.select(indices)
        groups = encode_labels(
            (record.species, record.observation or photo.image_data_hash)
            for record, photo in zip(records, photos, strict=True)
        )
        capture_metadata = [photo.capture_metadata for photo in photos]
        species = {record.species for record in records}
        if signatures is not None:
            signatures = signatures[:, : self.photos[0].grouping_width]
        return infer_groups(
            records,
            capture_metadata,
            signatures,
            groups,
            near_identical_only=near_identical_only,
            known_species=species,
        )


def find_training_overlap(
    parts: ModelParts, encoded: EncodedRecords, *, is_test: bool
) -> BoolArray:
    """Mark the training photos in `encoded`, their copies and the rest of their observations."""
    # `parts` has the model's stored components, and `provenance` hashes of its training data.
    provenance, indices = parts.provenance, encoded.scored_indices
    records, photos = encoded.select(indices)
    hashes = hash_thumbnails([photo.thumbnail for photo in photos])
    is_copy = match_perceptual_hashes(hashes, provenance.perceptual_hashes) != NO_MATCH

    known_names, salt = to_hash_set(provenance.observation_hashes), provenance.observation_salt
    has_known_name = np.array([hash_observation(record, salt) in known_names for record in records])
    # A name takes precedence over similarity, if the model has names to compare it with.
    has_comparable_name = np.array([bool(record.observation and salt) for record in records])
    if not is_test:  # in a test split a match only adds to a count, so ambiguous names may match
        has_comparable_name &= [
            not _AMBIGUOUS_NAME.fullmatch(record.observation) for record in records
        ]
    labels = np.array([parts.taxonomy.find_label(record.species) for record in records])
    is_similar = _match_training_vectors(
        parts, encoded.signatures, labels, photos[0].grouping_width
    )

    is_overlap = encoded.is_training_photo.copy()
    is_overlap[indices] |= is_copy | np.where(has_comparable_name, has_known_name, is_similar)
    if is_overlap.any():
        bursts = encoded.infer_groups(indices, encoded.signatures, near_identical_only=True)
        is_overlap[indices] = np.isin(bursts, bursts[is_overlap[indices]])
        groups = encoded.infer_groups(np.arange(len(is_overlap)), None)
        is_overlap = np.isin(groups, groups[is_overlap])
    if ambiguous_count := int((has_known_name & ~is_overlap[indices]).sum()):
        logger.warning(
            "Scored %s with the species and observation number of a training plant. Numbers "
            "under 1000 are assumed to restart in each table; if they do not, scores are too high.",
            format_count(ambiguous_count, "photo"),
        )
    return is_overlap


def _match_training_vectors(
    parts: ModelParts, signatures: Vectors, labels: IndexArray, width: int | None
) -> BoolArray:
    """Mark the `signatures` within the burst threshold of a stored vector of the same species.

    Only the first `width` values are compared.
    """
    is_match = np.zeros(len(labels), bool)
    if not (exemplars := parts.calibration.exemplars):
        return is_match
    stored_vectors: Vectors = exemplars.quantized_signatures  # a cosine needs no `scales`
    stored_labels = exemplars.species
    if parts.training_file and len(stored_vectors) < sum(parts.photo_counts.values()):
        training_set = read_training_set(parts.training_file, parts.taxonomy)
        if training_set.vectors.shape[1] == signatures.shape[1]:
            stored_vectors, stored_labels = training_set.vectors, training_set.labels
    signatures, stored_vectors = signatures[:, :width], stored_vectors[:, :width]
    thresholds = estimate_link_thresholds(stored_vectors, stored_labels)
    indices_by_species = zip(group_by_label(labels), group_by_label(stored_labels), strict=False)
    for label, (queries, references) in enumerate(indices_by_species):
        for rows, columns in product(_split_blocks(queries), _split_blocks(references)):
            distances = compute_cosine_distances(signatures[rows], stored_vectors[columns])
            is_match[rows] |= distances.min(axis=1) < thresholds[label].burst
    return is_match


def _split_blocks(indices: IndexArray) -> list[IndexArray]:
    return [indices[start : start + BLOCK_SIZE] for start in range(0, len(indices), BLOCK_SIZE)]


def log_overlap(is_training_photo: BoolArray, is_overlap: BoolArray, *, is_test: bool) -> None:
    noun = "test photo" if is_test else "photo"
    if photo_count := int(is_training_photo.sum()):
        logger.info("Left out %s that the model was trained on.", format_count(photo_count, noun))
    if other_count := int(is_overlap.sum()) - photo_count:
        photos = format_count(other_count, noun)
        reason = "by observation name, EXIF or a nearly identical training photo"
        if is_test:
            logger.warning("Scores may be too high: %s of training plants (%s).", photos, reason)
        else:
            logger.info("Left out %s of training plants (%s).", photos, reason)
