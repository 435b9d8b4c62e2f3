"""A disk cache of embeddings and pictures (small JPEGs), keyed by encoder and photo file hash.

Each entry is a small file with a checksum. Processes can share the cache without locks, on a
network drive too, and a partially written entry counts as a miss.
"""

import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tepal.images.duplicates import THUMBNAIL_BYTES
from tepal.utils.cache import get_cache_directory
from tepal.utils.errors import summarize_error
from tepal.utils.logging import logger

PICTURE_SUFFIX = ".picture"


class EmbeddingCache:
    def __init__(self, encoder_key: str) -> None:
        self.directory = get_cache_directory() / "embeddings" / encoder_key
        self._is_writable, self._is_private = True, False

    def get(self, file_hash: bytes) -> tuple[NDArray[np.float16], bytes] | None:
        """Return a photo's vector and thumbnail (raw pixels, to find duplicates), or None."""
        content = self._read_entry(file_hash, "")
        if len(content) <= THUMBNAIL_BYTES:
            return None
        return np.frombuffer(content[THUMBNAIL_BYTES:], "<f2"), content[:THUMBNAIL_BYTES]

    def put(self, file_hash: bytes, vector: NDArray[np.float16], thumbnail: bytes) -> None:
        self._write_entry(file_hash, "", thumbnail + vector.astype("<f2").tobytes())

    def get_picture(self, file_hash: bytes) -> bytes:
        return self._read_entry(file_hash, PICTURE_SUFFIX)

    def put_picture(self, file_hash: bytes, picture: bytes) -> None:
        self._write_entry(file_hash, PICTURE_SUFFIX, picture)

    def _read_entry(self, file_hash: bytes, suffix: str) -> bytes:
        try:
            entry = self._get_entry_path(file_hash, suffix).read_bytes()
        except OSError:
            return b""
        return entry[4:] if entry[:4] == _compute_checksum(entry[4:]) else b""

    def _write_entry(self, file_hash: bytes, suffix: str, content: bytes) -> None:
        if not self._is_writable:
            return
        path = self._get_entry_path(file_hash, suffix)
        try:
            self._create_private_directory()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_compute_checksum(content) + content)
        except OSError as error:
            self._is_writable = False
            logger.warning(
                "Not caching in %s: %s. Set TEPAL_CACHE.", self.directory, summarize_error(error)
            )

    def _create_private_directory(self) -> None:
        """Create the directory with mode 700, because other users must not see the pictures."""
        if not self._is_private:
            self.directory.mkdir(0o700, parents=True, exist_ok=True)
            with suppress(OSError):  # another user's directory, or a drive without modes
                self.directory.chmod(0o700)
            self._is_private = True

    def _get_entry_path(self, file_hash: bytes, suffix: str) -> Path:
        name = file_hash.hex()
        return self.directory / f"{name[:2]}/{name[2:]}{suffix}"


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4, "little")
