"""Group a survey's new photos into records, and identify the records that need it."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import batched
from sqlite3 import Connection, Row

import numpy as np

from tepal.calibration.fusion import MAX_OBSERVATION_PHOTOS
from tepal.surveys import rows
from tepal.surveys.appearance import SimilarityScale
from tepal.surveys.database import Database
from tepal.surveys.grouping import group_photos
from tepal.surveys.history import clear_history
from tepal.surveys.identifier import RecordIdentifier

SESSION_GAP_SECONDS = 6 * 3600  # a longer pause of all cameras ends a session
BATCH_SIZE = 200  # records in a transaction, so that a review never waits long


class RecordUpdater:
    def __init__(self, database: Database, identifier: RecordIdentifier) -> None:
        self._database, self._identifier = database, identifier
        self.new_photo_count = self.new_record_count = 0
        self.identified_count = self.changed_count = self.outdated_count = 0
        with database.begin(write=True) as connection:
            self._model_id = identifier.register_model(connection)
            connection.execute("UPDATE survey SET model_id = ?", [self._model_id])

    @cached_property
    def _scale(self) -> SimilarityScale:
        return SimilarityScale.from_exemplars(self._identifier.parts.calibration.exemplars)

    def group_new_photos(self) -> None:
        """Put each photo without a record into a new one, or into one that nobody has reviewed.

        Existing records are never split or merged.
        """
        with self._database.begin() as connection:
            photos = connection.execute(
                "SELECT photos.* FROM photos JOIN vectors ON photo_id = id WHERE encoder = ? "
                "AND (record_id IS NULL OR local_time IS NOT NULL) "
                "ORDER BY local_time NULLS LAST, path",
                [self._identifier.encoder_key],
            ).fetchall()
        for session in _split_sessions(photos):
            if any(photo["record_id"] is None for photo in session):
                for groups in batched(self._group_session(session), BATCH_SIZE):
                    with self._database.begin(write=True) as connection:
                        for photo_ids in groups:
                            self._store_group(connection, photo_ids)

    def identify_outdated_records(self) -> None:
        """Identify the records whose answer is pending, or from another model or other options."""
        with self._database.begin() as connection:
            query = "SELECT record_id FROM answers WHERE model_id IS NOT ?"
            record_ids = [row[0] for row in connection.execute(query, [self._model_id])]
        for batch in batched(record_ids, BATCH_SIZE):
            with self._database.begin(write=True) as connection:
                for previous in rows.select_rows(connection, "answers", "record_id", batch):
                    if (name := self.identify_record(connection, previous["record_id"])) is None:
                        self.outdated_count += 1
                        continue
                    clear_history(connection)
                    self.identified_count += 1
                    self.changed_count += name != previous["name"]

    def _group_session(self, photos: Sequence[Row]) -> list[list[int]]:
        """Return the photo ids of each observation, in order of time."""
        photo_ids = [photo["id"] for photo in photos]
        with self._database.begin() as connection:
            vector_rows = rows.select_rows(connection, "vectors", "photo_id", photo_ids)
        contents = {row["photo_id"]: row["vector"] for row in vector_rows}
        vectors = np.array([np.frombuffer(contents[photo_id], "<f2") for photo_id in photo_ids])
        metadata = list(map(rows.parse_metadata, photos))
        coordinates = [photo.coordinates for photo in metadata]
        predictions = self._identifier.predict_photos(vectors, coordinates)
        lineages = list(map(self._identifier.compute_lineage, predictions))
        groups = sorted(group_photos(metadata, predictions, lineages, self._scale))
        return [[photo_ids[index] for index in group] for group in groups]

    def _store_group(self, connection: Connection, photo_ids: list[int]) -> None:
        photos = rows.select_rows(connection, "photos", "id", photo_ids)
        if not (new_ids := [photo["id"] for photo in photos if photo["record_id"] is None]):
            return
        counts = Counter(photo["record_id"] for photo in photos)
        extensible_records = connection.execute(
            f"SELECT id FROM records r WHERE id {rows.IN_LIST} AND grouping = 'inferred' "
            "AND NOT EXISTS (SELECT 1 FROM decisions WHERE record_id = r.id) "
            "AND (SELECT count(*) FROM photos WHERE record_id = r.id) <= ?",
            [json.dumps(list(counts)), MAX_OBSERVATION_PHOTOS - len(new_ids)],
        ).fetchall()
        if extensible_records:
            record_id = max((row[0] for row in extensible_records), key=counts.__getitem__)
            clear_history(connection)
        else:
            record_id = rows.create_record(connection, "inferred")
            self.new_record_count += 1
        self.new_photo_count += len(new_ids)
        rows.assign_photos(connection, record_id, new_ids)
        rows.update_time_and_position(connection, record_id)
        self.identify_record(connection, record_id)

    def identify_record(self, connection: Connection, record_id: int) -> str | None:
        """Store a new answer and return its name, or return None if no photo has a vector."""
        if not (predictions := self._identifier.read_predictions(connection, record_id)):
            return None
        answer = self._identifier.compute_answer(predictions)
        rows.write_answer(connection, record_id, answer, self._model_id)
        rows.increment_version(connection, record_id)
        return answer.taxon.name


def _split_sessions(photos: Sequence[Row]) -> Iterator[list[Row]]:
    """Yield runs of `photos`, which are sorted by time. Those without a time are the last run."""
    session: list[Row] = []
    for photo in photos:
        previous_time, time = session[-1]["local_time"] if session else None, photo["local_time"]
        if previous_time is not None and (
            time is None or time - previous_time > SESSION_GAP_SECONDS
        ):
            yield session
            session = []
        session.append(photo)
    yield session
