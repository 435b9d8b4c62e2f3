"""Fit the confidence models on held-out photos, sampled both as known and as unknown species.

Masking a photo's true species in its held-out scores simulates a species that the model lacks, for
any method. A method may also supply the scores of heads that were fitted without that species.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tepal.calibration.confidence import ConfidenceModel
from tepal.calibration.features import (
    ConfidenceFeatures,
    compute_relative_scores,
    find_answerable_taxa,
    rank_taxa,
    reduce_by_taxon,
)
from tepal.calibration.thresholds import CalibrationSamples
from tepal.datasets.records import RANKS
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.utils.arrays import BoolArray, FloatArray, IndexArray

# The weights of the scenarios. That of known species is 1 - UNKNOWN_SPECIES_WEIGHT.
UNKNOWN_SPECIES_WEIGHT = 0.2
UNKNOWN_TAXON_WEIGHT = 0.025  # for a missing genus, and again for a missing family
BACKGROUND_WEIGHT = 0.25
MIN_CORRECT_COUNT = 10  # of a genus or family in the samples, for that rank to be answered
MIN_ASSUMED_ERRORS = 3.0  # in photos, so that a few error-free samples prove nothing
BLOCK_SIZE = 1024


class ScoredPhotos(NamedTuple):
    """The scores of photos from a head that was not fitted on them."""

    log_probabilities: FloatArray  # (photos, species)
    similarities: FloatArray | None  # (photos, species); None to use centred log-probabilities
    background_scores: FloatArray  # lower if like the background: given photos of other plants


class _Scenario(NamedTuple):
    photos: ScoredPhotos
    indices: IndexArray
    labels: IndexArray  # -1 for the background
    weights: FloatArray
    masked_rank: str | None = None


@dataclass(frozen=True)
class CalibrationSampler:
    taxonomy: Taxonomy
    photo_counts: IndexArray  # of each species in training

    def collect_samples(
        self,
        photos: ScoredPhotos,
        leave_species_out: ScoredPhotos,
        labels: IndexArray,
        background: ScoredPhotos | None,
    ) -> tuple[dict[str, ConfidenceModel], CalibrationSamples]:
        """Return each rank's model, fitted to held-out `photos` with `labels`, and its samples.

        `leave_species_out` has the same photos, scored by heads fitted without their species.
        """
        scenarios = self._build_scenarios(photos, leave_species_out, labels, background)
        sample_labels = np.concatenate([scenario.labels for scenario in scenarios])
        weights = np.concatenate([scenario.weights for scenario in scenarios])
        confidences = np.zeros((len(weights), len(RANKS)), np.float32)
        is_correct = np.zeros(confidences.shape, bool)
        models: dict[str, ConfidenceModel] = {}
        for column, rank in enumerate(RANKS):
            taxa = self.taxonomy.taxon_indices[rank]
            # Only a taxon with several species, but not all, is answerable above species rank.
            if not (is_answerable := find_answerable_taxa(rank, taxa)).any():
                continue
            top_blocks, features_blocks = zip(*self._run_scenarios(rank, scenarios), strict=True)
            top = np.concatenate(top_blocks)
            is_used = is_answerable[top]
            features = ConfidenceFeatures(*np.hstack(features_blocks)[:, is_used])
            is_correct[:, column] = is_used & (top == taxa[sample_labels]) & (sample_labels >= 0)
            if rank != "species" and is_correct[:, column].sum() < MIN_CORRECT_COUNT:
                continue
            is_known = np.concatenate([self._find_known(rank, scenario) for scenario in scenarios])
            models[rank] = ConfidenceModel.fit(
                features, is_known[is_used], is_correct[is_used, column], weights[is_used]
            )
            confidences[is_used, column] = models[rank].predict(features).confidence
        # Many answers above species are for unknown species, of which the samples have a limited
        # variety. So assume one more unknown species, half of whose photos get a wrong taxon.
        error_weight = UNKNOWN_SPECIES_WEIGHT * len(labels) / len(np.unique(labels)) / 2
        error_weight = max(error_weight, MIN_ASSUMED_ERRORS)
        assumed_errors = np.array([0, error_weight, error_weight], np.float32)
        return models, CalibrationSamples(
            confidences, is_correct, weights.astype(np.float32), assumed_errors
        )

    def collect_features(
        self, rank: str, photos: ScoredPhotos, mask: BoolArray | None = None
    ) -> tuple[IndexArray, ConfidenceFeatures]:
        """Return each photo's top taxon and its features, without the species in `mask`."""
        taxa, (scores, similarities, background_scores) = self.taxonomy.taxon_indices[rank], photos
        if similarities is None:
            similarities = compute_relative_scores(scores, True if mask is None else ~mask)
        if mask is not None:
            scores, similarities = (np.where(mask, -np.inf, x) for x in (scores, similarities))
        top, runner_up, log_odds = rank_taxa(scores, taxa)
        by_taxon, rows = reduce_by_taxon(np.maximum, similarities, taxa), np.arange(len(top))
        similarity = by_taxon[rows, top].astype(float)
        margin = similarity - by_taxon[rows, runner_up]
        if mask is not None and (is_only_taxon := top == runner_up).any():
            # A single remaining taxon has no odds. Unmasked values make both kinds of sample alike.
            _, unmasked = self.collect_features(rank, photos)
            log_odds = np.where(is_only_taxon, unmasked.log_odds, log_odds)
            margin = np.where(is_only_taxon, unmasked.similarity_margin, margin)
        photo_counts = np.bincount(taxa, self.photo_counts)[top]
        return top, ConfidenceFeatures(
            similarity, log_odds, margin, photo_counts, background_scores
        )

    def _build_scenarios(
        self,
        photos: ScoredPhotos,
        leave_species_out: ScoredPhotos,
        labels: IndexArray,
        background: ScoredPhotos | None,
    ) -> list[_Scenario]:
        """Return `photos`, `leave_species_out` with each rank masked, and `background`."""
        # The held-out photos may be a subset, with a limit for each species.
        weights = self.photo_counts[labels] / np.bincount(labels)[labels]
        weights /= weights.mean()
        indices = np.arange(len(labels))
        scenarios = [_Scenario(photos, indices, labels, (1 - UNKNOWN_SPECIES_WEIGHT) * weights)]
        lower_rank_sizes = np.zeros(len(labels), np.intp)
        for rank in RANKS:
            sizes = self._count_species(rank, labels)
            indices = np.flatnonzero((sizes > lower_rank_sizes) & (sizes < len(self.photo_counts)))
            scale = UNKNOWN_SPECIES_WEIGHT if rank == "species" else UNKNOWN_TAXON_WEIGHT
            scenario = _Scenario(
                leave_species_out, indices, labels[indices], scale * weights[indices], rank
            )
            scenarios.append(scenario)
            lower_rank_sizes = np.maximum(sizes, lower_rank_sizes)
        if background:
            count = len(background.background_scores)
            weights = np.full(count, min(BACKGROUND_WEIGHT * len(labels) / count, 1))
            scenarios.append(_Scenario(background, np.arange(count), np.full(count, -1), weights))
        return scenarios

    def _run_scenarios(
        self, rank: str, scenarios: list[_Scenario]
    ) -> Iterator[tuple[IndexArray, ConfidenceFeatures]]:
        """Yield the result of `collect_features` for each block of each scenario."""
        for photos, indices, labels, _, masked_rank in scenarios:
            for start in range(0, len(indices), BLOCK_SIZE):
                block, mask = slice(start, start + BLOCK_SIZE), None
                if masked_rank:
                    taxa = self.taxonomy.taxon_indices[masked_rank]
                    mask = taxa == taxa[labels[block], None]
                arrays = (None if array is None else array[indices[block]] for array in photos)
                yield self.collect_features(rank, ScoredPhotos._make(arrays), mask)

    def _find_known(self, rank: str, scenario: _Scenario) -> BoolArray:
        """Return a mask of the samples whose true taxon of `rank` is not masked entirely."""
        if not scenario.masked_rank:
            return scenario.labels >= 0
        masked_counts = self._count_species(scenario.masked_rank, scenario.labels)
        return self._count_species(rank, scenario.labels) > masked_counts

    def _count_species(self, rank: str, labels: IndexArray) -> IndexArray:
        """Return the number of species in each label's taxon of `rank`."""
        taxa = self.taxonomy.taxon_indices[rank]
        return np.bincount(taxa)[taxa[labels]]
