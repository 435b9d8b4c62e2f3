"""Fingerprints: the hashes by which a model recognises a photo after its file has changed."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tepal.images.decoding import stack_hashes
from tepal.images.perceptual import PERCEPTUAL_HASH_BYTES, PerceptualHashes, hash_thumbnails

# For each field of `Fingerprints` in order, its stored name and its bytes per photo.
_TENSOR_SIZES = {
    "image_hashes": 16,
    "perceptual_hashes": PERCEPTUAL_HASH_BYTES,
    "coarse_hashes": PERCEPTUAL_HASH_BYTES,
}


class Fingerprints(NamedTuple):
    """Hash matrices with a row for each photo, zero if unknown."""

    image_data_hashes: NDArray[np.uint8]  # exact, of the file without its metadata
    perceptual_hashes: PerceptualHashes  # of 16 × 16 thumbnails; similar for a resized copy
    coarse_hashes: PerceptualHashes  # of 8 × 8 thumbnails, all that model formats 3 and 4 stored

    @classmethod
    def from_photos(cls, image_data_hashes: Sequence[bytes], thumbnails: Sequence[bytes]) -> Self:
        coarse_hashes = hash_thumbnails(thumbnails, coarse=True)
        return cls(stack_hashes(image_data_hashes), hash_thumbnails(thumbnails), coarse_hashes)

    @classmethod
    def from_tensors(cls, tensors: dict[str, NDArray[Any]], photo_count: int) -> Self:
        sizes = _TENSOR_SIZES.items()
        return cls(
            *(tensors.get(name, np.zeros((photo_count, size), np.uint8)) for name, size in sizes)
        )

    def to_tensors(self) -> dict[str, NDArray[Any]]:
        """Return the arrays to store. A photo keeps its coarse hash only if it has no other."""
        needs_coarse_hash = ~self.image_data_hashes.any(axis=1, keepdims=True)
        stored = self._replace(coarse_hashes=self.coarse_hashes * needs_coarse_hash)
        pairs = zip(_TENSOR_SIZES, stored, strict=True)
        return {name: hashes for name, hashes in pairs if hashes.any()}
