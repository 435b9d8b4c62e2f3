"""Exemplars: the training photos that a model stores, to compare with new photos and to display."""

from collections.abc import Container, Sized
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from tepal.datasets.labels import group_by_label
from tepal.datasets.records import NO_FILE
from tepal.heads.base import Head
from tepal.images.decoding import stack_hashes
from tepal.utils.arrays import BoolArray, Float32Array, FloatArray, IndexArray
from tepal.utils.quantization import quantize_rows

if TYPE_CHECKING:
    from tepal.features.training_set import TrainingSet

MAX_EXEMPLARS = 10_000
MIN_EXEMPLARS_PER_SPECIES = 5


@dataclass(frozen=True)
class ExemplarIndex:
    """The exemplars, sorted by species. Every species has at least one.

    A signature is a photo's embedding, reduced in dimension if it is very wide.
    """

    quantized_signatures: NDArray[np.int8]  # (exemplars, width), in units of `scales`
    scales: Float32Array
    species: IndexArray
    subclasses: IndexArray  # cluster indices, counted from 0 within the species
    hashes: NDArray[np.uint8]  # (exemplars, 16), of the files

    @classmethod
    def from_signatures(
        cls,
        signatures: FloatArray,
        species: IndexArray,
        subclasses: IndexArray,
        hashes: list[bytes],
    ) -> Self:
        quantized, scales = quantize_rows(signatures.astype(np.float32))
        return cls(quantized, scales, species, subclasses, stack_hashes(hashes))

    def get_species_slice(self, species: int) -> slice:
        return slice(*np.searchsorted(self.species, [species, species + 1]))

    def select_species(self, species: IndexArray) -> slice | BoolArray:
        """Return an index for the exemplars of `species`. For one species it avoids a copy."""
        is_single = len(species) == 1
        return self.get_species_slice(species[0]) if is_single else np.isin(self.species, species)

    def compute_similarities(
        self, signatures: FloatArray, selection: slice | BoolArray | IndexArray = slice(None)
    ) -> Float32Array:
        """Return the (signatures, exemplars) cosines with the exemplars in `selection`."""
        stored = self.quantized_signatures[selection].astype(np.float32)
        return signatures.astype(np.float32) @ stored.T * self.scales[selection]

    def get_photo_id(self, index: int) -> str:
        """Return the hexadecimal prefix of the SHA-256 of the exemplar's file."""
        return self.hashes[index].tobytes().hex()


def select_exemplars(
    training_set: "TrainingSet", head: Head, preferred_ids: Container[str], required: IndexArray
) -> tuple[ExemplarIndex, IndexArray]:
    """Return the exemplars and their indices in `training_set`, which include `required`.

    All species have the same limit, which their subclasses fill round-robin. Photos that have a
    file or are in `preferred_ids` come first.
    """
    vectors, labels, hashes = training_set.vectors, training_set.labels, training_set.file_hashes
    limit = count_exemplars_per_species(labels)
    subclasses, is_selected = np.zeros_like(labels), np.zeros(len(labels), bool)
    files = zip(training_set.paths, hashes, strict=True)
    lacks_image = [path is NO_FILE and digest.hex() not in preferred_ids for path, digest in files]
    for species, indices in enumerate(group_by_label(labels)):
        subclasses[indices] = head.find_best_subclasses(vectors[indices], species)
        rounds = np.empty(len(indices))
        for subclass_indices in group_by_label(subclasses[indices]):
            order = np.argsort([lacks_image[i] for i in indices[subclass_indices]], kind="stable")
            rounds[subclass_indices[order]] = np.arange(len(subclass_indices))
        is_selected[indices[np.argsort(rounds, kind="stable")[:limit]]] = True
    is_selected[required] = True
    indices = np.flatnonzero(is_selected)
    exemplars = ExemplarIndex.from_signatures(
        vectors[indices], labels[indices], subclasses[indices], [hashes[i] for i in indices]
    )
    return exemplars, indices


def count_exemplars_per_species(labels: IndexArray) -> int:
    """Return the highest limit for each species that keeps the total within `MAX_EXEMPLARS`."""
    counts, limit = np.bincount(labels), MIN_EXEMPLARS_PER_SPECIES
    while limit < counts.max() and np.minimum(counts, limit + 1).sum() <= MAX_EXEMPLARS:
        limit += 1
    return limit


def should_cache_pictures(records: Sized) -> bool:
    """Return whether enough `records` become exemplars to make a small JPEG of each on decoding."""
    return len(records) <= 2 * MAX_EXEMPLARS
