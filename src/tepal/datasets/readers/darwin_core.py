"""Read Darwin Core archives (species occurrence tables), as GBIF and iNaturalist export them."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

from tepal.datasets.readers.limits import MAX_XML_BYTES, check_lines, check_zip_members
from tepal.datasets.readers.placeholders import is_missing_value, warn_unlabelled
from tepal.datasets.records import NO_FILE, PhotoRecord
from tepal.datasets.taxonomy import ranks
from tepal.datasets.taxonomy.names import extract_genus, has_epithet
from tepal.images.coordinates import parse_coordinates
from tepal.utils.errors import TepalError, summarize_error
from tepal.utils.logging import logger

type OpenMember = Callable[[str], IO[bytes]]
type Row = dict[str, str]  # by the short name of each term (a Darwin Core column)
type Media = dict[str, list[Row]]  # by the id of their occurrence or sampling event

META_XML = "meta.xml"
MAX_ARCHIVE_BYTES = 10**10
_MEDIA_TYPES = ("Multimedia", "Image")
_OCCURRENCE_TERMS = """id scientificName species taxonRank genus family recordedBy eventDate
decimalLatitude decimalLongitude associatedMedia organismID occurrenceStatus occurrenceID
datasetKey datasetID datasetName institutionCode collectionCode vernacularName""".split()
_MEDIA_TERMS = """coreid accessURI identifier type format creator rightsHolder license rights
Owner UsageTerms occurrenceID""".split()


def select_label(name: str, accepted_name: str, rank: str) -> str:
    """Return "" above species rank. `accepted_name` is GBIF's `species`, which is empty there."""
    if ranks.is_infraspecific_rank(rank):
        return name
    if accepted_name != name and not is_missing_value(accepted_name):
        return accepted_name
    if rank.lower() in ("species", "sp."):
        return name
    is_corrected = ranks.is_higher_rank(rank) and extract_genus(name)
    is_species = has_epithet(name) and (not rank or is_corrected)
    return name if is_species and not ranks.is_above_species(name, rank) else ""


def extract_urls(text: str) -> list[str]:
    return [url.rstrip(";,") for url in re.findall(r"https?://[^\s|]+", text)]


def read_archive(archive: Path) -> list[PhotoRecord]:
    """Return a record for each photo, and each occurrence without one, in a directory or zip."""
    from dwca.exceptions import InvalidArchive

    try:
        if archive.is_dir():
            return _read_occurrences(archive, partial(_open_file, archive))
        with zipfile.ZipFile(archive) as zip_file:
            return _read_occurrences(archive, _create_member_opener(archive, zip_file))
    except (
        InvalidArchive, zipfile.BadZipFile, zlib.error, csv.Error, OSError, EOFError, SyntaxError,
        ValueError, LookupError, AttributeError, TypeError, RuntimeError,
    ) as error:  # fmt: skip
        raise TepalError(
            f"Cannot read {archive} as a Darwin Core archive: {summarize_error(error)}. "
            "Download it again."
        ) from error


def _open_file(directory: Path, name: str) -> IO[bytes]:
    if not (directory / name).is_file():
        raise FileNotFoundError(f"it has no file {name}")
    return (directory / name).open("rb")


def _create_member_opener(archive: Path, zip_file: zipfile.ZipFile) -> OpenMember:
    """Return a function that streams a member. Only opened members count toward the size limit."""
    members = {PurePosixPath(member.filename): member for member in zip_file.infolist()}
    if not (paths := [path for path in members if path.name == META_XML]):
        raise TepalError(
            f"{archive} is not a Darwin Core archive: it has no {META_XML}. Unpack it and give "
            "the directory or table. From GBIF, only the Darwin Core Archive links to photos."
        )
    root = min(paths, key=lambda path: len(path.parts)).parent
    opened_members = set()

    def open_member(name: str) -> IO[bytes]:
        if (member := members.get(root / name)) is None:
            raise FileNotFoundError(f"it has no file {name}")
        opened_members.add(member)
        check_zip_members(archive, opened_members, MAX_ARCHIVE_BYTES)
        return zip_file.open(member)

    return open_member


def _read_occurrences(archive: Path, open_member: OpenMember) -> list[PhotoRecord]:
    from dwca.descriptors import ArchiveDescriptor

    with open_member(META_XML) as stream:
        content = stream.read(MAX_XML_BYTES + 1)
    if len(content) > MAX_XML_BYTES:
        raise ValueError(f"its {META_XML} is over {MAX_XML_BYTES // 10**6} MB")
    descriptor = ArchiveDescriptor(content.decode("utf-8-sig", errors="replace"))
    media_files = {
        file.file_location: file
        for file in descriptor.extensions
        # GBIF's verbatim/ directory repeats the media as they were published.
        if file.type.endswith(_MEDIA_TYPES) and not file.file_location.startswith("verbatim/")
    }
    extensions = (file for file in descriptor.extensions if file.type.endswith("/Occurrence"))
    occurrence_file = next(extensions, None) if descriptor.core.type.endswith("Event") else None
    missing_names = []
    for file in filter(None, (descriptor.core, occurrence_file, *media_files.values())):
        try:
            with _open_table(open_member, file) as lines:
                check_lines(f"{archive}: {file.file_location}", lines)
        except FileNotFoundError:
            if media_files.pop(file.file_location, None) is None:
                raise
            missing_names.append(file.file_location)
    media: Media = defaultdict(list)
    for file in media_files.values():
        for medium in filter(_is_photo, _iterate_rows(open_member, file, _MEDIA_TERMS)):
            media[medium["coreid"]].append(medium)
    occurrences: Iterable[Row] = _iterate_rows(open_member, descriptor.core, _OCCURRENCE_TERMS)
    if occurrence_file:
        extension_rows = _iterate_rows(open_member, occurrence_file, ["coreid", *_OCCURRENCE_TERMS])
        occurrences, media = _join_events(occurrences, list(extension_rows), media)
    records = []
    absent_counts: Counter[str] = Counter()
    for occurrence in occurrences:
        # Without the pop, a repeated id would make the join quadratic.
        for record in _create_records(occurrence, media.pop(occurrence["id"], [])):
            if record.species and ranks.is_absent(occurrence["occurrenceStatus"]):
                absent_counts[record.species] += 1
                record = record._replace(species="")
            records.append(record)
    if missing_names and not any(record.url for record in records):
        raise FileNotFoundError(f"it has no file {missing_names[0]}")
    for name in missing_names:
        logger.warning("%s lacks its media file %s, so photos may be missing.", archive, name)
    warn_unlabelled(absent_counts, "the occurrence status is an absence")
    return records


def _join_events(
    events: Iterable[Row], occurrences: list[Row], event_media: Media
) -> tuple[list[Row], Media]:
    """Return the occurrences of an Event-core archive with their event's terms, and their media.

    An event's photo needs an occurrenceID, unless the event has only one occurrence.
    """
    events_by_id = {event["id"]: event for event in events}
    ids_by_event = defaultdict(list)
    joined_rows = []
    for index, occurrence in enumerate(occurrences):
        event_id = occurrence["coreid"]
        event = events_by_id.get(event_id, {}) | {"associatedMedia": ""}
        row = {term: text or event.get(term, "") for term, text in occurrence.items()}
        row["id"] = occurrence["occurrenceID"] or f"{event_id}:{index}"
        ids_by_event[event_id].append(row["id"])
        joined_rows.append(row)
    media: Media = defaultdict(list)
    for event_id, ids in ids_by_event.items():
        for medium in event_media.get(event_id, []):
            if occurrence_id := medium["occurrenceID"] or (ids[0] if len(ids) == 1 else ""):
                media[occurrence_id].append(medium)
    return joined_rows, media


def _open_table(open_member: OpenMember, file: Any) -> io.TextIOWrapper:
    """Open a table as text. If it is unquoted, only the declared terminator ends a line."""
    newline = "" if file.fields_enclosed_by else file.lines_terminated_by
    stream = open_member(file.file_location)
    return io.TextIOWrapper(stream, file.file_encoding, errors="replace", newline=newline)


def _iterate_rows(open_member: OpenMember, file: Any, names: list[str]) -> Iterator[Row]:
    """Yield the terms in `names` for each row of the table that the descriptor `file` describes.

    Of terms with one short name, such as dc:creator and dcterms:creator, a non-empty one is used.
    """
    terms = [term for term in sorted(file.terms) if term.rsplit("/", 1)[-1] in names]
    terms.append(names[0])  # the key column has no term
    short_names = [term.rsplit("/", 1)[-1] for term in terms]
    get_values = file.field_plan.term_getter(terms)
    delimiter, quote = file.fields_terminated_by, file.fields_enclosed_by
    with _open_table(open_member, file) as lines:
        rows = (
            csv.reader(lines, delimiter=delimiter, quotechar=quote)
            if quote
            else (line.rstrip("\r\n").split(delimiter) for line in lines)
        )
        for cells in filter(any, islice(rows, file.lines_to_ignore, None)):
            row = dict.fromkeys(names, "")
            for name, text in zip(short_names, get_values(cells), strict=True):
                row[name] = text.strip() or row[name]
            yield row


def _get_url(medium: Row) -> str:
    return medium["accessURI"] or medium["identifier"]


def _is_photo(medium: Row) -> bool:
    media_type = f"{medium['type']} {medium['format']}".lower()
    is_other_type = re.search(r"sound|audio|video|moving|text|pdf", media_type)
    return not is_other_type and bool(extract_urls(_get_url(medium)))


def _get_observation_id(occurrence: Row) -> str:
    """Return the individual plant's ID. An organismID is unique only within its data set."""
    if is_missing_value(occurrence["organismID"]):
        return occurrence["id"]
    dataset = occurrence["datasetKey"] or occurrence["datasetID"]
    terms = ("institutionCode", "collectionCode", "datasetName")
    scope = [dataset] if dataset else [occurrence[term] for term in terms]
    return ":".join(filter(None, [*scope, occurrence["organismID"]]))


def _create_records(occurrence: Row, media: list[Row]) -> list[PhotoRecord]:
    coordinates = parse_coordinates(occurrence["decimalLatitude"], occurrence["decimalLongitude"])
    common_name = occurrence["vernacularName"]
    record = PhotoRecord(
        NO_FILE,
        select_label(occurrence["scientificName"], occurrence["species"], occurrence["taxonRank"]),
        observation=_get_observation_id(occurrence),
        observer=occurrence["recordedBy"],
        genus=occurrence["genus"],
        family=occurrence["family"],
        latitude=coordinates[0],
        longitude=coordinates[1],
        date=occurrence["eventDate"],
        common_name="" if is_missing_value(common_name) else common_name,
    )
    if not media:
        urls = extract_urls(occurrence["associatedMedia"])
        return [record._replace(url=url) for url in urls] or [record]
    photos = [
        record._replace(
            url=_get_url(medium),
            author=medium["creator"] or medium["rightsHolder"] or medium["Owner"],
            licence=medium["license"] or medium["rights"] or medium["UsageTerms"],
        )
        for medium in media
    ]
    photos_by_url: dict[str, PhotoRecord] = {}  # two extensions may list the same photo
    for photo in photos:
        photos_by_url[photo.url] = photos_by_url.get(photo.url, photo).fill_missing(photo)
    return list(photos_by_url.values())
