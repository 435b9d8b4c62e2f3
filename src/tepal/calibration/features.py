"""The measurements from which the confidence of an answer is computed."""

from typing import NamedTuple

import numpy as np

from tepal.utils.arrays import BoolArray, FloatArray, IndexArray

MAX_LOG_ODDS = 60.0


class TaxonRanking(NamedTuple):
    """The two most probable taxa of one rank, for each observation (photos of one plant)."""

    top: IndexArray
    runner_up: IndexArray  # equal to `top` if no other taxon is possible
    log_odds: FloatArray  # of `top` against all other taxa


class ConfidenceFeatures(NamedTuple):
    """One value for each observation, about its top taxon of one rank."""

    similarity: FloatArray  # to the taxon's nearest stored training photo
    log_odds: FloatArray
    similarity_margin: FloatArray  # `similarity` minus that of the runner-up
    photo_count: FloatArray  # of the taxon in training
    background_score: FloatArray  # at most 0; lower if like the photos of other plants

    def to_design_matrix(self) -> FloatArray:
        """Return the (observations, 5) inputs of the logistic model, in the order of the fields."""
        return np.column_stack(
            self._replace(log_odds=np.arcsinh(self.log_odds), photo_count=np.log(self.photo_count))
        )


def reduce_by_taxon(ufunc: np.ufunc, scores: FloatArray, taxa: IndexArray) -> FloatArray:
    """Reduce (rows, species) `scores` to (rows, taxa). `taxa` has each species' taxon index."""
    if taxa[-1] == len(taxa) - 1:  # taxa are numbered in order, so each must have one species
        return scores
    order = np.argsort(taxa, kind="stable")
    starts = np.flatnonzero(np.diff(taxa[order], prepend=-1))
    return ufunc.reduceat(scores[:, order], starts, axis=1)


def rank_taxa(log_probabilities: FloatArray, taxa: IndexArray) -> TaxonRanking:
    """Rank the taxa by their species' summed probabilities, which need not be normalised."""
    shifted = log_probabilities - log_probabilities.max(axis=1, keepdims=True)
    sums = reduce_by_taxon(np.add, np.exp(shifted, dtype=np.float64), taxa)
    rows, top = np.arange(len(sums)), sums.argmax(axis=1)
    top_sums = sums[rows, top]
    sums[rows, top] = 0
    other_sums = sums.sum(axis=1)
    log_odds = np.log(top_sums / np.maximum(other_sums, top_sums * np.exp(-MAX_LOG_ODDS)))
    return TaxonRanking(top, np.where(other_sums > 0, sums.argmax(axis=1), top), log_odds)


def compute_relative_scores(
    log_probabilities: FloatArray, mask: BoolArray | bool = True
) -> FloatArray:
    """Return each species' score minus the mean score of the species in `mask`."""
    return log_probabilities - log_probabilities.mean(axis=-1, keepdims=True, where=mask)


def find_answerable_taxa(rank: str, taxa: IndexArray) -> BoolArray:
    """Return a mask of the taxa that can be an answer.

    A genus or family with one species has no more probability than that species, and one with all
    the species has no counterexample to calibrate on. An unnamed taxon always has one species.
    """
    sizes = np.bincount(taxa)
    return (rank == "species") | ((sizes > 1) & (sizes < len(taxa)))
