from datetime import datetime, timedelta

import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

import tepal

START = datetime(2026, 6, 14, 9, 17, 23)


def write_photo(
    path, source, seconds=None, position=None, camera="Phone", offset="+02:00", orientation=None
):
    """Copy the pixels of `source` with EXIF. `seconds` count from START, to the north and east."""
    exif = Image.Exif()
    exif[Base.Model] = camera
    if orientation:
        exif[Base.Orientation] = orientation
    if seconds is not None:
        time = START + timedelta(seconds=seconds)
        exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"{time:%Y:%m:%d %H:%M:%S}"
        if offset:
            exif.get_ifd(IFD.Exif)[Base.OffsetTimeOriginal] = offset
    if position:
        exif.get_ifd(IFD.GPSInfo).update(
            {
                GPS.GPSLatitudeRef: "NS"[position[0] < 0],
                GPS.GPSLatitude: (abs(position[0]), 0, 0),
                GPS.GPSLongitudeRef: "EW"[position[1] < 0],
                GPS.GPSLongitude: (abs(position[1]), 0, 0),
                GPS.GPSHPositioningError: 8,
            }
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.open(source).convert("RGB").save(path, quality=95, exif=exif)
    return path


@pytest.fixture(name="write_photo", scope="session")
def get_photo_writer():
    return write_photo


@pytest.fixture(scope="session")
def plants(leaves):
    """Three drawings of each of the six species."""
    return [sorted(directory.iterdir()) for directory in sorted(leaves.glob("test/*"))]


@pytest.fixture
def card(tmp_path, plants):
    """Six plants, 8 hours and 111 m apart, each with three photos that are 2 s apart."""
    for index, sources in enumerate(plants):
        for view, source in enumerate(sources):
            position = 43.04321 + index / 1000, -89.43765
            path = tmp_path / "card" / f"IMG_{index}{view}.jpg"
            write_photo(path, source, 30_000 * index + 2 * view, position)
    return tmp_path / "card"


@pytest.fixture
def survey(tmp_path, card, model_directory):
    with tepal.survey(model_directory, card, tmp_path / "survey") as survey:
        yield survey
