"""The grid of one-degree cells to which a model rounds coordinates."""

from typing import Any

from tepal.images.coordinates import Coordinates

NO_CELL = -1


def get_cell_index(coordinates: Coordinates) -> int:
    latitude, longitude = coordinates
    return int(min(latitude + 90, 179)) * 360 + int(longitude + 180) % 360


def get_cell_centre(cell: Any) -> tuple[Any, Any]:
    """Return the latitude and longitude of `cell`, which is an index or an array of indices."""
    return cell // 360 - 89.5, cell % 360 - 179.5
