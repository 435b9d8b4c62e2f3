"""Decide on an answer from the predictions for an observation (the photos of one plant).

A photo is unfamiliar if it probably shows a species that the model lacks. Exemplars are the
training photos that the model stores. A relative score is a mean-centred log-probability.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from tepal.calibration.calibrator import Calibrator
from tepal.calibration.components import Calibration
from tepal.calibration.disagreement import find_outlier
from tepal.calibration.familiarity import FamiliarityThresholds, find_top_taxon
from tepal.calibration.features import (
    ConfidenceFeatures,
    TaxonRanking,
    compute_relative_scores,
    find_answerable_taxa,
    rank_taxa,
    reduce_by_taxon,
)
from tepal.calibration.precision import MIN_CONFIDENCE
from tepal.calibration.thresholds import compute_unknown_score
from tepal.datasets.records import RANKS
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.heads.temperature import compute_log_softmax
from tepal.images.coordinates import Coordinates
from tepal.utils.arrays import BoolArray, Float32Array, FloatArray, IndexArray

type UnknownReason = Literal["unfamiliar", "undecided", "disagreement"]

EXCLUDED_LOG_PROBABILITY = -1e30  # unlike -inf, it keeps sums and averages finite
UNFAMILIAR_PHOTO_WEIGHT = 0.4  # if the observation also has familiar photos
MIN_COMPARABLE_FAMILIARITY = 0.01
HIGH_PROBABILITY, MIN_PROBABILITY = 0.75, 0.5
MIN_PROBABILITY_WITHOUT_PRIOR = 0.25  # of a species, before a geographic prior or a checklist
CONTRADICTION_ODDS = 10  # of a photo's top genus against the taxon of the other photos
MAX_UNSUPPORTED_CONFIDENCE = MIN_CONFIDENCE - 0.01


@dataclass(frozen=True)
class Answer:
    """The taxon that a model names.

    Attributes:
        name: The name of the taxon, or "unknown".
        rank: The rank of the taxon, or "unknown".
        common_name: The common name of a species, if the model has one.
        synonyms: The other scientific names of a species.
    """

    name: str
    rank: Literal["species", "genus", "family", "unknown"]
    common_name: str | None = field(default=None, compare=False, repr=False)
    synonyms: tuple[str, ...] = field(default=(), compare=False, repr=False)


UNKNOWN = Answer("unknown", "unknown")


class PhotoPrediction(NamedTuple):
    log_probabilities: Float32Array
    signature: FloatArray  # the embedding, reduced in dimension if very wide
    organ: str = ""
    coordinates: Coordinates | None = None


class Decision(NamedTuple):
    log_probabilities: Float32Array
    answer: Answer
    confidence: float | None
    unknown_score: float | None  # above 0, no species is named
    is_unfamiliar: bool = False
    familiarity: float = 0.0  # the probability that the model has the species; 0 if uncalibrated
    outlier_index: int | None = None  # of the photo that fits least, if the photos disagree

    @property
    def is_discounted(self) -> bool:
        """Whether the photo has little weight, and no vote, among other photos of its plant."""
        return self.is_unfamiliar and self.familiarity <= 0.5

    @property
    def is_comparable(self) -> bool:
        """Whether the photo can disagree with others, unlike one of a label or a hand."""
        return not self.is_unfamiliar or self.familiarity > MIN_COMPARABLE_FAMILIARITY

    @property
    def unknown_reason(self) -> UnknownReason | None:
        if self.answer.rank != "unknown":
            return None
        if self.outlier_index is not None:
            return "disagreement"
        return "unfamiliar" if self.is_unfamiliar else "undecided"


class _Observation(NamedTuple):
    """The fused photos of one plant."""

    log_probabilities: Float32Array  # without priors
    photo_log_probabilities: Float32Array  # without priors
    signatures: FloatArray
    weights: FloatArray  # of the photos
    effective_count: float = 1.0  # of independent photos
    photo_decisions: Sequence[Decision] = ()  # with priors; empty for a single photo
    genus_indices: IndexArray | None = None  # of each species, if there are several photos
    outlier_index: int | None = None  # as in `Decision`

    def compute_median(self, photo_scores: FloatArray) -> float:
        """Return the median of `photo_scores`, weighted by `weights`."""
        cumulative = self.weights[order := np.argsort(-photo_scores)].cumsum()
        return float(photo_scores[order[np.searchsorted(cumulative, cumulative[-1] / 2 - 1e-9)]])

    def compute_probability(self, species: IndexArray) -> float:
        return np.exp(self.log_probabilities[species]).sum()

    def supports_taxon(self, species: IndexArray, rank: str) -> bool:
        """Return whether the taxon of `species` is probable without priors, and not opposed."""
        if self.outlier_index is not None or (self.photo_decisions and self._is_outvoted(species)):
            return False
        threshold = MIN_PROBABILITY_WITHOUT_PRIOR if rank == "species" else MIN_PROBABILITY
        return bool(self.compute_probability(species) >= threshold)

    def _is_outvoted(self, species: IndexArray) -> bool:
        """Return whether familiar photos are confidently against `species` as often as for them."""
        probabilities = np.exp([decision.log_probabilities for decision in self.photo_decisions])
        is_familiar = np.array([not decision.is_discounted for decision in self.photo_decisions])
        maxima, taxon_sums = probabilities.max(axis=1), probabilities[:, species].sum(axis=1)
        is_member = np.isin(probabilities.argmax(axis=1), species)
        is_confident = maxima >= HIGH_PROBABILITY
        # A photo that is undecided between two species of one genus still rules out other genera.
        assert self.genus_indices is not None
        genus_maxima = reduce_by_taxon(np.add, probabilities, self.genus_indices).max(axis=1)
        contradicts = genus_maxima >= np.maximum(MIN_PROBABILITY, CONTRADICTION_ODDS * taxon_sums)
        votes_for = self.weights @ (is_familiar & is_member & is_confident)
        votes_against = self.weights @ (is_familiar & ~is_member & (is_confident | contradicts))
        return bool(votes_against > 0 and votes_against >= votes_for - 1e-9)


@dataclass(frozen=True)
class DecisionPolicy:
    calibration: Calibration
    taxonomy: Taxonomy
    allowed: BoolArray | None = None  # the species on a checklist
    reject: bool = True  # False to always name a species
    precision: float | None = None  # None for the model's default

    def decide(self, photos: Sequence[PhotoPrediction]) -> Decision:
        """Return the decision for the `photos` of one observation."""
        observation = self._fuse_photos(photos)
        posterior = observation.log_probabilities
        coordinates = next((photo.coordinates for photo in photos if photo.coordinates), None)
        if (prior := self.calibration.geographic_prior) and coordinates:
            posterior = compute_log_softmax(posterior + prior.compute_log_prior(coordinates), 1)
        if self.allowed is not None:
            masked = np.where(self.allowed, posterior, np.float32(EXCLUDED_LOG_PROBABILITY))
            posterior = compute_log_softmax(masked, 1)
        if calibrator := self.calibration.calibrator:
            decision = self._decide_by_confidence(calibrator, posterior, observation)
        elif rejection := self.calibration.rejection:
            decision = self._decide_by_familiarity(rejection, posterior, observation)
        else:
            answer = self._create_answer("species", int(posterior.argmax()))
            decision = Decision(posterior, answer, float(np.exp(posterior.max())), None)
        return decision._replace(outlier_index=observation.outlier_index)

    @cached_property
    def thresholds(self) -> dict[str, float]:
        assert self.calibration.calibrator
        return self.calibration.calibrator.select_thresholds(self.precision)

    @cached_property
    def species_policy(self) -> "DecisionPolicy":
        """This policy without the higher ranks, whose many exemplars are slow to compare with."""
        return replace(self, reject=False) if self.reject else self

    def _create_answer(self, rank: Literal["species", "genus", "family"], label: int) -> Answer:
        """Return the answer that names the taxon of species `label` at `rank`."""
        taxonomy = self.taxonomy
        name = getattr(taxonomy, rank)[label]
        if rank != "species":
            return Answer(name, rank)
        return Answer(name, rank, taxonomy.common_names[label] or None, taxonomy.synonyms[label])

    def _fuse_photos(self, photos: Sequence[PhotoPrediction]) -> _Observation:
        signatures = np.array([photo.signature for photo in photos])
        photo_scores = np.array([photo.log_probabilities for photo in photos])
        if len(photos) == 1:
            return _Observation(photos[0].log_probabilities, photo_scores, signatures, np.ones(1))
        decisions = [self.species_policy.decide([photo]) for photo in photos]
        fusion, organs = self.calibration.fusion, [photo.organ for photo in photos]
        weights = fusion.compute_photo_weights(signatures)
        is_comparable = np.array([decision.is_comparable for decision in decisions])
        outlier_index = find_outlier(photo_scores, weights * is_comparable, fusion)
        is_unfamiliar = np.array([decision.is_discounted for decision in decisions])
        if not is_unfamiliar.all():
            weights[is_unfamiliar] *= UNFAMILIAR_PHOTO_WEIGHT
        fused, effective_count = fusion.fuse_log_probabilities(photo_scores, weights, organs)
        genera = self.taxonomy.taxon_indices["genus"]
        return _Observation(
            fused,
            photo_scores,
            signatures,
            weights,
            effective_count,
            decisions,
            genera,
            outlier_index,
        )

    def _decide_by_confidence(
        self, calibrator: Calibrator, posterior: Float32Array, observation: _Observation
    ) -> Decision:
        """Answer with the lowest rank whose confidence exceeds its threshold."""
        for rank in RANKS:
            if rank not in calibrator.models or (threshold := self.thresholds[rank]) == np.inf:
                continue
            taxa = self.taxonomy.taxon_indices[rank]
            ranking = rank_taxa(posterior[None], taxa)
            [top], _, [log_odds] = ranking
            if not find_answerable_taxa(rank, taxa)[top]:
                continue
            species = np.flatnonzero(taxa == top)
            is_supported = observation.supports_taxon(species, rank)
            if not is_supported and rank != "species":
                continue
            if posterior is not observation.log_probabilities:  # features must exclude the priors
                ranking = rank_taxa(observation.log_probabilities[None], taxa)
            features = self._collect_features(calibrator, taxa, ranking, observation)
            estimate = calibrator.models[rank].predict(features, log_odds - features.log_odds[0])
            confidence = estimate.confidence.item()
            is_below_threshold = confidence <= threshold
            if not is_supported:
                probability = float(observation.compute_probability(species))
                confidence = min(confidence, MAX_UNSUPPORTED_CONFIDENCE, probability)
            if rank == "species":
                unknown_score = compute_unknown_score(confidence, threshold)
                is_unfamiliar = bool(estimate.is_unfamiliar[0]) and is_below_threshold
                familiarity = estimate.familiarity.item()
            if confidence > threshold or not self.reject:
                answer = self._create_answer(rank, species[0])
                return Decision(
                    posterior, answer, confidence, unknown_score, is_unfamiliar, familiarity
                )
        return Decision(posterior, UNKNOWN, None, unknown_score, is_unfamiliar, familiarity)

    def _collect_features(
        self,
        calibrator: Calibrator,
        taxa: IndexArray,
        ranking: TaxonRanking,
        observation: _Observation,
    ) -> ConfidenceFeatures:
        """Return the features for the top taxon of `ranking`."""
        [top], [runner_up], [log_odds] = ranking
        similarity, runner_up_similarity = (
            self._compute_similarity(np.flatnonzero(taxa == taxon), observation)
            for taxon in (top, runner_up)
        )
        background_score = 0.0
        if calibrator.background:
            scores = calibrator.background.compute_scores(observation.signatures)
            background_score = observation.compute_median(scores)
        margin = similarity - runner_up_similarity
        photo_count = calibrator.photo_counts[taxa == top].sum()
        feature_values = similarity, log_odds, margin, photo_count, background_score
        return ConfidenceFeatures(*np.array(feature_values, float)[:, None])

    def _decide_by_familiarity(
        self, rejection: FamiliarityThresholds, posterior: Float32Array, observation: _Observation
    ) -> Decision:
        """Answer with the lowest familiar rank at `HIGH_PROBABILITY`, else at `MIN_PROBABILITY`."""
        fallback = None
        for rank in RANKS:
            species, probability, margin = find_top_taxon(
                posterior, self.taxonomy.taxon_indices[rank]
            )
            if not getattr(self.taxonomy, rank)[species[0]]:
                continue
            similarity = self._compute_similarity(species, observation)
            margin /= observation.effective_count
            rank_score = rejection.compute_unknown_score(rank, similarity, margin)
            if rank == "species":
                unknown_score, is_unfamiliar = rank_score, rank_score > 0
            answer = self._create_answer(rank, species[0])
            decision = Decision(posterior, answer, probability, unknown_score, is_unfamiliar)
            is_accepted = rank_score <= 0 and observation.supports_taxon(species, rank)
            if not self.reject or (is_accepted and probability >= HIGH_PROBABILITY):
                return decision
            if is_accepted and probability >= MIN_PROBABILITY:
                fallback = fallback or decision
        return fallback or Decision(posterior, UNKNOWN, None, unknown_score, is_unfamiliar)

    def _compute_similarity(self, species: IndexArray, observation: _Observation) -> float:
        """Return the best relative score of `species`, or the cosine to their nearest exemplar."""
        exemplars = self.calibration.exemplars
        rule = self.calibration.calibrator or self.calibration.rejection
        assert exemplars and rule
        if rule.use_relative_scores:
            similarities = compute_relative_scores(observation.photo_log_probabilities)[:, species]
        else:
            selection = exemplars.select_species(species)
            similarities = exemplars.compute_similarities(observation.signatures, selection)
        return observation.compute_median(similarities.max(axis=1))
