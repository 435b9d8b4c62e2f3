"""Read a survey's records, photos and model."""

import json
import os
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from pathlib import Path
from sqlite3 import Row
from typing import Any, Self

from tepal.surveys.database import Database
from tepal.surveys.records import (
    STATES,
    ModelAnswer,
    Record,
    RecordCandidate,
    RecordFilter,
    RecordOrder,
    RecordSummary,
    Species,
    State,
    SurveyPhoto,
    Taxon,
    create_datetime,
)
from tepal.surveys.rows import IN_LIST, select_rows
from tepal.utils.errors import TepalError

_TABLES = (
    "records r JOIN answers a ON a.record_id = r.id LEFT JOIN decisions d ON d.record_id = r.id"
)
_STATE = "coalesce(d.state, 'unreviewed')"
_NAME = "coalesce(d.name, a.name)"
_DAY = "coalesce(date(CAST(r.local_time AS INTEGER), 'unixepoch'), 'none')"
_ORDERS = {
    "certainty": "CASE a.rank WHEN 'unknown' THEN 0 WHEN 'family' THEN 1 WHEN 'genus' THEN 2 "
    "ELSE 3 END, a.confidence, r.id",
    "time": "r.local_time NULLS LAST, r.id",
}
_RECORD_COLUMNS = f"""
    r.*, {_STATE} AS state, coalesce(d.note, '') AS note, d.decided_at, a.*,
    iif(d.name IS NULL, NULL, json_array(d.name, d.rank, d.genus, d.family, d.common_name))
        AS confirmed_taxon,
    (SELECT version FROM models WHERE id = a.model_id) AS model_version,
    (SELECT json_group_array(id) FROM
        (SELECT id FROM photos WHERE record_id = r.id ORDER BY local_time, id)) AS photo_ids
"""
ALL_RECORDS = RecordFilter()


class SurveyReader:
    """The queries of a `Survey`. Each one sees the changes of every other process."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.database = Database(self.path)

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def get_uuid(self) -> str:
        return self._query("SELECT uuid FROM survey")[0][0]

    def get_revision(self) -> str:
        """Return a value that changes whenever a record is added, changed, restored or removed."""
        query = "SELECT last_version, (SELECT count(*) || '-' || total(version) FROM records)"
        return "-".join(map(str, self._query(f"{query} FROM survey")[0]))

    def get_model_path(self) -> Path | None:
        """Return where the model was at the latest run. It may have been moved since."""
        rows = self._query("SELECT path FROM models JOIN survey ON id = model_id")
        return Path(os.fsdecode(rows[0][0])) if rows and rows[0][0] else None

    def get_answer_options(self) -> tuple[float | None, list[str] | None]:
        """Return the latest run's `precision` and the species that its checklist allowed."""
        rows = self._query(
            "SELECT precision, allowed_species FROM models JOIN survey ON id = model_id"
        )
        precision, allowed_json = rows[0] if rows else (None, None)
        return precision, allowed_json and json.loads(allowed_json)

    def list_species(self) -> list[Species]:
        """Return the species of the latest run's model, without reading the model."""
        return self._read_species("id = model_id")

    def list_other_species(self) -> list[Species]:
        """Return the species of the survey's other models, whose names records may still have."""
        return self._read_species("id IS NOT model_id")

    def list_records(
        self,
        where: RecordFilter = ALL_RECORDS,
        *,
        order: RecordOrder = "time",
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Record]:
        """Return the records that match `where`. The order "certainty" has the least certain first.

        That is unknown, then families, genera and species, each by ascending confidence.
        """
        with self.database.begin():
            summaries = self.list_summaries(where, order=order)[offset:][:limit]
            return self.get_records(summary.id for summary in summaries)

    def list_summaries(
        self, where: RecordFilter = ALL_RECORDS, *, order: RecordOrder = "time"
    ) -> list[RecordSummary]:
        """Return a summary of each record of `list_records`, which is much faster."""
        condition, parameters = _build_condition(where)
        rows = self._query(
            f"SELECT r.id, r.version, {_STATE}, {_NAME}, a.confidence, r.latitude, r.longitude, "
            "coalesce(d.rank, a.rank), r.local_time "
            f"FROM {_TABLES} WHERE {condition} ORDER BY {_ORDERS[order]}",
            *parameters,
        )
        return list(map(RecordSummary._make, rows))

    def get_records(self, record_ids: Iterable[int]) -> list[Record]:
        """Return the records in the order of `record_ids`, without those that do not exist."""
        record_ids = list(record_ids)
        query = f"SELECT {_RECORD_COLUMNS} FROM {_TABLES} WHERE r.id {IN_LIST}"
        rows = {row["id"]: row for row in self._query(query, json.dumps(record_ids))}
        return [_parse_record(rows[record_id]) for record_id in record_ids if record_id in rows]

    def get_record(self, record_id: int) -> Record | None:
        return next(iter(self.get_records([record_id])), None)

    def get_photos(self, photo_ids: Iterable[int]) -> list[SurveyPhoto]:
        """Return the photos in the order of `photo_ids`, without those that do not exist."""
        photo_ids = list(photo_ids)
        with self.database.begin() as connection:
            rows = {row["id"]: row for row in select_rows(connection, "photos", "id", photo_ids)}
        return [
            _parse_photo(rows[photo_id], self.database)
            for photo_id in photo_ids
            if photo_id in rows
        ]

    def get_photo_name(self, photo: SurveyPhoto) -> str:
        """Return the file name of `photo`. For a notebook's photo, it is the name on the phone."""
        return self.get_photo_names([photo])[photo.id]

    def get_photo_names(self, photos: Sequence[SurveyPhoto]) -> dict[int, str]:
        """Return the `get_photo_name` of each of `photos` by id, with a single query."""
        names = {photo.id: photo.path.name for photo in photos}
        directory = self.database.photo_directory
        if ids := {
            photo.image_hash: photo.id for photo in photos if photo.path.parent == directory
        }:
            rows = self._query(
                "SELECT hash.value, json_extract(item.value, '$.name') "
                "FROM plants, json_each(image_hashes) hash, json_each(entry, '$.photos') item "
                "WHERE instr(image_hashes, ?) AND hash.key = json_extract(item.value, '$.id')",
                min(ids) if len(ids) == 1 else "",  # avoids parsing the JSON of other plants
            )
            names |= {ids[key]: name for key, name in reversed(rows) if name and key in ids}
        return names

    def get_photo(self, photo_id: int) -> SurveyPhoto | None:
        return next(iter(self.get_photos([photo_id])), None)

    def count_by_state(self, where: RecordFilter = ALL_RECORDS) -> dict[State, int]:
        return dict.fromkeys(STATES, 0) | self._count_records(_STATE, where)

    def count_by_name(self, where: RecordFilter = ALL_RECORDS) -> dict[str, int]:
        """Return the number of records for each name of `Record.taxon`, in alphabetical order."""
        return self._count_records(_NAME, where)

    def count_by_day(self, where: RecordFilter = ALL_RECORDS) -> dict[date | None, int]:
        """Return the number of records on each local date in order, and then without a date."""
        counts = self._count_records(_DAY, where).items()
        return {None if day == "none" else date.fromisoformat(day): count for day, count in counts}

    def _read_species(self, condition: str) -> list[Species]:
        rows = self._query(f"SELECT DISTINCT species FROM models JOIN survey ON {condition}")
        entries = (entry for row in rows for entry in json.loads(row[0]))
        species = (Species._make([*names, tuple(synonyms)]) for *names, synonyms in entries)
        return list(dict.fromkeys(species))

    def _count_records(self, expression: str, where: RecordFilter) -> dict[Any, int]:
        condition, parameters = _build_condition(where)
        query = f"SELECT {expression}, count(*) FROM {_TABLES} WHERE {condition} GROUP BY 1"
        return {row[0]: row[1] for row in self._query(f"{query} ORDER BY 1", *parameters)}

    def _query(self, query: str, *parameters: object) -> list[Row]:
        with self.database.begin() as connection:
            return connection.execute(query, parameters).fetchall()


def _build_condition(where: RecordFilter) -> tuple[str, list[object]]:
    if where.state not in (None, *STATES):
        raise TepalError(f"state must be one of {', '.join(STATES)}, not {where.state!r}.")
    comparisons = {
        f"{_NAME} = ?": where.name,
        f"{_STATE} = ?": where.state,
        f"{_DAY} = ?": where.day and str(where.day),
        "a.confidence >= ?": where.min_confidence,
    }
    active_comparisons = {text: value for text, value in comparisons.items() if value is not None}
    return " AND ".join(active_comparisons) or "TRUE", list(active_comparisons.values())


def _parse_record(row: Row) -> Record:
    answer = ModelAnswer(
        Taxon._make(row[field] for field in Taxon._fields),
        row["confidence"],
        tuple(map(RecordCandidate._make, json.loads(row["candidates"]))),
        row["unknown_reason"],
        row["model_version"] or "",
    )
    return Record(
        id=row["id"],
        version=row["version"],
        uuid=row["uuid"],
        state=row["state"],
        confirmed_taxon=row["confirmed_taxon"] and Taxon._make(json.loads(row["confirmed_taxon"])),
        note=row["note"],
        decided_at=row["decided_at"] and datetime.fromtimestamp(row["decided_at"], UTC),
        answer=answer,
        time=create_datetime(row["local_time"], row["utc_offset"]),
        coordinates=None if row["latitude"] is None else (row["latitude"], row["longitude"]),
        uncertainty=row["uncertainty"],
        photo_ids=tuple(json.loads(row["photo_ids"])),
    )


def _parse_photo(row: Row, database: Database) -> SurveyPhoto:
    return SurveyPhoto(
        id=row["id"],
        record_id=row["record_id"],
        path=database.decode_path(row["path"]),
        image_hash=row["image_hash"].hex(),
        time=create_datetime(row["local_time"], row["utc_offset"]),
        coordinates=None if row["latitude"] is None else (row["latitude"], row["longitude"]),
        accuracy=row["accuracy"],
        camera=row["camera"],
    )
