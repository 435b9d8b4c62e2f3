"""Parse, validate and convert geographic coordinates."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tepal.utils.errors import TepalError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

EARTH_RADIUS_METRES = 6_371_000.0

type Coordinates = tuple[float, float]  # latitude and longitude, in degrees


def parse_coordinates(latitude: object, longitude: object) -> Coordinates | tuple[None, None]:
    """Parse degrees with a decimal point or comma. Return `(None, None)` if either is invalid."""
    try:
        north, east = (
            float(str(angle).replace(",", ".").replace("\u2212", "-"))
            for angle in (latitude, longitude)
        )
    except ValueError:
        return None, None
    return (north, east) if abs(north) <= 90 and abs(east) <= 180 else (None, None)


def normalize_coordinates(latitude: float | None, longitude: float | None) -> Coordinates | None:
    """Return the pair, or None if it is missing. Cameras and tables write (0, 0) for missing."""
    if latitude is None or longitude is None or not (latitude or longitude):
        return None
    return latitude, longitude


def require_coordinates(values: Sequence[object]) -> Coordinates:
    """Return the latitude and longitude in `values`, or raise `TepalError` if they are invalid."""
    coordinates = parse_coordinates(*values) if len(values) == 2 else (None, None)
    if coordinates[0] is None:
        raise TepalError(
            "Coordinates are a latitude and a longitude in degrees, as in 48.85,2.35, "
            f"not {','.join(map(str, values))}."
        )
    return coordinates


def compute_unit_vectors(latitudes: "ArrayLike", longitudes: "ArrayLike") -> "NDArray[np.float64]":
    """Convert degrees to unit vectors from the Earth's centre, with the shape (3, ...)."""
    import numpy as np  # the command line imports this module at startup

    north, east = np.radians(latitudes), np.radians(longitudes)
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
