"""Give a plant's photos the time and position of its entry, unless they are from the gallery."""

import re
from collections.abc import Sequence
from datetime import UTC, timedelta

from tepal.images.coordinates import normalize_coordinates
from tepal.images.exif import CaptureMetadata
from tepal.surveys.notebooks.schema import Plant
from tepal.surveys.positions import DEFAULT_ACCURACY, compute_distance

# The seconds by which the newest and the oldest photo may precede an entry made at the plant.
MAX_NEWEST_AGE, MAX_OLDEST_AGE = 120, 900
MAX_DELAY = 900  # the seconds after an entry within which a photo is taken to be at its position
_FILE_NAME_DATE = re.compile(r"(?<![^\W_])(20\d\d)-?(0[1-9]|1[0-2])-?([0-3]\d)(?![^\W_T])")


def combine_metadata(plant: Plant, photos: Sequence[CaptureMetadata]) -> list[CaptureMetadata]:
    """Return the EXIF values in `photos`, completed with those of `plant`.

    If one photo was taken earlier or elsewhere, no photo gets the entry's position, because a
    record combines the time of its first photo with the positions of all.
    """
    offset = int((plant.time.utcoffset() or timedelta()).total_seconds())
    local_time = plant.time.replace(tzinfo=UTC).timestamp()
    coordinates = normalize_coordinates(plant.latitude, plant.longitude)
    accuracy = plant.accuracy or DEFAULT_ACCURACY

    def compute_age(photo: CaptureMetadata) -> float:
        if photo.time is None:
            return 0
        shift = 0 if photo.utc_offset is None else photo.utc_offset - offset
        return local_time + shift - photo.time

    ages = [compute_age(photo) for photo in photos if photo.time is not None]
    is_earlier = min(ages, default=0) > MAX_NEWEST_AGE or max(ages, default=0) > MAX_OLDEST_AGE
    if is_earlier or (len(ages) < len(photos) and _has_earlier_file(plant)):
        return list(photos)
    is_elsewhere = coordinates is not None and any(
        compute_distance(coordinates, photo.coordinates)
        > accuracy + (photo.accuracy or DEFAULT_ACCURACY)
        for photo in photos
        if photo.coordinates
    )

    def complete_photo(photo: CaptureMetadata) -> CaptureMetadata:
        if compute_age(photo) < -MAX_DELAY or (is_elsewhere and photo.time is None):
            return photo
        if photo.time is None:
            photo = photo._replace(time=local_time, utc_offset=offset)
        elif photo.utc_offset is None:
            photo = photo._replace(utc_offset=offset)
        has_better_fix = photo.coordinates and (photo.accuracy or DEFAULT_ACCURACY) < accuracy
        if coordinates and not is_elsewhere and not has_better_fix:
            photo = photo._replace(coordinates=coordinates, accuracy=plant.accuracy or None)
        return photo

    return list(map(complete_photo, photos))


def _has_earlier_file(plant: Plant) -> bool:
    """Return whether a file's time, or a name such as IMG-20260614-WA0001.jpg, predates the entry.

    Messaging apps remove EXIF, but name a file after its date. Some cameras use the date in UTC.
    """
    if any(photo.is_old_file for photo in plant.photos):
        return True
    start = plant.time - timedelta(seconds=MAX_OLDEST_AGE)
    first_date = f"{min(start.date(), start.astimezone(UTC).date()):%Y%m%d}"
    matches = (_FILE_NAME_DATE.search(photo.name) for photo in plant.photos)
    return any("".join(match.groups()) < first_date for match in matches if match)
