"""Simulate days of field photography from labelled photos.

The photos of one simulated plant are different photos of its species, so they are usually of
different individuals and seasons. A burst is re-framed copies of one photo.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

SCENARIOS = ("one phone", "midnight", "phone and camera", "two people", "two equal phones")
NEIGHBOUR_RATE = 0.25  # of plants that are photographed 3 to 20 s after the previous one
PHOTO_COUNT_RATES = (0.2, 0.25, 0.3, 0.15, 0.1)  # of plants with 1 to 5 views
LONG_SERIES_RATES = (0, 0, 0, *[1 / 9] * 9)  # 4 to 12 views
UNTIMED_RATE = 0.01  # of plants whose photos have no EXIF
METRES_PER_DEGREE = 111_195
ORIGIN = 43.04, -89.43


class FieldPhoto(NamedTuple):
    path: Path
    species: str
    plant: int
    view: int  # equal within a burst
    camera: str
    time: float | None  # seconds since 1970 on the camera's clock
    coordinates: tuple[float, float] | None
    accuracy: float | None


@dataclass
class Camera:
    name: str
    clock_error: float
    has_gps: bool


def simulate_day(views_by_species, scenario, seed, plant_count=80, view_rates=PHOTO_COUNT_RATES):
    """Return the photos of a day, in the order of their cameras' file names.

    `views_by_species` has the views of each species. A view is a list of one photo or a burst.
    """
    rng = np.random.default_rng([seed, SCENARIOS.index(scenario)])
    unused = {
        species: [views[index] for index in rng.permutation(len(views))]
        for species, views in views_by_species.items()
    }
    start = datetime(2026, 6, 1, 22 if scenario == "midnight" else 9, 50, tzinfo=UTC).timestamp()
    phone = Camera("Phone A", 0, True)
    # A camera's clock drifts by minutes, and is often left on winter time.
    camera = Camera("Camera B", rng.uniform(-240, 240) - 3600 * rng.integers(2), False)
    cameras_by_person = {
        "phone and camera": [[phone, camera]],
        "two people": [[phone], [Camera("Phone B", rng.uniform(-2, 2), rng.random() < 0.5)]],
        "two equal phones": [[phone], [phone]],
    }.get(scenario, [[phone]])
    photos = []
    for cameras in cameras_by_person:
        first_plant = photos[-1].plant + 1 if photos else 0
        plants = range(first_plant, first_plant + plant_count // len(cameras_by_person))
        photos += simulate_walk(
            unused, cameras, plants, start + rng.uniform(0, 60), rng, view_rates
        )
    return sorted(photos, key=lambda photo: (photo.camera, photo.time or 0))


def simulate_walk(unused, cameras, plants, time, rng, view_rates):
    """Yield one person's photos of `plants`, removing their views from `unused`."""
    # People differ in pace, and sites in GPS error and in how far apart their plants are.
    view_seconds, walk_seconds = rng.uniform(6, 20), rng.uniform(60, 240)
    gps_error, speed = rng.uniform(3, 12), rng.uniform(0.05, 0.6)
    reports_accuracy, has_fix = rng.random() < 0.6, True
    position, drift = rng.normal(0, 30, 2), rng.normal(0, gps_error, 2)
    for plant in plants:
        if not (available := [species for species, views in unused.items() if views]):
            return
        species = rng.choice(available)  # a neighbour may be of the same species
        is_neighbour = rng.random() < NEIGHBOUR_RATE
        seconds = rng.uniform(3, 20) if is_neighbour else 15 + rng.exponential(walk_seconds)
        angle = rng.uniform(0, np.pi)
        metres = rng.uniform(0.5, 3) if is_neighbour else seconds * speed * rng.uniform(0.2, 1.8)
        position = position + metres * np.array([np.sin(angle), np.cos(angle)])
        has_fix ^= rng.random() < (0.05 if has_fix else 0.25)  # none for a sixth of the plants
        has_exif = rng.random() >= UNTIMED_RATE
        view_count = min(1 + rng.choice(len(view_rates), p=view_rates), len(unused[species]))
        camera = cameras[rng.integers(len(cameras))]
        for view in range(view_count):
            if view:
                seconds = 2 + rng.gamma(1.5, view_seconds / 1.5)
                seconds += rng.uniform(20, 90) * (rng.random() < 0.05)  # a look at a field guide
                if len(cameras) > 1 and rng.random() < 0.35:
                    camera, seconds = cameras[camera is cameras[0]], seconds + rng.uniform(3, 12)
            for frame, path in enumerate(unused[species].pop()):
                seconds = rng.uniform(0.2, 2.5) if frame else seconds
                time, memory = time + seconds, np.exp(-seconds / 60)
                drift = memory * drift + np.sqrt(1 - memory**2) * rng.normal(0, gps_error, 2)
                outlier = rng.normal(0, 60, 2) * (rng.random() < 0.02)
                coordinates = accuracy = None
                if camera.has_gps and has_fix and has_exif:
                    degrees = (position + drift + outlier) / METRES_PER_DEGREE
                    degrees[1] /= np.cos(np.radians(ORIGIN[0]))
                    coordinates = tuple((ORIGIN + degrees).tolist())
                    accuracy = 1.5 * gps_error * rng.uniform(0.6, 1.5) if reports_accuracy else None
                clock_time = float(int(time + camera.clock_error)) if has_exif else None
                name = camera.name if has_exif else ""
                yield FieldPhoto(
                    path, species, plant, view, name, clock_time, coordinates, accuracy
                )


def create_exif(photo):
    exif = Image.Exif()
    if photo.time is not None:
        exif[Base.Model] = photo.camera
        time = datetime(1970, 1, 1) + timedelta(seconds=photo.time)
        exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"{time:%Y:%m:%d %H:%M:%S}"
        if photo.camera.startswith("Phone"):
            exif.get_ifd(IFD.Exif)[Base.OffsetTimeOriginal] = "-05:00"
    if photo.coordinates:
        tags, (north, east) = exif.get_ifd(IFD.GPSInfo), photo.coordinates
        tags[GPS.GPSLatitudeRef], tags[GPS.GPSLongitudeRef] = "NS"[north < 0], "EW"[east < 0]
        for tag, angle in (GPS.GPSLatitude, abs(north)), (GPS.GPSLongitude, abs(east)):
            tags[tag] = int(angle), int(angle * 60 % 60), round(angle * 3600 % 60, 4)
        if photo.accuracy:
            tags[GPS.GPSHPositioningError] = round(photo.accuracy, 1)
    return exif


def write_day(photos, directory):
    """Write `photos` with EXIF as a card would hold them, and return their paths."""
    paths = []
    for index, photo in enumerate(photos):
        path = directory / (photo.camera or "Messages") / f"IMG_{index:04}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.open(photo.path).convert("RGB").save(path, quality=90, exif=create_exif(photo))
        paths.append(path)
    return paths
