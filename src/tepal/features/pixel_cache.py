"""Decoded training photos in memory, for training methods that read each photo several times."""

import threading
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tepal.images.decoding import decode_verified_photo


class PixelCache:
    """Keeps the first photos that fit in `max_bytes`, and decodes the others on every request.

    It is thread-safe. Epochs visit photos in random order, so eviction would not add hits.
    """

    def __init__(self, size: int, *, max_bytes: float, keep_aspect_ratio: bool = False) -> None:
        self.size, self.keep_aspect_ratio = size, keep_aspect_ratio
        self._free_bytes = max_bytes
        self._pixels: dict[bytes, NDArray[np.uint8]] = {}
        self._lock = threading.Lock()

    def get(self, path: Path, file_hash: bytes) -> NDArray[np.uint8]:
        """Return the pixels of `path`. Raise `TepalError` if its hash is no longer `file_hash`."""
        pixels = self._pixels.get(file_hash)
        if pixels is None:
            pixels = decode_verified_photo(
                path, file_hash, self.size, keep_aspect_ratio=self.keep_aspect_ratio
            )
            self.put(file_hash, pixels)
        return pixels

    def put(self, file_hash: bytes, pixels: NDArray[np.uint8]) -> None:
        """Keep `pixels` if they fit in the remaining memory."""
        with self._lock:
            if file_hash not in self._pixels and pixels.nbytes <= self._free_bytes:
                self._pixels[file_hash] = pixels
                self._free_bytes -= pixels.nbytes

    def clear(self) -> None:
        """Release the memory, and keep nothing from now on."""
        with self._lock:
            self._pixels, self._free_bytes = {}, 0
