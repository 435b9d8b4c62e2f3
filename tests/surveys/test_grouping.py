import io

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from tepal.calibration.decisions import PhotoPrediction
from tepal.images.exif import CaptureMetadata, read_capture_metadata
from tepal.surveys.appearance import SimilarityScale
from tepal.surveys.grouping import group_photos
from tepal.surveys.positions import combine_positions, compute_distance

SPECIES_COUNT, MIDNIGHT = 10, 20_000 * 86_400
HERE, FAR = (48.0, 2.0), (48.004, 2.0)


def group(*photos):
    """Group (species, seconds, coordinates, camera) tuples that a confident model has scored."""
    rng, metadata, predictions = np.random.default_rng(0), [], []
    for species, seconds, *position_and_camera in photos:
        time = None if seconds is None else MIDNIGHT + seconds
        metadata.append(CaptureMetadata(time, *position_and_camera))
        probabilities = np.where(np.arange(SPECIES_COUNT) == species, 0.91, 0.01)
        signature = rng.normal(size=64)
        signature /= np.linalg.norm(signature)
        predictions.append(PhotoPrediction(np.log(probabilities), signature))
    lineages = [("", "", str(photo[0])) for photo in photos]
    return sorted(group_photos(metadata, predictions, lineages, SimilarityScale()))


def test_two_species_seconds_apart_stay_apart():
    assert group((0, 1, HERE), (0, 3, HERE), (1, 4, HERE), (1, 6, HERE)) == [[0, 1], [2, 3]]
    assert group((0, 1, HERE), (1, 2, HERE)) == [[0], [1]]


def test_one_species_is_split_by_time_or_distance():
    assert group((0, 1, HERE), (0, 900, HERE)) == [[0], [1]]
    assert group((0, 1, HERE), (0, 5, FAR), (0, 9, HERE), (0, 12, FAR)) == [[0, 2], [1, 3]]


def test_plant_spans_midnight_and_missing_positions():
    assert group((0, -8, HERE), (0, 0), (0, 9, HERE)) == [[0, 1, 2]]


def test_missing_or_stopped_clock_links_nothing():
    assert group((0, None), (0, None)) == [[0], [1]]
    assert len(group(*[(0, 500)] * 40)) == 40


@pytest.mark.parametrize("clock_error", [0, -170, 3600])
def test_second_camera_is_aligned_to_the_first(clock_error):
    times = 1000 + np.random.default_rng(1).uniform(100, 600, 8).cumsum()
    phone = [(species, time, HERE, "phone") for species, time in enumerate(times)]
    camera = [
        (species, time + 9 + clock_error, None, "camera") for species, time in enumerate(times)
    ]
    assert group(*phone, *camera) == [[index, index + 8] for index in range(8)]


def test_unrelated_camera_without_position_is_not_joined():
    assert group((0, 1, HERE, "phone"), (0, 5, None, "camera")) == [[0], [1]]


def test_uncertainty_reaches_every_fix():
    assert compute_distance((0, 179.9995), (0, -179.9995)) == pytest.approx(111.2, abs=0.1)
    assert combine_positions([(*HERE, None)]) == (*HERE, 30)
    assert combine_positions([(*HERE, 5), (*FAR, 20)]) == (*HERE, 430)  # they are 445 m apart


@pytest.mark.parametrize(
    ("offset_tag", "gps_time", "expected"),
    [
        ("-03:30", None, -12_600),
        ("   :  ", (22, 40, 10), 7200),  # on the previous day in UTC
        ("+99:00", (22, 25, 0), None),  # a stale fix
    ],
)
def test_utc_offset_is_read_from_its_tag_or_the_gps_clock(offset_tag, gps_time, expected):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = "2026:06:14 00:40:30"
    exif.get_ifd(IFD.Exif)[Base.OffsetTimeOriginal] = offset_tag
    if gps_time:
        exif.get_ifd(IFD.GPSInfo).update(
            {GPS.GPSDateStamp: "2026:06:13", GPS.GPSTimeStamp: gps_time}
        )
    Image.new("RGB", (8, 8)).save(buffer, "JPEG", exif=exif)
    assert read_capture_metadata(buffer.getvalue()).utc_offset == expected
