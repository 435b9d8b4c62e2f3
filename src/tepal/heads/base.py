"""The interface of a classification head. A subclass is a cluster of one species' photos."""

from typing import Protocol, Self

from tepal.utils.arrays import Float32Array, FloatArray, IndexArray
from tepal.utils.stored_files import Tensors


class Head(Protocol):
    """Maps feature vectors to one score for each species."""

    @property
    def width(self) -> int:
        """The length of an input vector."""

    @property
    def subclass_species(self) -> IndexArray:
        """The species index of each subclass, ascending. Every species has at least one."""

    def compute_scores(self, vectors: FloatArray) -> Float32Array:
        """Return uncalibrated logits (photos, species) for `vectors` (photos, width)."""

    def find_best_subclasses(self, vectors: FloatArray, species: int) -> IndexArray:
        """Return each vector's highest-scoring subclass of `species`, counted from 0."""

    def to_batch_invariant(self) -> Self:
        """Return an equivalent head whose float32 scores do not depend on the batch size."""

    def to_tensors(self) -> Tensors:
        """Return the arrays from which the method's `load_head` restores this head."""
