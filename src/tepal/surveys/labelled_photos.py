"""The confirmed records of a survey, as labelled photos to learn from."""

from pathlib import Path
from typing import NamedTuple

from tepal.datasets.records import PhotoRecord
from tepal.surveys.photo_files import MISSING_PHOTO_HINT, read_survey_photo
from tepal.surveys.reader import SurveyReader
from tepal.surveys.records import Record, SurveyPhoto
from tepal.surveys.taxa import is_uncertain_name
from tepal.utils.errors import PhotoError, TepalError
from tepal.utils.logging import logger
from tepal.utils.parallel import map_parallel
from tepal.utils.text import format_count


class PhotoLabel(NamedTuple):
    """The state of one photo's record."""

    record_uuid: str
    is_decided: bool
    is_regrouped: bool  # whether a person or a notebook chose the record's photos
    photo_record: PhotoRecord | None  # None unless the record is confirmed as a species


def read_photo_labels(directory: Path) -> dict[bytes, PhotoLabel]:
    """Return the label of each photo by its image data hash, without reading the files."""
    with SurveyReader(directory) as survey, survey.database.begin() as connection:
        query = "SELECT id FROM records WHERE grouping != 'inferred'"
        regrouped_ids = {row[0] for row in connection.execute(query)}
        return {
            bytes.fromhex(photo.image_hash): PhotoLabel(
                record.uuid,
                record.state != "unreviewed",
                record.id in regrouped_ids,
                _create_photo_record(photo, record) if _is_confirmed_species(record) else None,
            )
            for record in survey.list_records()
            for photo in survey.get_photos(record.photo_ids)
        }


def read_confirmed_photos(directory: Path) -> list[PhotoRecord]:
    """Return the photos of the records that a person has confirmed as a species."""
    with SurveyReader(directory) as survey, survey.database.begin():
        records = survey.list_records()
        records_by_id = {record.id: record for record in records if _is_confirmed_species(record)}
        photos = survey.get_photos(
            id_ for record in records_by_id.values() for id_ in record.photo_ids
        )
    if not records_by_id:
        return []
    if omitted_count := len(records) - len(records_by_id):
        omitted_text = format_count(omitted_count, "record")
        logger.info("Left out %s that nobody has confirmed as a species.", omitted_text)
    errors = list(map_parallel(_find_read_error, photos, progress=False))
    if messages := list(filter(None, errors)):
        message = f"Cannot read {format_count(len(messages), 'photo')}, such as {messages[0]}"
        if len(messages) == len(photos):
            raise TepalError(f"{message}. {MISSING_PHOTO_HINT}")
        logger.warning("%s. %s", message, MISSING_PHOTO_HINT)
    return [
        _create_photo_record(photo, records_by_id[photo.record_id])
        for photo, error in zip(photos, errors, strict=True)
        if not error
    ]


def _is_confirmed_species(record: Record) -> bool:
    taxon = record.confirmed_taxon
    return taxon is not None and taxon.rank == "species" and not is_uncertain_name(taxon.name)


def _find_read_error(photo: SurveyPhoto) -> str:
    try:
        read_survey_photo(photo)
    except PhotoError as error:
        return f"{photo.path}: {error}"
    return ""


def _create_photo_record(photo: SurveyPhoto, record: Record) -> PhotoRecord:
    latitude, longitude = record.coordinates or (None, None)
    return PhotoRecord(
        photo.path,
        record.taxon.name,
        observation=record.uuid,
        genus=record.taxon.genus,
        family=record.taxon.family,
        latitude=latitude,
        longitude=longitude,
        date=record.time.date().isoformat() if record.time else "",
    )
