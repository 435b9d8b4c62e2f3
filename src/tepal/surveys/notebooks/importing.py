"""Store notebooks' plants as records. Only what differs from the last import is applied."""

import json
from collections.abc import Sequence
from dataclasses import replace
from sqlite3 import Connection, Row

import msgspec

from tepal.images.exif import CaptureMetadata
from tepal.surveys import rows
from tepal.surveys.history import clear_history
from tepal.surveys.notebooks.extraction import ExtractedPlant, StoredPlant
from tepal.surveys.notebooks.metadata import combine_metadata
from tepal.surveys.notebooks.schema import Plant
from tepal.surveys.reader import SurveyReader
from tepal.surveys.records import Record
from tepal.surveys.taxa import TaxonResolver
from tepal.surveys.updating import RecordUpdater
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_count, format_list

_METADATA_COLUMNS = (
    "local_time", "utc_offset", "is_offset_assumed", "latitude", "longitude", "accuracy",
)  # fmt: skip


class PlantImporter:
    """Imports plants whose photos have been scanned, in the transaction of `connection`."""

    def __init__(
        self, survey: SurveyReader, connection: Connection, updater: RecordUpdater
    ) -> None:
        self._survey, self._connection, self._updater = survey, connection, updater
        self._resolver = TaxonResolver(survey.list_species())
        self._removed_ids: set[int] = set()  # of photos that the app has removed from their plant
        self._changed_ids: set[int] = set()  # of records
        self._created_ids: set[int] = set()

    def import_plants(self, plants: Sequence[ExtractedPlant]) -> int:
        """Create or update the record of each plant. Return the number of updated records."""
        changed_plants = []
        for item in plants:
            photos = self._select_photos({key: path.stem for key, path in item.paths.items()})
            hashes = {key: photo["image_hash"].hex() for key, photo in photos.items()}
            if (previous := item.previous) is not None:
                if (previous.plant, previous.image_hashes) == (item.plant, hashes):
                    continue
                self._collect_removed_photos(item.plant, previous, photos)
            changed_plants.append((item, photos, hashes))
        imported = [
            (item, hashes, record_id)
            for item, photos, hashes in changed_plants
            if (record_id := self._assign_photos(item, [photo["id"] for photo in photos.values()]))
        ]
        self._release_removed_photos()
        self._refresh_records()
        for item, hashes, record_id in imported:
            if record := self._survey.get_record(record_id):
                self._store_plant(item, hashes, record)
        self._warn_about_positions([(item.plant, record_id) for item, _, record_id in imported])
        if self._changed_ids:
            clear_history(self._connection)
        return len(self._survey.get_records(self._changed_ids - self._created_ids))

    def _select_photos(self, image_hashes: dict[str, str]) -> dict[str, Row]:
        """Return the row of each of `image_hashes` that the survey has, under the same key."""
        query = "SELECT * FROM photos WHERE image_hash = ?"
        return {
            key: photo
            for key, image_hash in image_hashes.items()
            for photo in self._connection.execute(query, [bytes.fromhex(image_hash)])
        }

    def _collect_removed_photos(
        self, plant: Plant, previous: StoredPlant, photos: dict[str, Row]
    ) -> None:
        """Add to `_removed_ids`, unless the review has decided or regrouped the plant's record."""
        query = (
            "SELECT 1 FROM records LEFT JOIN decisions ON record_id = id "
            "WHERE id = ? AND grouping = 'given' AND (decided_at IS NULL OR decided_at = ?)"
        )
        if not self._connection.execute(
            query, [previous.record_id, previous.decided_at]
        ).fetchone():
            return
        listed_keys = {photo.id for photo in plant.photos}
        self._removed_ids |= {
            photo["id"]
            for key, photo in self._select_photos(previous.image_hashes).items()
            if key not in listed_keys and photo["record_id"] == previous.record_id
        } - {photo["id"] for photo in photos.values()}

    def _assign_photos(self, item: ExtractedPlant, photo_ids: list[int]) -> int | None:
        """Return the id of the plant's record, which gains those of `photo_ids` that may move."""
        connection, plant = self._connection, item.plant
        photos = rows.select_rows(connection, "photos", "id", photo_ids)
        if not photos:
            logger.warning("Skipped %s: it has no readable photo.", _format_plant(plant))
            return None
        movable_photos = [photo for photo in photos if self._is_movable(photo)]
        record_id = self._find_record(item.previous)
        if record_id is None and movable_photos:
            self._created_ids.add(record_id := rows.create_record(connection, "given"))
            self._updater.new_record_count += 1
        record_id = record_id or photos[0]["record_id"]
        for photo in movable_photos:
            self._changed_ids.update(filter(None, [record_id, photo["record_id"]]))
            self._updater.new_photo_count += photo["record_id"] is None
            self._removed_ids.discard(photo["id"])
        rows.assign_photos(connection, record_id, [photo["id"] for photo in movable_photos])
        known_hashes = item.previous.image_hashes.values() if item.previous else ()
        if other_ids := {
            photo["record_id"]
            for photo in photos
            if photo not in movable_photos and photo["image_hash"].hex() not in known_hashes
        }:
            template = "A photo of %s is already in record %s, and stays there."
            logger.warning(template, _format_plant(plant), format_list(sorted(other_ids)))
        self._update_metadata(plant, photo_ids)
        return record_id

    def _is_movable(self, photo: Row) -> bool:
        """Return whether no person has put `photo` in its record, or edited that record."""
        if photo["record_id"] is None or photo["id"] in self._removed_ids:
            return True
        query = (
            "SELECT 1 FROM records LEFT JOIN decisions ON record_id = id "
            "WHERE id = ? AND grouping = 'inferred' AND state IS NULL"
        )
        return bool(self._connection.execute(query, [photo["record_id"]]).fetchone())

    def _find_record(self, previous: StoredPlant | None) -> int | None:
        """Return the id of the record of the last import, or of the one it was merged into."""
        if previous is None:
            return None
        if rows.select_rows(self._connection, "records", "id", [previous.record_id]):
            return previous.record_id
        photos = self._select_photos(previous.image_hashes).values()
        return next(filter(None, (photo["record_id"] for photo in photos)), None)

    def _update_metadata(self, plant: Plant, photo_ids: list[int]) -> None:
        photos = rows.select_rows(self._connection, "photos", "id", photo_ids)
        exif_rows = [
            dict(photo) | json.loads(photo["exif_values"] or "{}")
            | {"metadata_source": "exif", "exif_values": None}
            for photo in photos
        ]  # fmt: skip
        exif_metadata = [
            rows.parse_metadata(row | {"utc_offset": None} if row["is_offset_assumed"] else row)
            for row in exif_rows
        ]
        combined_metadata = combine_metadata(plant, exif_metadata)
        for photo, row, exif, metadata in zip(
            photos, exif_rows, exif_metadata, combined_metadata, strict=True
        ):
            if metadata != exif:
                row |= _create_given_columns(row, metadata)
            if row != dict(photo):
                rows.write_row(self._connection, "photos", row)
                self._changed_ids.add(photo["record_id"])

    def _release_removed_photos(self) -> None:
        """Leave the removed photos without a record, to be grouped like ordinary ones."""
        for photo in rows.select_rows(self._connection, "photos", "id", self._removed_ids):
            if (
                len(rows.select_rows(self._connection, "photos", "record_id", [photo["record_id"]]))
                > 1
            ):
                query = "UPDATE photos SET record_id = NULL WHERE id = ?"
                self._connection.execute(query, [photo["id"]])
                self._changed_ids.add(photo["record_id"])
                self._updater.new_photo_count -= 1  # grouping counts it again

    def _refresh_records(self) -> None:
        """Identify the changed records again, and delete those that have lost all their photos."""
        for record_id in sorted(self._changed_ids):
            if rows.select_rows(self._connection, "photos", "record_id", [record_id]):
                rows.update_time_and_position(self._connection, record_id)
                rows.increment_version(self._connection, record_id)
                self._updater.identify_record(self._connection, record_id)
            else:
                rows.delete_records(self._connection, [record_id])

    def _store_plant(self, item: ExtractedPlant, hashes: dict[str, str], record: Record) -> None:
        """Apply the changes to the plant's note and correction, and store its entry."""
        plant, previous = item.plant, item.previous
        old_note = previous.plant.note if previous else ""
        old_correction = previous.plant.correction if previous else None
        decided_at = previous.decided_at if previous else None
        updated_record = replace(record, note=_merge_notes(record.note, old_note, plant.note))
        was_deferred = previous and previous.plant.has_unchecked_photos and not record.decided_at
        if plant.correction != old_correction or was_deferred or _is_disputed(plant, record):
            corrected_record = self._apply_correction(updated_record, plant)
            if record.decided_at is None or record.decided_at.timestamp() == decided_at:
                updated_record, decided_at = corrected_record, plant.modified.timestamp()
            elif plant.correction and corrected_record.confirmed_taxon != record.confirmed_taxon:
                template = "Record %d keeps its decision, although the notebook names it %r."
                logger.warning(template, record.id, plant.correction)
        if updated_record != record:
            rows.write_decision(self._connection, updated_record)
            rows.increment_version(self._connection, record.id)
            self._changed_ids.add(record.id)
        row = {
            "uuid": plant.id,
            "record_id": record.id,
            "entry": msgspec.json.encode(plant).decode(),
            "image_hashes": json.dumps(hashes),
            "decided_at": decided_at,
        }
        rows.write_row(self._connection, "plants", row)

    def _apply_correction(self, record: Record, plant: Plant) -> Record:
        """Return `record` as confirmed, or with a disputed or invalid correction in its note."""
        record = replace(record, state="unreviewed", confirmed_taxon=None, decided_at=None)
        if not plant.correction:
            return record
        try:
            if _is_disputed(plant, record):
                raise TepalError("A photo that was added after the name shows another plant.")
            taxon = self._resolver.resolve_name(plant.correction)
        except TepalError as error:
            logger.warning("Cannot confirm record %d as the notebook does. %s", record.id, error)
            line = f"Name in the notebook: {plant.correction}"
            return replace(record, note=_merge_notes(record.note, "", line))
        return replace(record, state="confirmed", confirmed_taxon=taxon, decided_at=plant.modified)

    def _warn_about_positions(self, plants: list[tuple[Plant, int]]) -> None:
        record_ids = (record_id for plant, record_id in plants if plant.latitude is not None)
        records = self._survey.get_records(record_ids)
        if unlocated_ids := [record.id for record in records if record.coordinates is None]:
            logger.warning(
                "The phone's position is not used for %s with photos from another time: %s.",
                format_count(len(unlocated_ids), "record"),
                format_list(unlocated_ids),
            )


def _is_disputed(plant: Plant, record: Record) -> bool:
    """Return whether the photos disagree, and the person named only some of them."""
    return plant.has_unchecked_photos and record.answer.unknown_reason == "disagreement"


def _create_given_columns(row: dict[str, object], metadata: CaptureMetadata) -> dict[str, object]:
    """Return the columns that give the photo `row` the values of `metadata`."""
    position = metadata.coordinates or (None, None)
    values = metadata.time, metadata.utc_offset, False, *position, metadata.accuracy
    return {
        "metadata_source": "given",
        "exif_values": json.dumps({column: row[column] for column in _METADATA_COLUMNS}),
        **dict(zip(_METADATA_COLUMNS, values, strict=True)),
    }


def _merge_notes(record_note: str, old_note: str, new_note: str) -> str:
    """Replace the lines `old_note` in `record_note` with `new_note`, or else append `new_note`."""
    text = f"\n{record_note}\n"
    if old_note and f"\n{old_note}\n" in text:
        return text.replace(f"\n{old_note}\n", f"\n{new_note}\n" if new_note else "\n", 1).strip()
    is_new = new_note != old_note and f"\n{new_note}\n" not in text
    return f"{record_note}\n{new_note}".strip() if is_new else record_note


def _format_plant(plant: Plant) -> str:
    return f"the notebook's plant of {plant.time:%Y-%m-%d %H:%M}"
