"""The time zone that a user gives for cameras that record none."""

from datetime import UTC, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from tepal.images.exif import parse_utc_offset
from tepal.surveys.records import create_datetime
from tepal.utils.errors import TepalError


def parse_time_zone(text: str) -> tzinfo:
    """Parse an offset such as "+02:00" or "UTC-5", or an IANA name such as "Europe/Paris"."""
    if not (offset_text := text.upper().removeprefix("UTC").removeprefix("GMT")):
        return UTC
    if (seconds := parse_utc_offset(offset_text)) is not None:
        return timezone(timedelta(seconds=seconds))
    try:
        return ZoneInfo(text)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise TepalError(
            f"{text!r} is not a time zone. Give an offset such as +02:00, or a name such as "
            "Europe/Paris."
        ) from error


def compute_utc_offset(zone: tzinfo, local_time: float) -> int:
    """Return the seconds by which a clock in `zone` is ahead of UTC when it shows `local_time`."""
    offset = zone.utcoffset(create_datetime(local_time, None))
    return int(offset.total_seconds()) if offset else 0
