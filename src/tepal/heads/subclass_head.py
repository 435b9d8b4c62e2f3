"""A head with one softmax over all subclasses (clusters within a species), summed by species."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from array_api_compat import array_namespace

from tepal.utils.arrays import Float32Array, FloatArray, IndexArray
from tepal.utils.stored_files import Tensors

SCORING_BLOCK_SIZE = 1024


@dataclass(frozen=True)
class SubclassHead:
    """A linear head in which a subclass has the weights of its species plus an offset."""

    species_weights: Any  # (species, width)
    subclass_offsets: Any  # (subclasses, width)
    subclass_bias: Any  # (subclasses,)
    subclass_species: Any  # (subclasses,): the species index of each subclass
    slots: Any  # (species, max subclasses): each species' subclass indices, padded with -1

    @cached_property
    def subclass_weights(self) -> FloatArray:
        return self.species_weights[self.subclass_species] + self.subclass_offsets

    @property
    def width(self) -> int:
        return self.species_weights.shape[1]

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> Self:
        """Invert `to_tensors`."""
        return cls(
            species_weights=tensors["species_weights"],
            subclass_offsets=tensors["look_offsets"],
            subclass_bias=tensors["look_bias"],
            subclass_species=tensors["owner"],
            slots=build_subclass_slots(tensors["owner"]),
        )

    def to_tensors(self) -> Tensors:
        return {
            "species_weights": self.species_weights,
            "look_offsets": self.subclass_offsets,
            "look_bias": self.subclass_bias,
            "owner": self.subclass_species,
        }

    def to_batch_invariant(self) -> Self:
        """Return a float64 copy, whose batch-dependent rounding does not affect float32 scores."""
        return replace(
            self,
            species_weights=self.species_weights.astype(np.float64),
            subclass_offsets=self.subclass_offsets.astype(np.float64),
            subclass_bias=self.subclass_bias.astype(np.float64),
        )

    def find_best_subclasses(self, vectors: FloatArray, species: int) -> IndexArray:
        mask = self.subclass_species == species
        return (vectors @ self.subclass_offsets[mask].T + self.subclass_bias[mask]).argmax(axis=1)

    def compute_block_scores(self, vectors: Any) -> Any:
        """Return (photos, species) logits, whose softmax sums the subclasses' probabilities."""
        scores = vectors @ self.subclass_weights.T + self.subclass_bias
        return logsumexp_subclasses(scores, self.slots) if self.slots.shape[1] > 1 else scores

    def compute_scores(self, vectors: FloatArray) -> Float32Array:
        """Apply `compute_block_scores` to any number of `vectors` in bounded memory."""
        scores = np.empty((len(vectors), len(self.slots)), np.float32)
        dtype = self.subclass_bias.dtype
        for start in range(0, len(vectors), SCORING_BLOCK_SIZE):
            block = slice(start, start + SCORING_BLOCK_SIZE)
            scores[block] = self.compute_block_scores(vectors[block].astype(dtype))
        return scores


def logsumexp_subclasses(scores: Any, slots: Any) -> Any:
    """Reduce subclass `scores` to species scores. Training calls this with torch tensors."""
    xp: Any = np if isinstance(scores, np.ndarray) else array_namespace(scores)
    columns = xp.where(slots >= 0, slots, 0).T.flatten()
    gathered = xp.take(scores, columns, axis=1)  # the gradient of `take` is deterministic
    padded = xp.where(slots.T >= 0, gathered.reshape(-1, *slots.T.shape), -xp.inf)
    maxima = xp.max(padded, axis=1)
    return maxima + xp.log(xp.sum(xp.exp(padded - maxima[:, None, :]), axis=1))


def build_subclass_slots(subclass_species: IndexArray) -> IndexArray:
    """Return a row of subclass indices for each species, padded with -1. The input is sorted."""
    counts = np.bincount(subclass_species)
    starts, columns = counts.cumsum() - counts, np.arange(counts.max())
    return np.where(columns < counts[:, None], starts[:, None] + columns, -1)
