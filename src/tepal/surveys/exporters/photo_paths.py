"""Find the photos whose stored path now leads to another image, as on a reused camera card."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tepal.images.decoding import read_photo
from tepal.images.identity import hash_image_data
from tepal.surveys.reader import SurveyReader
from tepal.surveys.records import SurveyPhoto
from tepal.utils.errors import PhotoError
from tepal.utils.logging import logger
from tepal.utils.parallel import map_parallel
from tepal.utils.text import format_count, format_list


class FileState(NamedTuple):
    """A photo's file when the survey last read it."""

    size: int
    modified_ns: int
    is_latest: bool  # whether no later photo has the same path


def read_file_states(reader: SurveyReader) -> dict[int, FileState]:
    """Return the state of each photo's file by id."""
    query = "SELECT id, file_size, modified_ns, id = max(id) OVER (PARTITION BY path) FROM photos"
    with reader.database.begin() as connection:
        return {photo_id: FileState(*state) for photo_id, *state in connection.execute(query)}


def find_replaced_photos(
    photos: Sequence[SurveyPhoto], states: Mapping[int, FileState]
) -> set[int]:
    """Return the ids of those of `photos` whose file has another image.

    Only a file with a changed size or modification time is read. An unreadable path, as on a
    disconnected drive, belongs to the latest photo that the survey has seen there.
    """

    def is_unchanged(photo: SurveyPhoto) -> bool:
        try:
            status = photo.path.stat()
        except OSError:
            return False
        return (status.st_size, status.st_mtime_ns) == states[photo.id][:2]

    def is_replaced(photo: SurveyPhoto) -> bool:
        try:
            return hash_image_data(read_photo(photo.path)).hex() != photo.image_hash
        except PhotoError:
            return not states[photo.id].is_latest

    changed_photos = [photo for photo in photos if not is_unchanged(photo)]
    flags = map_parallel(is_replaced, changed_photos, progress=False)
    replaced_photos = [photo for photo, flag in zip(changed_photos, flags, strict=True) if flag]
    if replaced_photos:
        logger.warning(
            "Left out %s that another image has taken: %s. If you have the earlier photos, run "
            "tepal survey again with their location.",
            format_count(len(replaced_photos), "path"),
            format_list([photo.path for photo in replaced_photos]),
        )
    return {photo.id for photo in replaced_photos}
