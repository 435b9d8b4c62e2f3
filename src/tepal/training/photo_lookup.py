"""Find the stored photos that a file, a directory or a photo id denotes."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from tepal.features.training_set import TrainingSet
from tepal.images.decoding import hash_content, read_photo
from tepal.images.duplicates import create_thumbnail
from tepal.images.files import find_photos
from tepal.images.identity import hash_image_data
from tepal.images.perceptual import NO_MATCH, hash_thumbnails, match_perceptual_hashes
from tepal.model.model import Model
from tepal.utils.errors import PhotoError, TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_count, format_list

# A prefix of the file's SHA-256, of which a model stores 32 digits. The report appends an ellipsis.
_PHOTO_ID = re.compile(r"([0-9a-f]{8,32})(?:[0-9a-f]{32})?…?")


class PhotoLookup:
    """Maps a reference to file hashes among `training_set` and `background_hashes`."""

    def __init__(
        self, model: Model, training_set: TrainingSet, background_hashes: Iterable[bytes]
    ) -> None:
        self.model, self.training_set = model, training_set
        self.file_hashes = {*training_set.file_hashes, *background_hashes}

    def find_hashes(self, reference: str | os.PathLike[str]) -> set[bytes]:
        """Return the file hashes that `reference` denotes, or raise `TepalError` if it has none."""
        path = Path(reference)
        if os.fspath(reference) and os.path.isdir(path):
            return self._match_directory(path)
        if os.path.isfile(path):
            try:
                content = read_photo(path)
            except PhotoError as error:
                raise TepalError(f"Cannot read {path}: {error}. Give the photo's id.") from error
            if hashes := self._match_content(content):
                return hashes
            raise TepalError(f"The model was not trained on {path}.{self._suggest_copy(content)}")
        if match := _PHOTO_ID.fullmatch(os.fspath(reference).lower()):
            return self._match_id(match[1])
        private_photos = (
            self.model.parts.private_photos.items()
        )  # it has the paths of deleted files
        absolute_path = os.path.abspath(path)
        if photo_ids := [key for key, photo in private_photos if photo.path == absolute_path]:
            return set(map(bytes.fromhex, photo_ids))
        raise TepalError(
            f"{os.fspath(reference)!r} is neither a file nor a photo id. "
            "tepal identify --why shows ids."
        )

    def warn_about_copies(self, removed_hashes: set[bytes]) -> None:
        """Log the remaining training photos that are resized or edited copies of removed ones."""
        hashes = self.training_set.file_hashes
        is_removed = np.array([file_hash in removed_hashes for file_hash in hashes])
        perceptual_hashes = self.training_set.fingerprints.perceptual_hashes
        matches = match_perceptual_hashes(perceptual_hashes, perceptual_hashes[is_removed])
        if ids := [hashes[i].hex() for i in np.flatnonzero((matches != NO_MATCH) & ~is_removed)]:
            logger.warning(
                "The model still has %s nearly identical to a removed one: %s. "
                "--remove-photo takes these ids.",
                format_count(len(ids), "photo"),
                format_list(ids, 10),
            )

    @cached_property
    def _hashes_by_image(self) -> dict[bytes, set[bytes]]:
        hashes_by_image: dict[bytes, set[bytes]] = {}
        image_hashes = self.training_set.fingerprints.image_data_hashes
        for image_hash, file_hash in zip(image_hashes, self.training_set.file_hashes, strict=True):
            hashes_by_image.setdefault(image_hash.tobytes(), set()).add(file_hash)
        return hashes_by_image

    def expand_to_same_image(self, hashes: set[bytes]) -> set[bytes]:
        """Return `hashes` and those of the training files that differ only in their metadata."""
        groups = (group for key, group in self._hashes_by_image.items() if any(key))
        return hashes.union(*(group for group in groups if not group.isdisjoint(hashes)))

    def _match_content(self, content: bytes) -> set[bytes]:
        same_image = self._hashes_by_image.get(hash_image_data(content), set())
        return same_image | ({hash_content(content)} & self.file_hashes)

    def _match_directory(self, directory: Path) -> set[bytes]:
        hashes, unmatched_paths = set[bytes](), []
        for path in find_photos(directory):
            matches = set()
            with suppress(PhotoError):
                matches = self._match_content(read_photo(path))
            hashes |= matches
            if not matches:
                unmatched_paths.append(path)
        if not hashes:
            raise TepalError(f"The model was not trained on any photo in {directory}.")
        if unmatched_paths:
            logger.warning("The model was not trained on %s.", format_list(unmatched_paths))
        return hashes

    def _match_id(self, prefix: str) -> set[bytes]:
        if len(prefix) == 32:
            hashes = {bytes.fromhex(prefix)} & self.file_hashes
        else:
            hashes = {digest for digest in self.file_hashes if digest.hex().startswith(prefix)}
        if len(hashes) != 1:
            count = format_count(len(hashes), "photo")
            raise TepalError(
                f"The model has {count} whose id starts with {prefix}. "
                "Give the file, or the id that tepal identify --why shows."
            )
        return hashes

    def _suggest_copy(self, content: bytes) -> str:
        with suppress(PhotoError):
            thumbnail = create_thumbnail(self.model.encoder.decode_photo(content))
            stored_hashes = self.training_set.fingerprints.perceptual_hashes
            [index] = match_perceptual_hashes(hash_thumbnails([thumbnail]), stored_hashes)
            if index != NO_MATCH:
                photo_id = self.training_set.file_hashes[index].hex()
                return f" It has a nearly identical photo: give its id, {photo_id}."
        return " Give the file that training read, or its id."
