"""Hashes that let a model recognise its training data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tepal.datasets.observation_hashes import OBSERVATION_HASH_BYTES, rename_hashed_species
from tepal.images.decoding import stack_hashes
from tepal.images.perceptual import PERCEPTUAL_HASH_BYTES
from tepal.utils.stored_files import Tensors

HASH_SIZES = {
    "image_hashes": 16,
    "perceptual_hashes": PERCEPTUAL_HASH_BYTES,
    "observation_hashes": OBSERVATION_HASH_BYTES,
}


@dataclass(frozen=True, eq=False)
class Provenance:
    """Each array has one hash in a row, and is empty if those hashes are unknown."""

    file_hashes: frozenset[bytes]  # of the whole file
    image_data_hashes: NDArray[np.uint8]  # of the file without its metadata
    perceptual_hashes: NDArray[np.uint8]
    observation_hashes: NDArray[np.uint8]  # of the name that a source gives one plant's photos
    observation_species: NDArray[np.int32]  # the label of each of those; empty before format 7
    observation_salt: bytes

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> Self:
        """Read the entries that `to_tensors` wrote to the head's file."""
        return cls(
            file_hashes=to_hash_set(tensors["photo_hashes"]),
            image_data_hashes=tensors["image_hashes"],
            perceptual_hashes=tensors["perceptual_hashes"],
            observation_hashes=tensors["observation_hashes"],
            observation_species=tensors["observation_species"],
            observation_salt=tensors["observation_salt"].tobytes(),
        )

    def to_tensors(self) -> Tensors:
        return {
            "photo_hashes": stack_hashes(sorted(self.file_hashes)),
            "image_hashes": self.image_data_hashes,
            "perceptual_hashes": self.perceptual_hashes,
            "observation_hashes": self.observation_hashes,
            "observation_species": self.observation_species,
            "observation_salt": np.frombuffer(self.observation_salt, np.uint8),
        }

    def rename_species(self, old_names: Sequence[str], new_names: Sequence[str]) -> Self:
        """Return a copy whose observation hashes are those of the species `new_names`."""
        hashes = self.observation_hashes.copy()
        for index, label in enumerate(self.observation_species.tolist()):
            if old_names[label] != new_names[label]:
                names = old_names[label], new_names[label]
                hashes[index] = list(rename_hashed_species(hashes[index].tobytes(), *names))
        return replace(self, observation_hashes=hashes)

    def drop_observation_hashes(self) -> Self:
        return replace(
            self,
            observation_hashes=self.observation_hashes[:0],
            observation_species=self.observation_species[:0],
            observation_salt=b"",
        )


def to_hash_set(hashes: NDArray[np.uint8]) -> frozenset[bytes]:
    """Return the rows of `hashes` as a set."""
    return frozenset(row.tobytes() for row in hashes)
