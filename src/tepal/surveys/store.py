"""A survey, and the decisions that a person makes about its records."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from sqlite3 import Connection
from typing import TYPE_CHECKING

from tepal.surveys import history, rows
from tepal.surveys.reader import SurveyReader
from tepal.surveys.records import (
    MAX_NOTE_LENGTH,
    UNKNOWN_TAXON,
    Change,
    ConflictError,
    ModelAnswer,
    Rank,
    Record,
    State,
    Taxon,
)
from tepal.surveys.taxa import TaxonResolver
from tepal.utils.errors import TepalError

if TYPE_CHECKING:
    from tepal.surveys.identifier import RecordIdentifier


class Survey(SurveyReader):
    """A survey's directory, from `tepal.survey` or `tepal.open_survey`. Threads may share one.

    Each change is on the disk when its method returns. It takes the `version` of each record as
    the caller read it, and raises `ConflictError` without writing if the record has another.
    """

    _identifier_cache: "tuple[object, RecordIdentifier] | None" = None

    def confirm(
        self, record_id: int, version: int, name: str | None = None, rank: Rank | None = None
    ) -> Change:
        """Confirm a record as its current taxon, or correct it to `name`.

        `name` is a scientific name, or a common name or synonym of one of the model's species. The
        model may lack it. `rank` is inferred from it by default.
        """
        taxon = None if name is None else self.resolve_taxon(name, rank)
        return self._decide("confirm", {record_id: version}, "confirmed", taxon)

    def confirm_all(self, versions: Mapping[int, int]) -> Change:
        """Confirm each record of `versions` (id: version) as its current taxon, in one action."""
        return self._decide("confirm", versions, "confirmed")

    def reject(self, record_id: int, version: int) -> Change:
        """Exclude a record from exports and from `add`."""
        return self._decide("reject", {record_id: version}, "rejected")

    def reset(self, record_id: int, version: int) -> Change:
        """Make a record unreviewed again. Its note is kept."""
        return self._decide("reset", {record_id: version}, "unreviewed")

    def annotate(self, record_id: int, version: int, note: str) -> Change:
        """Replace a record's note."""
        if len(note) > MAX_NOTE_LENGTH:
            raise TepalError(f"A note can have {MAX_NOTE_LENGTH:,} characters, not {len(note):,}.")
        note = note.encode(errors="replace").decode().strip()  # replaces lone surrogates

        def update(connection: Connection, records: list[Record]) -> list[int]:
            rows.write_decision(connection, replace(records[0], note=note))
            return [record_id]

        return self._apply("annotate", {record_id: version}, update)

    def split(self, record_id: int, version: int, photo_ids: Iterable[int]) -> Change:
        """Move `photo_ids` to a new, unreviewed record, which is last in the result's `records`.

        The original keeps its decision. The model identifies both again.
        """
        moved_ids, identifier = set(photo_ids), self.load_identifier()

        def update(connection: Connection, records: list[Record]) -> list[int]:
            if not moved_ids or not moved_ids < set(records[0].photo_ids):
                raise TepalError(f"Choose some of the photos of record {record_id}, but not all.")
            new_id = rows.create_record(connection, "person")
            rows.assign_photos(connection, new_id, list(moved_ids))
            for part_id in (record_id, new_id):
                _finish_regrouping(connection, part_id, identifier, records[0].answer)
            return [record_id, new_id]

        return self._apply("split", {record_id: version}, update)

    def merge(self, versions: Mapping[int, int]) -> Change:
        """Merge the records of `versions` (id: version), and identify the result again.

        It has the id and decision of the first decided record, or else the first's id, and every
        note. Records with different decisions are refused.
        """
        from tepal.calibration.fusion import MAX_OBSERVATION_PHOTOS

        if len(versions) < 2:
            raise TepalError("Choose at least two records to merge.")
        identifier = self.load_identifier()

        def update(connection: Connection, records: list[Record]) -> list[int]:
            decided_records = [record for record in records if record.state != "unreviewed"]
            outcomes = {
                item.taxon.name if item.confirmed_taxon else "rejected" for item in decided_records
            }
            if len(outcomes) > 1:
                raise TepalError(
                    f"These records have different decisions: {', '.join(sorted(outcomes))}. "
                    "Correct one of them first."
                )
            photo_ids = [photo_id for record in records for photo_id in record.photo_ids]
            if len(photo_ids) > MAX_OBSERVATION_PHOTOS:
                raise TepalError(f"A record can have {MAX_OBSERVATION_PHOTOS:,} photos.")
            target = (decided_records or records)[0]
            note = "\n".join(dict.fromkeys(record.note for record in records if record.note))
            rows.assign_photos(connection, target.id, photo_ids)
            rows.delete_records(connection, versions.keys() - {target.id})
            rows.write_decision(connection, replace(target, note=note))
            _finish_regrouping(connection, target.id, identifier, target.answer)
            return [target.id]

        return self._apply("merge", versions, update)

    def undo(self, action_id: int | None = None) -> Change:
        """Undo the action `action_id`, by default the latest, unless its records have changed."""
        with self.database.begin(write=True) as connection:
            if (action_id := action_id or self.get_last_action_id()) is None:
                raise TepalError("There is nothing to undo.")
            kind, restored_ids, removed_ids = history.undo_action(connection, action_id)
            records = tuple(self.get_records(restored_ids))
        return Change(action_id, kind, records, tuple(removed_ids))

    def get_last_action_id(self) -> int | None:
        return self._query("SELECT max(id) FROM actions")[0][0]

    def resolve_taxon(self, name: str, rank: Rank | None = None) -> Taxon:
        """Return the taxon that `confirm` would store for `name` and `rank`."""
        return TaxonResolver(self.list_species()).resolve_name(name, rank)

    def _decide(
        self, kind: str, versions: Mapping[int, int], state: State, taxon: Taxon | None = None
    ) -> Change:
        decided_at = None if state == "unreviewed" else datetime.now(UTC)

        def update(connection: Connection, records: list[Record]) -> list[int]:
            for record in records:
                confirmed_taxon = (taxon or record.taxon) if state == "confirmed" else None
                if confirmed_taxon == UNKNOWN_TAXON:
                    raise TepalError(f"Record {record.id} has no taxon to confirm. Give its name.")
                updated_record = replace(
                    record, state=state, confirmed_taxon=confirmed_taxon, decided_at=decided_at
                )
                rows.write_decision(connection, updated_record)
            return list(versions)

        return self._apply(kind, versions, update)

    def _apply(
        self,
        kind: str,
        versions: Mapping[int, int],
        update: Callable[[Connection, list[Record]], Sequence[int]],
    ) -> Change:
        """Check `versions`, and call `update`, which returns the ids of the resulting records."""
        if not versions:
            raise TepalError(f"Choose at least one record to {kind}.")
        with self.database.begin(write=True) as connection:
            records = self.get_records(versions)
            current_versions = {record.id: record.version for record in records}
            for record_id, version in versions.items():
                if current_versions.get(record_id) != version:
                    raise ConflictError(f"Record {record_id} has changed since it was read.")
            snapshot = history.take_snapshot(connection, list(versions))
            record_ids = update(connection, records)
            for record_id in record_ids:
                rows.increment_version(connection, record_id)
            action_id = history.write_action(connection, kind, snapshot, record_ids)
            records = self.get_records(record_ids)
        return Change(action_id, kind, tuple(records), tuple(sorted(versions.keys() - record_ids)))

    def load_identifier(self) -> "RecordIdentifier | None":
        """Return the model that is now at the stored path, or None if there is none."""
        from tepal.model.directory import read_revision
        from tepal.model.serialization import read_model
        from tepal.surveys.identifier import RecordIdentifier

        if (path := self.get_model_path()) is None:
            return None
        precision, allowed = self.get_answer_options()
        key = (path, read_revision(path), precision, allowed)
        if not self._identifier_cache or self._identifier_cache[0] != key:
            try:
                parts = read_model(path)
            except TepalError:
                return None
            [version] = parts.revisions.values()
            self._identifier_cache = key, RecordIdentifier(parts, path, version, precision, allowed)
        return self._identifier_cache[1]


def open_survey(path: str | os.PathLike[str]) -> Survey:
    """Return the survey in the directory `path`, which `tepal.survey` wrote."""
    return Survey(path)


def _finish_regrouping(
    connection: Connection,
    record_id: int,
    identifier: "RecordIdentifier | None",
    previous_answer: ModelAnswer,
) -> None:
    """Update a record whose photos a person chose. Without its model, the answer is pending."""
    connection.execute("UPDATE records SET grouping = 'person' WHERE id = ?", [record_id])
    rows.update_time_and_position(connection, record_id)
    if identifier and (predictions := identifier.read_predictions(connection, record_id)):
        answer = identifier.compute_answer(predictions)
        rows.write_answer(connection, record_id, answer, identifier.register_model(connection))
    else:
        answer = ModelAnswer(UNKNOWN_TAXON, None, previous_answer.candidates, "pending")
        rows.write_answer(connection, record_id, answer, None)
