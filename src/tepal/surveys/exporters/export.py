"""Select a survey's records, and write them in one of the formats."""

import os
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import get_args

from tepal.surveys.exporters import tables
from tepal.surveys.exporters.darwin_core import LICENCES, DatasetMetadata, encode_archive
from tepal.surveys.exporters.entries import Entry, create_entry, obscure_entries
from tepal.surveys.exporters.formats import Licence, RecordFormat
from tepal.surveys.exporters.photo_paths import find_replaced_photos, read_file_states
from tepal.surveys.exporters.sensitive_taxa import SensitiveTaxa, TaxonList
from tepal.surveys.reader import SurveyReader
from tepal.surveys.records import Record
from tepal.utils.directories import write_files
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.outputs import check_output_path
from tepal.utils.text import encode_csv, format_alternatives, format_count, format_list

PUBLISHING_FORMATS = ("dwca", "inaturalist")
_FORMATS_WITH_PATHS = ("csv", "xlsx", "geojson")
_FORMAT_BY_SUFFIX: dict[str, RecordFormat] = {
    ".csv": "csv",
    ".xlsx": "xlsx",
    ".geojson": "geojson",
    ".json": "geojson",
    ".zip": "dwca",
}


@dataclass(frozen=True)
class ExportedRecords:
    """What `tepal.records` wrote."""

    path: Path
    format: RecordFormat
    record_count: int
    confirmed_count: int  # a person identified these, and the model the others
    obscured_count: int


def records(
    survey: SurveyReader | str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    format: RecordFormat | None = None,
    confirmed: bool | None = None,
    obscure: TaxonList | None = None,
    observer: str = "",
    title: str = "",
    licence: Licence | None = None,
    progress: bool = False,
) -> ExportedRecords:
    """Write a survey's records. Rejected ones are never written.

    Args:
        survey: A `Survey`, or its directory.
        output: The file to write or, for "inaturalist", a new directory.
        format: "csv", "xlsx", "geojson", "dwca", "inaturalist" or "species". By default, the
            suffix of `output` decides.
        confirmed: Whether to write only confirmed records. By default, only "dwca" and
            "inaturalist" do.
        obscure: Taxa whose positions and dates are coarsened, as a file or a list of names.
        observer: The person who made and confirmed the records, for "dwca".
        title: The title of the data set, for "dwca".
        licence: "cc0", "cc-by" or "cc-by-nc", for "dwca".
        progress: Whether to show a progress bar on standard error while copying photos.
    """
    path = Path(output)
    format = _select_format(path, format)
    if format != "dwca" and (observer or title or licence):
        raise TepalError("The observer, title and licence are only for the format dwca.")
    if licence is not None and licence not in LICENCES:
        raise TepalError(f"licence must be {format_alternatives(LICENCES)}, not {licence!r}.")
    if format == "inaturalist":  # an earlier upload may hold copies that are now to be obscured
        check_output_path(path, kind="upload", is_directory=True, is_replaceable=_refuse_directory)
    else:
        check_output_path(path, kind="export", is_directory=False, is_replaceable=_is_export)
    is_confirmed_only = format in PUBLISHING_FORMATS if confirmed is None else confirmed
    survey_path = survey.path if isinstance(survey, SurveyReader) else survey
    with SurveyReader(survey_path) as reader, reader.database.begin():
        taxa = None
        if obscure is not None:
            taxa = SensitiveTaxa(obscure, reader.list_species(), reader.list_other_species())
        selected_records = _select_records(reader, format, is_confirmed_only)
        photo_lists = [reader.get_photos(record.photo_ids) for record in selected_records]
        photos = list(chain.from_iterable(photo_lists))
        names = reader.get_photo_names(photos)
        has_paths = format in _FORMATS_WITH_PATHS and not taxa
        file_states = read_file_states(reader) if has_paths else None
        title = title or "Plant records from field photos"
        metadata = DatasetMetadata(reader.get_uuid(), title, observer, licence)
    replaced_ids = find_replaced_photos(photos, file_states) if file_states else set()
    entries = [
        create_entry(record, record_photos, names, replaced_ids)
        for record, record_photos in zip(selected_records, photo_lists, strict=True)
    ]
    if taxa:
        entries = obscure_entries(entries, selected_records, taxa)
        _log_obscured(entries, taxa)
    if format == "inaturalist":
        from tepal.surveys.exporters.inaturalist import write_upload

        write_upload(entries, path, progress=progress)
    else:
        write_files(path.parent, {path.name: _encode_entries(entries, format, path, metadata)})
    confirmed_count = sum(entry.identified_by == "person" for entry in entries)
    obscured_count = sum(entry.is_obscured for entry in entries)
    return ExportedRecords(path, format, len(entries), confirmed_count, obscured_count)


def _select_format(path: Path, format: RecordFormat | None) -> RecordFormat:
    names, suffix_format = get_args(RecordFormat), _FORMAT_BY_SUFFIX.get(path.suffix.lower())
    if (format := format or suffix_format) is None or format not in names:
        raise TepalError(f"Choose a format for {path}: {format_alternatives(names)}.")
    is_species_table = format == "species" and suffix_format in ("csv", "xlsx")
    if suffix_format not in (None, format) and not is_species_table:
        raise TepalError(f"{path} has the suffix of {suffix_format}, not of {format}. Rename it.")
    return format


def _select_records(
    reader: SurveyReader, format: RecordFormat, is_confirmed_only: bool
) -> list[Record]:
    selected_records = [record for record in reader.list_records() if record.state != "rejected"]
    if is_confirmed_only:
        unreviewed_count = sum(record.state == "unreviewed" for record in selected_records)
        if not (
            selected_records := [
                record for record in selected_records if record.state == "confirmed"
            ]
        ):
            raise TepalError(
                f"{reader.path} has no confirmed records. Confirm some with tepal review, or "
                "give --unconfirmed."
            )
        if unreviewed_count:
            count = format_count(unreviewed_count, "unreviewed record")
            logger.info("Left out %s. --unconfirmed includes them.", count)
    if format == "dwca":
        if unknown_count := sum(record.taxon.rank == "unknown" for record in selected_records):
            logger.info("Left out %s without a name.", format_count(unknown_count, "record"))
        selected_records = [record for record in selected_records if record.taxon.rank != "unknown"]
        if undated_count := sum(record.time is None for record in selected_records):
            count = format_count(undated_count, "record")
            logger.warning("GBIF requires a date, which is missing in %s.", count)
    if not selected_records:
        raise TepalError(f"{reader.path} has no records to write.")
    return selected_records


def _encode_entries(
    entries: list[Entry], format: RecordFormat, path: Path, metadata: DatasetMetadata
) -> bytes:
    if format == "dwca":
        if not (metadata.observer and metadata.licence):
            logger.warning("To publish on GBIF, also give --observer and --licence.")
        return encode_archive(entries, metadata)
    if format == "geojson":
        return tables.encode_geojson(entries)
    sheets = {} if format == "species" else {"Records": tables.build_record_table(entries)}
    sheets["Species"] = tables.build_species_table(entries)
    if format == "xlsx" or path.suffix.lower() == ".xlsx":
        return tables.encode_xlsx(sheets)
    return encode_csv(next(iter(sheets.values())))


def _log_obscured(entries: list[Entry], taxa: SensitiveTaxa) -> None:
    if taxa.names_family and any(not entry.taxon.family for entry in entries if entry.is_obscured):
        logger.warning("The list names a family, so every taxon without a known one is obscured.")
    if names := sorted({entry.taxon.name for entry in entries if entry.is_obscured}):
        logger.info("Obscured records of %s.", format_list(names, 30))
    else:
        logger.warning("No record matches the list to obscure. Check its names.")


def _refuse_directory(path: Path) -> bool:
    raise TepalError(f"{path} is not empty. Give a new directory for the upload.")


def _is_export(path: Path) -> bool:
    """Return whether `records` wrote the file. A spreadsheet that was saved since is the user's."""
    marker = tables.GENERATOR.encode()
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(path) as archive:
        if archive.comment == marker:
            return True
        with archive.open("docProps/core.xml") as properties:
            return b"lastModifiedBy>" + marker in properties.read(10_000)
    with path.open("rb") as file:
        start = file.read(1000)
    earlier_columns = [name for name in tables.RECORD_COLUMNS if name != "photo_names"]
    column_lists = tables.RECORD_COLUMNS, earlier_columns, tables.SPECIES_COLUMNS
    headers = tuple(encode_csv([columns]) for columns in column_lists)
    return start.startswith(headers) or b'"generator": "' + marker in start
