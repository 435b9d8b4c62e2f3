"""Read when, where and with which camera a photo was taken."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from tepal.images.coordinates import Coordinates, normalize_coordinates, parse_coordinates
from tepal.images.decoding import open_image
from tepal.images.identity import PNG_SIGNATURE, iter_png_chunks

MAX_UTC_OFFSET, MAX_GPS_CLOCK_ERROR = 14 * 3600, 120  # seconds


class CaptureMetadata(NamedTuple):
    """The time, coordinates and camera of a photo. A missing one is None or ""."""

    time: float | None = None  # seconds since 1970 on the camera's clock, in its own time zone
    coordinates: Coordinates | None = None
    camera: str = ""  # make, model and serial number
    utc_offset: int | None = None  # the seconds by which `time` is ahead of UTC
    accuracy: float | None = None  # of `coordinates`, in metres


def read_capture_metadata(content: bytes) -> CaptureMetadata:
    """Read the EXIF of the file `content`. Missing or malformed tags are not an error."""
    try:
        exif = _read_exif(content)
        tags = {**exif, **exif.get_ifd(IFD.Exif)}
    except Exception:  # Pillow raises many exception types on malformed EXIF
        return CaptureMetadata()
    names = (str(tags.get(tag, "")) for tag in (Base.Make, Base.Model, Base.BodySerialNumber))
    camera = " ".join(name.strip("\0 ") for name in names).strip()
    time, coordinates = _parse_time(tags), _parse_gps_tags(exif)
    utc_offset = None if time is None else _parse_utc_offset(tags, exif, time)
    accuracy = _parse_accuracy(exif) if coordinates else None
    return CaptureMetadata(time, coordinates, camera, utc_offset, accuracy)


def parse_utc_offset(text: str) -> int | None:
    """Return the seconds in an offset such as "+02:00", "-0330" or "+2", or None if invalid."""
    if not (match := re.fullmatch(r"([+-])([0-9]{1,2})(?::?([0-5][0-9]))?", text)):
        return None
    seconds = int(match[2]) * 3600 + int(match[3] or 0) * 60
    return int(f"{match[1]}{seconds}") if seconds <= MAX_UTC_OFFSET else None


def read_coordinates_from_exif(content: bytes) -> Coordinates | None:
    """Return the coordinates in the file `content`, or None if they are missing or malformed."""
    with suppress(Exception):  # as in `read_capture_metadata`
        return _parse_gps_tags(_read_exif(content))
    return None


def _read_exif(content: bytes) -> Image.Exif:
    if not content.startswith(PNG_SIGNATURE):
        return open_image(content).getexif()
    # PngImageFile.getexif decodes the whole image to search for a trailing eXIf chunk.
    for chunk_type, payload in iter_png_chunks(content):
        if chunk_type == b"eXIf":
            exif = Image.Exif()
            exif.load(bytes(payload))
            return exif
    return Image.Image.getexif(open_image(content))


def _parse_time(tags: dict[int, Any]) -> float | None:
    """Return the capture time. `DateTime` is ignored: a batch export sets it to seconds apart."""
    for time_tag, fraction_tag in (
        (Base.DateTimeOriginal, Base.SubsecTimeOriginal),
        (Base.DateTimeDigitized, Base.SubsecTimeDigitized),
    ):
        text = str(tags.get(time_tag, "")).strip("\0 ")
        if len(text) < 19:
            continue
        try:
            time = datetime.fromisoformat(f"{text[:4]}-{text[5:7]}-{text[8:10]} {text[11:19]}")
        except ValueError:
            continue
        digits = str(tags.get(fraction_tag, "")).strip("\0 ")
        fraction = float(f"0.{digits}") if digits.isdecimal() else 0.0
        return time.replace(tzinfo=UTC).timestamp() + fraction
    return None


def _parse_utc_offset(tags: dict[int, Any], exif: Image.Exif, time: float) -> int | None:
    """Return the recorded offset, or else the difference between `time` and the GPS clock.

    `OffsetTime` is ignored, because an editor sets it to the zone of the computer.
    """
    for tag in (Base.OffsetTimeOriginal, Base.OffsetTimeDigitized):
        if (offset := parse_utc_offset(str(tags.get(tag, "")).strip("\0 "))) is not None:
            return offset
    with suppress(Exception):  # as in `read_capture_metadata`
        gps_tags = exif.get_ifd(IFD.GPSInfo)
        day = datetime.strptime(gps_tags[GPS.GPSDateStamp].strip("\0 "), "%Y:%m:%d")
        hours, minutes, seconds = map(float, gps_tags[GPS.GPSTimeStamp])
        difference = time - day.replace(tzinfo=UTC).timestamp()
        difference -= 3600 * hours + 60 * minutes + seconds
        offset = round(difference / 1800) * 1800
        if abs(difference - offset) <= MAX_GPS_CLOCK_ERROR and abs(offset) <= MAX_UTC_OFFSET:
            return offset
    return None


def _parse_accuracy(exif: Image.Exif) -> float | None:
    with suppress(Exception):  # as in `read_capture_metadata`
        if 0 < (metres := float(exif.get_ifd(IFD.GPSInfo)[GPS.GPSHPositioningError])) < math.inf:
            return metres
    return None


def _parse_gps_tags(exif: Image.Exif) -> Coordinates | None:
    """Return the coordinates in `exif`, or None if its GPS tags are missing or malformed."""
    try:
        tags = exif.get_ifd(IFD.GPSInfo)
        latitude, longitude = (
            sum(float(part) / 60**power for power, part in enumerate(tags[angle]))
            * (-1 if tags[hemisphere].upper() in ("S", "W") else 1)
            for angle, hemisphere in (
                (GPS.GPSLatitude, GPS.GPSLatitudeRef),
                (GPS.GPSLongitude, GPS.GPSLongitudeRef),
            )
        )
    except Exception:  # as in `read_capture_metadata`
        return None
    return normalize_coordinates(*parse_coordinates(latitude, longitude))
