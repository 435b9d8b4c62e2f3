"""Fit a `Calibrator` to a head's validation result. Only training imports this module."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from tepal.calibration.background import BackgroundDetector, BackgroundSet
from tepal.calibration.calibrator import MIN_CALIBRATION_PHOTOS, Calibrator
from tepal.calibration.exemplars import ExemplarIndex
from tepal.calibration.familiarity import FamiliarityThresholds
from tepal.calibration.mislabels import MIN_CONFIDENCE_FACTOR
from tepal.calibration.samples import CalibrationSampler, ScoredPhotos
from tepal.datasets.labels import encode_labels
from tepal.datasets.records import RANKS
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.heads.fit_result import FitResult
from tepal.utils.arrays import FloatArray, IndexArray
from tepal.utils.logging import logger
from tepal.utils.text import format_count

BLOCK_SIZE = 512
MISSING_SIMILARITY = -2  # below any cosine
UNCALIBRATED_MARGIN = 0.3  # as a fraction of the cosine distance between species
MIN_KNOWN_SCORE = -1.5  # a quarter of the way from the background's score to that of known photos
NO_GROUP = -1
MIN_RELATIVE_SCORE_SPECIES = 5  # with fewer, a relative score adds nothing to the log-odds


@dataclass(frozen=True, kw_only=True)
class CalibratorFitter:
    """The inputs of calibration. The first three have one entry for each training photo."""

    signatures: FloatArray  # embeddings, reduced in dimension if very wide
    labels: IndexArray
    groups: IndexArray  # equal for photos that no split may separate
    fit_result: FitResult
    taxonomy: Taxonomy
    exemplars: ExemplarIndex  # the training photos that the model stores for comparison
    exemplar_indices: IndexArray  # the training photo of each exemplar
    precision: float
    background: BackgroundSet | None = None  # photos of species outside the model

    @cached_property
    def calibrator(self) -> Calibrator | None:
        """The fitted calibrator, or None if too few photos were held out."""
        if self.fit_result.validation is None:
            return None
        indices, validation = self.fit_result.validation_indices, self.fit_result.validation
        similarities = self._compute_similarities(self.signatures[indices], self.groups[indices])
        is_usable = np.ones(len(indices), bool)
        if similarities is not None:
            true_similarities = similarities[np.arange(len(indices)), self.labels[indices]]
            is_usable = true_similarities > MISSING_SIMILARITY
            indices, similarities = indices[is_usable], _fill_missing(similarities[is_usable])
        if len(indices) < MIN_CALIBRATION_PHOTOS:
            return None
        log_probabilities = validation.log_probabilities[is_usable]
        photos = leave_species_out = ScoredPhotos(
            log_probabilities, similarities, np.zeros(len(indices))
        )
        detector = background_photos = None
        if background := self._filter_background(indices):
            detector, scores, background_photos = self._fit_detector(background, indices)
            photos = leave_species_out = photos._replace(background_scores=scores)
        if self.fit_result.leave_species_out_scores is not None:
            logits = self.fit_result.leave_species_out_scores[is_usable] / validation.temperature
            leave_species_out = photos._replace(log_probabilities=logits)
        models, samples = self._sampler.collect_samples(
            photos, leave_species_out, self.labels[indices], background_photos
        )
        return Calibrator(
            models=models,
            samples=samples,
            photo_counts=self._sampler.photo_counts,
            precision=float(self.precision),
            use_relative_scores=similarities is None,
            background=detector,
        )

    def fit_rejection(self) -> FamiliarityThresholds:
        """Return thresholds that need no held-out photo, for a model without a `calibrator`.

        A species is named only if the photo's similarity to it clearly exceeds the `precision`
        quantile of the exemplars' similarities to other species.
        """
        indices = self.exemplar_indices
        similarities = self._compute_cosines(self.signatures[indices], self.groups[indices])
        similarities[np.arange(len(indices)), self.labels[indices]] = MISSING_SIMILARITY
        threshold = float(np.quantile(similarities.max(axis=1), self.precision, method="higher"))
        threshold += UNCALIBRATED_MARGIN * (1 - threshold)
        return FamiliarityThresholds((0.0, 1.0), (0.0, 1.0), dict.fromkeys(RANKS, threshold))

    def confirm_mislabels(self, indices: IndexArray, scores: FloatArray) -> FloatArray:
        """Return the top species' probability for the photos at `indices`, by held-out `scores`.

        It is 0 unless there is a `calibrator` and both its factors meet `MIN_CONFIDENCE_FACTOR`.
        Wrong labels lower those factors, so with many of them, the noise model also confirms.
        """
        if not self.calibrator or not len(indices):
            return np.zeros(len(indices))
        similarities = self._compute_similarities(self.signatures[indices], self.groups[indices])
        photos = ScoredPhotos(scores, _fill_missing(similarities), np.zeros(len(indices)))
        _, features = self._sampler.collect_features("species", photos)
        _, familiarity, accuracy = self.calibrator.models["species"].predict(features)
        probabilities = np.where(familiarity >= MIN_CONFIDENCE_FACTOR, accuracy, 0)
        validation = self.fit_result.validation
        assert validation
        if noise := validation.label_noise:
            probabilities = np.maximum(probabilities, noise.compute_top_probabilities(scores))
        return np.where(probabilities >= MIN_CONFIDENCE_FACTOR, probabilities, 0)

    @cached_property
    def _sampler(self) -> CalibrationSampler:
        return CalibrationSampler(self.taxonomy, np.bincount(self.labels))

    def _compute_similarities(
        self, signatures: FloatArray, groups: IndexArray
    ) -> FloatArray | None:
        """Return `_compute_cosines`, or None to use relative scores (centred log-probabilities)."""
        # Relative scores need a single scale, and each domain (photo type) has a different one.
        prefers_relative = (
            self.fit_result.has_noisy_vectors and not self.fit_result.domains.classifiers
        )
        if prefers_relative and len(self.taxonomy.species) >= MIN_RELATIVE_SCORE_SPECIES:
            return None
        return self._compute_cosines(signatures, groups)

    def _compute_cosines(self, signatures: FloatArray, groups: IndexArray) -> FloatArray:
        """Return the (photos, species) cosines to the nearest exemplar from a different group."""
        starts = np.flatnonzero(np.diff(self.exemplars.species, prepend=-1))
        similarities = np.empty((len(signatures), len(starts)), np.float32)
        for start in range(0, len(signatures), BLOCK_SIZE):
            block = slice(start, start + BLOCK_SIZE)
            cosines = self.exemplars.compute_similarities(signatures[block])
            cosines[groups[block, None] == self.groups[self.exemplar_indices]] = MISSING_SIMILARITY
            similarities[block] = np.maximum.reduceat(cosines, starts, axis=1)
        return similarities

    def _filter_background(self, validation_indices: IndexArray) -> BackgroundSet | None:
        """Return the background without its unlabelled photos of the model's species.

        A few of those would stop a species from being named. They are the photos that a model
        without a background names, and that the detector cannot tell from the training photos.
        """
        background = self.background
        if not background or background.has_species_labels:
            return background
        baseline = replace(self, background=None).calibrator
        assert baseline
        _, _, photos = self._fit_detector(background, validation_indices)
        without_detector = photos._replace(background_scores=np.zeros(len(background.photos)))
        _, features = self._sampler.collect_features("species", without_detector)
        confidences = baseline.models["species"].predict(features).confidence
        is_named = confidences > baseline.select_thresholds()["species"]
        is_known = is_named & (photos.background_scores > MIN_KNOWN_SCORE)
        if known_count := int(is_known.sum()):
            count_text = format_count(known_count, "background photo")
            logger.info("Left out %s like the model's species.", count_text)
        if is_known.all():
            return None
        other_photos = list(compress(background.photos, ~is_known))
        return BackgroundSet(other_photos, background.log_probabilities[~is_known])

    def _fit_detector(
        self, background: BackgroundSet, validation_indices: IndexArray
    ) -> tuple[BackgroundDetector, FloatArray, ScoredPhotos]:
        """Return the detector, its scores at `validation_indices`, and the scored `background`."""
        known_indices = np.union1d(validation_indices, self.exemplar_indices)
        known_count, signatures = len(known_indices), background.signatures
        # Unknown species at inference differ from the background's, so folds hold out species.
        groups = np.arange(len(signatures))
        if background.has_species_labels:
            groups = encode_labels(photo.species for photo in background.photos)
        detector, scores = BackgroundDetector.fit(
            np.concatenate([self.signatures[known_indices], signatures]),
            np.arange(known_count + len(groups)) < known_count,
            np.concatenate([encode_labels(self.groups[known_indices].tolist()), groups]),
        )
        similarities = self._compute_similarities(signatures, np.full(len(groups), NO_GROUP))
        photos = ScoredPhotos(background.log_probabilities, similarities, scores[known_count:])
        return detector, scores[np.searchsorted(known_indices, validation_indices)], photos


def _fill_missing(similarities: FloatArray | None) -> FloatArray | None:
    """Replace `MISSING_SIMILARITY` with the lowest similarity that occurs."""
    if similarities is None:
        return None
    return np.maximum(similarities, similarities[similarities > MISSING_SIMILARITY].min(initial=1))
