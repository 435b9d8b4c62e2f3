"""The private index: a per-user SQLite database of training photos, outside any model.

It maps a photo id (the file's hash) to the photo's picture (a small JPEG) and path.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_data_path

from tepal.model.pictures import Picture
from tepal.utils.errors import summarize_error
from tepal.utils.logging import logger

DIRECTORY_VARIABLE = "TEPAL_PRIVATE_INDEX"
BUSY_TIMEOUT = 30  # seconds
# `metadata` is a JSON list of path, author, licence, organ and optionally the path by species.
# It is JSON because a path need not be valid UTF-8.
_SCHEMA = "CREATE TABLE IF NOT EXISTS photos (id TEXT PRIMARY KEY, metadata TEXT, jpeg BLOB)"
_INDEX_ERRORS = (OSError, sqlite3.Error, TypeError, ValueError)


class PrivatePhoto(NamedTuple):
    picture: Picture
    path: str = ""  # absolute, or empty if the picture came from a stored model
    species_paths: Mapping[str, str] = {}  # by label: copies of a file may have different labels


def get_index_path() -> Path:
    if directory := os.environ.get(DIRECTORY_VARIABLE):
        return Path(directory).expanduser().absolute() / "photos.sqlite"
    return user_data_path("tepal", False) / "private-index" / "photos.sqlite"


def read_private_photos(photo_ids: Iterable[str]) -> dict[str, PrivatePhoto]:
    """Return the index's entries for `photo_ids`. A missing or unreadable index has none."""
    index_path = get_index_path()
    try:
        if not index_path.is_file() or not index_path.stat().st_size:
            return {}
        with closing(sqlite3.connect(index_path, timeout=BUSY_TIMEOUT)) as connection:
            return _select_photos(connection, photo_ids)
    except _INDEX_ERRORS as error:
        _warn_unusable("read", index_path, error)
        return {}


def write_private_photos(photos: Mapping[str, PrivatePhoto]) -> bool:
    """Store `photos` in one transaction, and return whether that succeeded.

    An existing entry keeps its path or its credit if the new photo has none.
    """
    if not photos:
        return True
    index_path = get_index_path()
    try:
        index_path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not index_path.exists():
            index_path.touch(0o600)
        with closing(sqlite3.connect(index_path, timeout=BUSY_TIMEOUT)) as connection, connection:
            connection.execute(_SCHEMA)
            connection.execute("BEGIN IMMEDIATE")
            existing_photos = _select_photos(connection, photos)
            for photo_id, photo in photos.items():
                existing = existing_photos.get(photo_id, photo)
                picture, path, _ = _merge_entries(existing, photo)
                species_paths = {**existing.species_paths, **photo.species_paths}
                connection.execute(
                    "INSERT OR REPLACE INTO photos VALUES (?, ?, ?)",
                    (photo_id, json.dumps([path, *picture[1:], species_paths]), picture.jpeg),
                )
    except _INDEX_ERRORS as error:
        _warn_unusable("write", index_path, error)
        return False
    return True


def _merge_entries(existing: PrivatePhoto, new: PrivatePhoto) -> PrivatePhoto:
    """Prefer the entry that has a path, or `new` if both do. The other fills a missing credit."""
    preferred, other = (new, existing) if new.path else (existing, new)
    if preferred.picture.credit:
        return preferred
    picture = preferred.picture._replace(author=other.picture.author, licence=other.picture.licence)
    return preferred._replace(picture=picture)


def _select_photos(
    connection: sqlite3.Connection, photo_ids: Iterable[str]
) -> dict[str, PrivatePhoto]:
    query = "SELECT * FROM photos WHERE id IN (SELECT value FROM json_each(?))"
    photos = {}
    for photo_id, metadata, jpeg in connection.execute(query, [json.dumps(list(photo_ids))]):
        path, author, licence, organ, *optional = json.loads(metadata)
        photos[photo_id] = PrivatePhoto(Picture(jpeg, author, licence, organ), path, *optional)
    return photos


def _warn_unusable(operation: str, index_path: Path, error: Exception) -> None:
    logger.warning(
        "Cannot %s the private index %s: %s. Your own pictures and file names will not be shown. "
        "Set %s to another directory.",
        operation,
        index_path,
        summarize_error(error),
        DIRECTORY_VARIABLE,
    )
