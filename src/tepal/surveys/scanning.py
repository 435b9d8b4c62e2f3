"""Bring a survey's photo rows up to date with the files: add new ones, and follow moved ones."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import batched
from pathlib import Path
from sqlite3 import Connection, Row

import numpy as np
from numpy.typing import NDArray

from tepal.features.encoder import EncodedPhoto, Encoder
from tepal.images.exif import CaptureMetadata
from tepal.surveys import rows
from tepal.surveys.database import Database
from tepal.surveys.history import clear_history
from tepal.surveys.time_zones import compute_utc_offset
from tepal.utils.logging import logger, track_progress

BATCH_SIZE = 128  # photos in a transaction
VECTOR_TOLERANCE = 0.01  # relative; above the rounding error of float16
_FILE_COLUMNS = "path", "file_size", "modified_ns", "image_hash"

type FileState = tuple[bytes, int, int]  # the path, the size and the modification time


@dataclass
class PhotoScanner:
    """Scans files once. A photo is identified by its image data, whatever its path or metadata."""

    database: Database
    encoder: Encoder
    encoder_key: str
    time_zone: tzinfo | None
    progress: bool
    scanned_ids: set[int] = field(default_factory=set)  # the photos that have been seen in a file
    moved_count: int = 0
    copy_count: int = 0
    skipped_count: int = 0
    replaced_paths: list[Path] = field(default_factory=list)  # they have another image now
    _decoded_paths: set[bytes] = field(default_factory=set)

    def scan_files(self, paths: Iterable[Path]) -> None:
        """Read those of `paths` that are new or changed, or have another encoder's vector."""
        with self.database.begin() as connection:
            photos = connection.execute(
                "SELECT photos.*, encoder IS ? AS is_encoded "
                "FROM photos LEFT JOIN vectors ON photo_id = id",
                [self.encoder_key],
            ).fetchall()
        photo_by_state = {
            (row["path"], row["file_size"], row["modified_ns"]): row for row in photos
        }
        unread_states = []
        for state in map(self._read_file_state, paths):
            if (photo := photo_by_state.get(state)) and photo["is_encoded"]:
                self.scanned_ids.add(photo["id"])
            else:
                unread_states.append(state)
        if self.time_zone:
            with self.database.begin(write=True) as connection:
                for photo in rows.select_rows(connection, "photos", "id", self.scanned_ids):
                    self._update_metadata(connection, photo, CaptureMetadata(), self.time_zone)
        self._read_files(unread_states, self.time_zone)
        self.replaced_paths = [
            self.database.decode_path(photo["path"])
            for photo in photos
            if photo["path"] in self._decoded_paths and photo["id"] not in self.scanned_ids
        ]
        # A model with another encoder also needs the photos of earlier runs.
        stale_states = []
        for state, photo in photo_by_state.items():
            if not photo["is_encoded"] and photo["id"] not in self.scanned_ids:
                current_state = self._read_file_state(self.database.decode_path(state[0]))
                if current_state == state or self._has_internal_file(photo):
                    stale_states.append(current_state)
        self._read_files(stale_states, None)

    def _read_file_state(self, path: Path) -> FileState:
        with suppress(OSError):  # reading the file reports the error
            status = path.stat()
            return self.database.encode_path(path), status.st_size, status.st_mtime_ns
        return self.database.encode_path(path), -1, -1

    def _has_internal_file(self, photo: Row) -> bool:
        path = self.database.decode_path(photo["path"])
        return path.parent == self.database.photo_directory and path.is_file()

    def _read_files(self, states: list[FileState], zone: tzinfo | None) -> None:
        paths = (self.database.decode_path(path) for path, _, _ in states)
        results = self.encoder.encode(paths, read_metadata=True)
        tracked_results = track_progress(
            results, total=len(states), enabled=self.progress and bool(states)
        )
        for batch in batched(zip(states, tracked_results, strict=True), BATCH_SIZE):
            with self.database.begin(write=True) as connection:
                for state, result in batch:
                    self._store_photo(connection, state, result, zone)

    def _store_photo(
        self, connection: Connection, state: FileState, result: EncodedPhoto, zone: tzinfo | None
    ) -> None:
        if result.vector is None:
            logger.warning("Skipped %s: %s.", result.name, result.error)
            self.skipped_count += 1
            return
        self._decoded_paths.add(state[0])
        query = "SELECT * FROM photos WHERE image_hash = ?"
        photo = connection.execute(query, [result.image_data_hash]).fetchone()
        metadata = result.capture_metadata
        if photo and (
            photo["id"] in self.scanned_ids
            or (photo["path"] != state[0] and self._has_internal_file(photo))
        ):  # a copy, which only adds what the first lacks
            self.copy_count += 1
            if photo["local_time"] is not None:
                metadata = metadata._replace(time=None)
            if photo["latitude"] is not None:
                metadata = metadata._replace(coordinates=None)
        else:
            self.moved_count += bool(photo and photo["path"] != state[0])
            row = dict(zip(_FILE_COLUMNS, (*state, result.image_data_hash), strict=True))
            photo_id = rows.write_row(connection, "photos", row)
            vector = result.vector.astype("<f2").tobytes()
            if photo and _has_other_vector(connection, photo_id, self.encoder_key, result.vector):
                _invalidate_answer(connection, photo["record_id"])
            row = {"photo_id": photo_id, "encoder": self.encoder_key, "vector": vector}
            rows.write_row(connection, "vectors", row)
            self.scanned_ids.add(photo_id)
            [photo] = rows.select_rows(connection, "photos", "id", [photo_id])
        self._update_metadata(connection, photo, metadata, zone)

    def _update_metadata(
        self, connection: Connection, photo: Row, metadata: CaptureMetadata, zone: tzinfo | None
    ) -> None:
        """Store the values that `metadata` has. A file that lost its metadata erases nothing."""
        if photo["metadata_source"] != "exif":
            return
        row = dict(photo)
        if metadata.time is not None:
            row |= {"local_time": metadata.time, "camera": metadata.camera}
            if metadata.utc_offset is not None:
                row |= {"utc_offset": metadata.utc_offset, "is_offset_assumed": False}
        elif not row["camera"]:
            row["camera"] = metadata.camera
        if metadata.coordinates:
            row["latitude"], row["longitude"] = metadata.coordinates
            row["accuracy"] = metadata.accuracy
        needs_offset = row["utc_offset"] is None or row["is_offset_assumed"]
        if zone and needs_offset and row["local_time"] is not None:
            offset = compute_utc_offset(zone, row["local_time"])
            row |= {"utc_offset": offset, "is_offset_assumed": True}
        if row == dict(photo):
            return
        rows.write_row(connection, "photos", row)
        if (record_id := photo["record_id"]) is not None:
            rows.update_time_and_position(connection, record_id)
            rows.increment_version(connection, record_id)
            clear_history(connection)
            if any(row[column] != photo[column] for column in ("latitude", "longitude")):
                _invalidate_answer(connection, record_id)  # a geographic prior may change it


def _has_other_vector(
    connection: Connection, photo_id: int, encoder_key: str, vector: NDArray[np.floating]
) -> bool:
    """Return whether the stored vector differs from `vector`, as after a rotation by EXIF."""
    query = "SELECT vector FROM vectors WHERE photo_id = ? AND encoder = ?"
    if not (row := connection.execute(query, [photo_id, encoder_key]).fetchone()):
        return False
    stored = np.frombuffer(row[0], "<f2").astype(np.float32)
    return bool(np.linalg.norm(stored - vector) > VECTOR_TOLERANCE * np.linalg.norm(stored))


def _invalidate_answer(connection: Connection, record_id: int | None) -> None:
    connection.execute("UPDATE answers SET model_id = NULL WHERE record_id = ?", [record_id])
