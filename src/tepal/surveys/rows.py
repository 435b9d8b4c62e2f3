"""Write the rows of records, inside a transaction that the caller has begun."""

import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from sqlite3 import Connection, Row
from typing import Any

from tepal.images.exif import CaptureMetadata
from tepal.surveys.positions import combine_positions
from tepal.surveys.records import ModelAnswer, Record, Taxon

# A condition on a JSON list parameter, which has no limit on its length, unlike `IN (?, ?, ...)`.
IN_LIST = "IN (SELECT value FROM json_each(?))"


def select_rows(connection: Connection, table: str, column: str, ids: Iterable[int]) -> list[Row]:
    query = f"SELECT * FROM {table} WHERE {column} {IN_LIST}"
    return connection.execute(query, [json.dumps(list(ids))]).fetchall()


def write_row(connection: Connection, table: str, row: Mapping[str, Any]) -> int:
    """Insert `row`, or update the one with its key, and return the row id."""
    columns = ", ".join(row)
    placeholders = ", ".join(f":{column}" for column in row)
    query = (
        f"INSERT INTO {table} ({columns}) VALUES ({placeholders}) "
        f"ON CONFLICT DO UPDATE SET ({columns}) = ({placeholders}) RETURNING rowid"
    )
    return connection.execute(query, dict(row)).fetchall()[0][0]


def create_record(connection: Connection, grouping: str) -> int:
    """Insert a record without photos or an answer, and return its id."""
    row = {"uuid": str(uuid.uuid4()), "version": 0, "grouping": grouping}
    return write_row(connection, "records", row)


def delete_records(connection: Connection, record_ids: Iterable[int]) -> None:
    connection.execute(f"DELETE FROM records WHERE id {IN_LIST}", [json.dumps(list(record_ids))])


def assign_photos(connection: Connection, record_id: int, photo_ids: Sequence[int]) -> None:
    query = f"UPDATE photos SET record_id = ? WHERE id {IN_LIST}"
    connection.execute(query, [record_id, json.dumps(photo_ids)])


def increment_version(connection: Connection, record_id: int) -> None:
    """Give the record a version that no record has had."""
    connection.execute("UPDATE survey SET last_version = last_version + 1")
    query = "UPDATE records SET version = (SELECT last_version FROM survey) WHERE id = ?"
    connection.execute(query, [record_id])


def update_time_and_position(connection: Connection, record_id: int) -> None:
    """Compute the record's time, coordinates and uncertainty from its photos."""
    query = "SELECT * FROM photos WHERE record_id = ? ORDER BY local_time NULLS LAST, id"
    photos = connection.execute(query, [record_id]).fetchall()
    fixes = [
        (photo["latitude"], photo["longitude"], photo["accuracy"])
        for photo in photos
        if photo["latitude"] is not None
    ]
    # Of several cameras, one that knows its time zone or position has the more reliable clock.
    timed_photos = [photo for photo in photos if photo["local_time"] is not None] or photos
    camera = max(timed_photos, key=_has_reliable_clock)["camera"]
    camera_photos = [photo for photo in timed_photos if photo["camera"] == camera]
    # An offset from the GPS clock is missing in the photos from before the first fix.
    utc_offset = max(camera_photos, key=_rank_utc_offset)["utc_offset"]
    position = combine_positions(fixes) if fixes else (None, None, None)
    connection.execute(
        "UPDATE records SET (local_time, utc_offset, latitude, longitude, uncertainty) "
        "= (?, ?, ?, ?, ?) WHERE id = ?",
        [camera_photos[0]["local_time"], utc_offset, *position, record_id],
    )


def _has_reliable_clock(photo: Row) -> tuple[bool, bool]:
    return photo["latitude"] is not None, _has_recorded_offset(photo)


def _rank_utc_offset(photo: Row) -> tuple[bool, bool]:
    return _has_recorded_offset(photo), photo["utc_offset"] is not None


def _has_recorded_offset(photo: Row) -> bool:
    return photo["utc_offset"] is not None and not photo["is_offset_assumed"]


def write_answer(
    connection: Connection, record_id: int, answer: ModelAnswer, model_id: int | None
) -> None:
    row = {
        "record_id": record_id,
        "model_id": model_id,
        **answer.taxon._asdict(),
        "confidence": answer.confidence,
        "unknown_reason": answer.unknown_reason,
        "candidates": json.dumps(answer.candidates),
    }
    write_row(connection, "answers", row)


def write_decision(connection: Connection, record: Record) -> None:
    if record.state == "unreviewed" and not record.note:
        connection.execute("DELETE FROM decisions WHERE record_id = ?", [record.id])
        return
    taxon = record.confirmed_taxon
    row = {
        "record_id": record.id,
        "state": record.state,
        **(taxon._asdict() if taxon else dict.fromkeys(Taxon._fields)),
        "note": record.note,
        "decided_at": record.decided_at and record.decided_at.timestamp(),
    }
    write_row(connection, "decisions", row)


def parse_metadata(photo: Row | Mapping[str, Any]) -> CaptureMetadata:
    coordinates = None if photo["latitude"] is None else (photo["latitude"], photo["longitude"])
    return CaptureMetadata(
        photo["local_time"], coordinates, photo["camera"], photo["utc_offset"], photo["accuracy"]
    )
