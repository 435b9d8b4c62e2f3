"""Record what an action changed, and undo it."""

import json
from collections.abc import Iterable
from sqlite3 import Connection
from typing import Any

from tepal.surveys.records import ConflictError
from tepal.surveys.rows import assign_photos, delete_records, select_rows, write_row

type Snapshot = dict[str, Any]

_KEY_COLUMNS = {"records": "id", "answers": "record_id", "decisions": "record_id"}


def read_versions(connection: Connection, record_ids: Iterable[int]) -> dict[int, int]:
    return {row[0]: row["version"] for row in select_rows(connection, "records", "id", record_ids)}


def take_snapshot(connection: Connection, record_ids: list[int]) -> Snapshot:
    """Return the records' rows by table, with the ids of each record's photos."""
    snapshot: Snapshot = {
        table: list(map(dict, select_rows(connection, table, column, record_ids)))
        for table, column in _KEY_COLUMNS.items()
    }
    snapshot["photos"] = {record_id: [] for record_id in record_ids}
    for photo in select_rows(connection, "photos", "record_id", record_ids):
        snapshot["photos"][photo["record_id"]].append(photo["id"])
    return snapshot


def write_action(
    connection: Connection, kind: str, snapshot: Snapshot, record_ids: Iterable[int]
) -> int:
    """Store an action that turned `snapshot` into the records `record_ids`, and return its id."""
    versions = json.dumps(read_versions(connection, record_ids))
    row = {"kind": kind, "previous_rows": json.dumps(snapshot), "versions": versions}
    return write_row(connection, "actions", row)


def undo_action(connection: Connection, action_id: int) -> tuple[str, list[int], list[int]]:
    """Restore the rows from before an action. Return its kind, and the restored and removed ids.

    The restored records get their earlier versions, so that the action before can be undone next.
    """
    if not (actions := select_rows(connection, "actions", "id", [action_id])):
        raise ConflictError("That change has been undone, or its photos were surveyed again.")
    [action] = actions
    versions = {int(key): version for key, version in json.loads(action["versions"]).items()}
    if read_versions(connection, versions) != versions:
        raise ConflictError("That change cannot be undone, because its record has changed since.")
    snapshot = json.loads(action["previous_rows"])
    delete_records(connection, versions)
    for table in _KEY_COLUMNS:
        for row in snapshot[table]:
            write_row(connection, table, row)
    for record_id, photo_ids in snapshot["photos"].items():
        assign_photos(connection, int(record_id), photo_ids)
    connection.execute("DELETE FROM actions WHERE id = ?", [action_id])
    restored_ids = list(map(int, snapshot["photos"]))
    return action["kind"], restored_ids, sorted(versions.keys() - restored_ids)


def clear_history(connection: Connection) -> None:
    """Forget every action. Once a run has changed a record, its snapshots are out of date."""
    connection.execute("DELETE FROM actions")
