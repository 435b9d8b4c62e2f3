"""Write copies of the photos with the tags that iNaturalist's uploader reads.

A copy is encoded from the pixels, so it has none of the original's metadata, thumbnail or video.
"""

import io
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from xml.sax.saxutils import escape

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from tepal.surveys.exporters.entries import GENERALIZATION, Entry, replace_unprintable
from tepal.surveys.exporters.tables import build_record_table
from tepal.surveys.photo_files import (
    MISSING_PHOTO_HINT,
    UPLOAD_MARKER_NAME,
    read_survey_photo,
    resize_photo,
)
from tepal.surveys.records import MAX_NOTE_LENGTH, SurveyPhoto
from tepal.utils.directories import create_directory
from tepal.utils.errors import PhotoError, TepalError
from tepal.utils.outputs import STAGING_PREFIX
from tepal.utils.parallel import map_parallel
from tepal.utils.text import encode_csv

MAX_PIXELS = 2048 * 1536  # iNaturalist keeps 2,048 pixels on the longer side
JPEG_QUALITY = 92
_XMP_TEMPLATE = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/">
<dc:subject><rdf:Bag>{keywords}</rdf:Bag></dc:subject>
<dc:description><rdf:Alt><rdf:li xml:lang="x-default">{description}</rdf:li></rdf:Alt>
</dc:description>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def write_upload(entries: Sequence[Entry], directory: Path, *, progress: bool) -> None:
    """Write the copies and `records.csv` to `directory`, which must be missing or empty."""
    entries = [replace(entry, photo_paths=_create_file_names(entry)) for entry in entries]
    directory = directory.resolve()
    staging = directory / f"{STAGING_PREFIX}upload"
    create_directory(staging)

    def write_copy(job: tuple[Entry, SurveyPhoto, str]) -> None:
        entry, photo, name = job
        (staging / name).write_bytes(_encode_copy(photo, entry))

    jobs = [
        (entry, photo, name)
        for entry in entries
        for photo, name in zip(entry.photos, entry.photo_paths, strict=True)
    ]
    try:
        list(map_parallel(write_copy, jobs, progress=progress))
        (staging / "records.csv").write_bytes(encode_csv(build_record_table(entries)))
        (directory / UPLOAD_MARKER_NAME).touch()
        for name in (*(name for _, _, name in jobs), "records.csv"):
            os.replace(staging / name, directory / name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _create_file_names(entry: Entry) -> tuple[str, ...]:
    """Return names that sort by taxon and then by record. The uploader reads a taxon in them."""
    stem = " ".join(re.findall(r"[\w×-]+", entry.taxon.name))[:50]
    number = int(entry.uuid.replace("-", "")[:12], 16)  # digits cannot be read as a taxon
    return tuple(f"{stem} {number}-{index + 1}.jpg" for index in range(len(entry.photos)))


def _encode_copy(photo: SurveyPhoto, entry: Entry) -> bytes:
    try:
        image = resize_photo(read_survey_photo(photo), MAX_PIXELS)
    except PhotoError as error:
        raise TepalError(
            f"Cannot copy {photo.path}: {error}. {MISSING_PHOTO_HINT} If it is lost, split it off "
            f"record {photo.record_id} in tepal review, and reject it."
        ) from error
    # A merge joins notes without a limit, and a JPEG segment holds 64 kB.
    sentences = [entry.note[:MAX_NOTE_LENGTH], f"Identified by a {entry.identified_by}."]
    if entry.taxon.rank == "unknown":
        sentences.pop()
    if entry.is_obscured:
        sentences += [GENERALIZATION, entry.date and f"Observed in {entry.date}."]
    name = escape(replace_unprintable(entry.taxon.name))
    xmp = _XMP_TEMPLATE.format(
        keywords="" if entry.taxon.rank == "unknown" else f"<rdf:li>{name}</rdf:li>",
        description=escape(replace_unprintable(" ".join(sentences))),
    )
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=JPEG_QUALITY, exif=_create_exif(entry), xmp=xmp.encode())
    return buffer.getvalue()


def _create_exif(entry: Entry) -> Image.Exif:
    exif = Image.Exif()
    if entry.time:
        tags = exif.get_ifd(IFD.Exif)
        tags[Base.DateTimeOriginal] = f"{entry.time:%Y:%m:%d %H:%M:%S}"
        if offset := entry.time.isoformat()[19:]:
            tags[Base.OffsetTimeOriginal] = offset
    if entry.coordinates:
        tags, (north, east) = exif.get_ifd(IFD.GPSInfo), entry.coordinates
        tags[GPS.GPSVersionID] = bytes([2, 3, 0, 0])
        tags[GPS.GPSLatitudeRef], tags[GPS.GPSLongitudeRef] = "NS"[north < 0], "EW"[east < 0]
        for tag, angle in (GPS.GPSLatitude, north), (GPS.GPSLongitude, east):
            minutes, milliseconds = divmod(round(abs(angle) * 3_600_000), 60_000)
            tags[tag] = *divmod(minutes, 60), milliseconds / 1000
        tags[GPS.GPSHPositioningError] = entry.uncertainty
    return exif
