"""Compute a model's log-probabilities for the labelled photos of a source."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from tepal.calibration.decisions import Decision, DecisionPolicy, PhotoPrediction
from tepal.datasets.labels import encode_labels
from tepal.datasets.records import PhotoRecord
from tepal.evaluation.metrics import compute_ranks
from tepal.evaluation.overlap import EncodedRecords, find_training_overlap, log_overlap
from tepal.features.records import encode_records
from tepal.features.signatures import compute_signatures
from tepal.model.model import Model
from tepal.model.provenance import to_hash_set
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_count, format_list

MAX_PENDING_VECTORS = 256  # Fisher vectors are too wide to keep all in memory


@dataclass(frozen=True)
class Predictions:
    """The lists and arrays have one entry for each scored photo."""

    records: list[PhotoRecord]
    file_hashes: list[bytes]
    signatures: NDArray[np.float16]  # embeddings, reduced in dimension if very wide
    log_probabilities: NDArray[np.float32]
    labels: NDArray[np.intp]
    observers: NDArray[np.intp]
    observations: NDArray[np.intp]  # equal for one plant; named in the source, or inferred
    missing_species_counts: Counter[str]  # photos of each species that the model lacks
    omitted_overlap_count: int  # photos that overlap with training, and are not scored
    scored_overlap_count: int  # test photos that may show a training plant
    skipped: dict[str, str]  # the error message for each unreadable file

    @cached_property
    def ranks(self) -> NDArray[np.intp]:
        return compute_ranks(self.log_probabilities, self.labels)

    @cached_property
    def predicted_labels(self) -> NDArray[np.intp]:
        return self.log_probabilities.argmax(axis=1)

    @cached_property
    def confidences(self) -> NDArray[np.float32]:
        return np.exp(self.log_probabilities.max(axis=1))

    @property
    def is_correct(self) -> NDArray[np.bool_]:
        return self.ranks == 1

    def decide(self, policy: DecisionPolicy, indices: Iterable[int]) -> Decision:
        """Return the decision on the photos `indices` together, without their coordinates."""
        photos = [
            PhotoPrediction(self.log_probabilities[i], self.signatures[i], self.records[i].organ)
            for i in indices
        ]
        return policy.decide(photos)


def predict_records(
    model: Model,
    records: list[PhotoRecord],
    source: str | os.PathLike[str],
    *,
    is_test: bool,
    progress: bool,
    exclude_training_observations: bool = True,
) -> Predictions:
    """Score `records` except training photos and, unless `is_test`, all that overlap with training.

    A photo overlaps if the model was trained on its image data or, with
    `exclude_training_observations`, on a copy of it or on another photo of its observation. That
    depends on the model's vectors, so a comparison of several models on the same photos must not
    use it.
    """
    taxonomy = model.parts.taxonomy
    records = taxonomy.normalize_records(records)
    missing_counts = Counter(
        record.species for record in records if taxonomy.find_label(record.species) is None
    )
    if missing_counts:
        logger.warning(
            "The model lacks %s (%s): %s.",
            format_count(len(missing_counts), "species"),
            format_count(missing_counts.total(), "photo"),
            format_list(sorted(missing_counts), max_count=10),
        )
    records = [record for record in records if record.species not in missing_counts]
    if not records:
        raise TepalError(f"{source} has no labelled photo of a species that the model has.")

    skipped: dict[str, str] = {}
    encoded = _encode_and_score(model, records, skipped, progress=progress)
    if not encoded.records:
        raise TepalError(f"{source} has no photos to score: none could be read. Give other photos.")
    is_overlap = encoded.is_training_photo
    if exclude_training_observations and len(encoded.scored_indices):
        is_overlap = find_training_overlap(model.parts, encoded, is_test=is_test)
    log_overlap(encoded.is_training_photo, is_overlap, is_test=is_test)
    mask = is_test | ~is_overlap[encoded.scored_indices]
    if not mask.any():
        raise TepalError(
            f"{source} has no photos to score: the model was trained on all its photos or their "
            "plants. Give photos of other plants, with observation names of their own."
        )

    indices, signatures = encoded.scored_indices[mask], encoded.signatures[mask]
    groups = encoded.infer_groups(indices, signatures)
    records, photos = encoded.select(indices)
    records = [  # without an observation name, only the files of one photo are fused
        record._replace(observation=record.observation or photo.image_data_hash.hex())
        for record, photo in zip(records, photos, strict=True)
    ]
    observers = encode_labels(record.observer for record in records)
    return Predictions(
        records=records,
        file_hashes=[photo.file_hash for photo in photos],
        signatures=signatures,
        log_probabilities=encoded.log_probabilities[slice(None) if mask.all() else mask],
        labels=np.array([taxonomy.find_label(record.species) for record in records]),
        observers=observers,
        observations=encode_labels(zip(observers.tolist(), groups.tolist(), strict=True)),
        missing_species_counts=missing_counts,
        omitted_overlap_count=len(encoded.records) - len(indices),
        scored_overlap_count=int(is_overlap[indices].sum()),
        skipped=skipped,
    )


def _encode_and_score(
    model: Model,
    records: list[PhotoRecord],
    skipped: dict[str, str],
    *,
    progress: bool,
) -> EncodedRecords:
    """Encode `records`, and score those that are not among the model's training photos."""
    # The model stores hashes of its training files, with and without (image data) their metadata.
    file_hashes = model.parts.provenance.file_hashes
    image_data_hashes = to_hash_set(model.parts.provenance.image_data_hashes)
    readable_records: list[PhotoRecord] = []
    scored_indices: list[int] = []
    pending_vectors: list[NDArray[np.float16]] = []
    photos, is_training_photo, score_blocks, signature_blocks = [], [], [], []

    def score_pending_vectors() -> None:
        if pending_vectors:
            block = np.array(pending_vectors)
            organs = [readable_records[i].organ for i in scored_indices[-len(block) :]]
            score_blocks.append(model.log_probabilities(block, organs))
            signature_blocks.append(compute_signatures(block).astype(np.float16))
            pending_vectors.clear()

    encode = partial(model.encoder.encode_files, progress=progress)
    for index, (record, photo, vector) in enumerate(
        encode_records(encode, records, skipped=skipped)
    ):
        readable_records.append(record)
        photos.append(replace(photo, vector=None))
        is_training_photo.append(
            photo.file_hash in file_hashes or photo.image_data_hash in image_data_hashes
        )
        if not is_training_photo[index]:
            scored_indices.append(index)
            pending_vectors.append(vector)
        if len(pending_vectors) == MAX_PENDING_VECTORS:
            score_pending_vectors()
    score_pending_vectors()
    return EncodedRecords(
        readable_records,
        photos,
        np.array(is_training_photo, bool),
        np.array(scored_indices, np.intp),
        np.concatenate(signature_blocks or [np.empty((0, 0), np.float16)]),
        np.concatenate(score_blocks or [np.empty((0, 0), np.float32)]),
    )
