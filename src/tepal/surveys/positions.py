"""Distances between GPS fixes, and the position of an observation."""

import math
from collections.abc import Sequence

from tepal.images.coordinates import EARTH_RADIUS_METRES, Coordinates

# Darwin Core's value, in metres, for a GPS reading whose accuracy was not recorded.
DEFAULT_ACCURACY = 30.0


def compute_distance(first: Coordinates, second: Coordinates) -> float:
    """Return the great-circle distance in metres, by the haversine formula."""
    north, east, other_north, other_east = map(math.radians, (*first, *second))
    haversine = math.sin((north - other_north) / 2) ** 2
    haversine += math.cos(north) * math.cos(other_north) * math.sin((east - other_east) / 2) ** 2
    return 2 * EARTH_RADIUS_METRES * math.asin(min(math.sqrt(haversine), 1))


def combine_positions(
    fixes: Sequence[tuple[float, float, float | None]],
) -> tuple[float, float, float]:
    """Return (latitude, longitude, uncertainty) from one plant's (latitude, longitude, accuracy).

    The position is the most accurate fix, and the last of those, because a receiver's first fix
    may be stale. The uncertainty, in metres, also reaches the error circle of every other fix.
    """
    circles = [((north, east), accuracy or DEFAULT_ACCURACY) for north, east, accuracy in fixes]
    centre, radius = min(reversed(circles), key=lambda circle: circle[1])
    gaps = (compute_distance(centre, other) - other_radius for other, other_radius in circles)
    return *centre, float(math.ceil(radius + max(*gaps, 0)))
