"""The evidence, from a model's outputs, that two sets of photos show one species.

Evidence is a log-likelihood ratio: positive for one species, and negative for two. A signature is
a photo's embedding, reduced in dimension if it is very wide.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tepal.calibration.exemplars import ExemplarIndex
from tepal.utils.arrays import Float32Array, FloatArray

# The family, genus and species of an answer, down to its rank. It is empty for "unknown".
type Lineage = tuple[str, ...]

MAX_SAMPLE_SIZE, MAX_SAMPLES_PER_SPECIES = 600, 30
MIN_PAIR_COUNT = 3
UNINFORMATIVE_PROBABILITY = 0.1  # that a photo's probabilities say nothing about its species


def are_compatible(first: Lineage, second: Lineage) -> bool:
    return all(one == other for one, other in zip(first, second, strict=False))


@dataclass(frozen=True)
class SimilarityScale:
    """Converts the cosines of one encoder to evidence. The default gives no evidence."""

    slope: float = 0.0
    midpoint: float = 0.0  # the cosine with no evidence
    burst_similarity: float = 0.99  # the cosine from which two photos are frames of one view

    @classmethod
    def from_exemplars(cls, exemplars: ExemplarIndex | None) -> Self:
        """Fit normal distributions of equal variance to the cosines within and between species."""
        if exemplars is None:
            return cls()
        rng = np.random.default_rng(0)
        slices = map(exemplars.get_species_slice, rng.permutation(exemplars.species[-1] + 1))
        samples = [rng.permutation(np.r_[part])[:MAX_SAMPLES_PER_SPECIES] for part in slices]
        indices = np.concatenate(samples)[:MAX_SAMPLE_SIZE]
        signatures = exemplars.quantized_signatures[indices] * exemplars.scales[indices, None]
        rows, columns = np.triu_indices(len(indices), 1)
        cosines, species = (signatures @ signatures.T)[rows, columns], exemplars.species[indices]
        is_same = species[rows] == species[columns]
        if min(is_same.sum(), (~is_same).sum()) < MIN_PAIR_COUNT:
            return cls()
        within, between = cosines[is_same], cosines[~is_same]
        variance = max((within.var() + between.var()) / 2, 1e-12)
        return cls(
            float(max(within.mean() - between.mean(), 0) / variance),
            float((within.mean() + between.mean()) / 2),
            float((1 + np.quantile(between, 0.99)) / 2),
        )


@dataclass(frozen=True)
class Appearance:
    """Sums over a set of photos, in which the frames of a burst share a weight of 1."""

    weight: float
    signature_sum: Float32Array
    log_likelihoods: Float32Array  # of each species
    lineage: Lineage  # the most specific answer for one of the photos

    @classmethod
    def from_burst(
        cls, log_probabilities: Float32Array, signatures: FloatArray, lineage: Lineage
    ) -> Self:
        """Average the rows of the frames of one view."""
        likelihoods = (1 - UNINFORMATIVE_PROBABILITY) * np.exp(log_probabilities)
        likelihoods += UNINFORMATIVE_PROBABILITY / likelihoods.shape[1]
        return cls(
            1,
            signatures.mean(axis=0, dtype=np.float32),
            np.log(likelihoods).mean(axis=0, dtype=np.float32),
            lineage,
        )

    def __add__(self, other: "Appearance") -> "Appearance":
        return Appearance(
            self.weight + other.weight,
            self.signature_sum + other.signature_sum,
            self.log_likelihoods + other.log_likelihoods,
            max(self.lineage, other.lineage, key=len),
        )

    @cached_property
    def probabilities(self) -> Float32Array:
        likelihoods = np.exp(self.log_likelihoods - self.log_likelihoods.max())
        return likelihoods / likelihoods.sum()

    def compare_species(self, other: "Appearance") -> float:
        """Return the evidence from the probabilities of the model's species."""
        overlap = float(self.probabilities @ other.probabilities)
        return math.log(max(len(self.probabilities) * overlap, 1e-30))

    def compare_signatures(self, other: "Appearance", scale: SimilarityScale) -> float:
        """Return the evidence from the mean cosine, which also covers species the model lacks."""
        cosine = float(self.signature_sum @ other.signature_sum) / (self.weight * other.weight)
        return scale.slope * (cosine - scale.midpoint)
