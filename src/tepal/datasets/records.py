"""The record of a labelled photo, which every reader yields."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from tepal.images.coordinates import Coordinates, normalize_coordinates

type Split = Literal["train", "val", "test"]

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
RANKS: tuple[Literal["species", "genus", "family"], ...] = ("species", "genus", "family")
NO_FILE = Path()  # the path of a photo that has only a URL


def parse_split_name(name: str) -> Split | None:
    """Return the split that `name` denotes, such as `val`, `train_images` or `Test set`."""
    return SPLIT_NAMES.get(re.sub(r"[ _-]|images|photos|data|set", "", name.lower()))


class PhotoRecord(NamedTuple):
    """One photo's labels and metadata. A field that the source lacks is empty or None."""

    path: Path
    species: str
    split: Split = "train"
    organ: str = ""  # the plant part shown, such as "leaf"
    observation: str = ""  # an ID shared by the photos of one individual plant
    observer: str = ""
    genus: str = ""
    family: str = ""
    latitude: float | None = None
    longitude: float | None = None
    date: str = ""  # unparsed
    url: str = ""
    author: str = ""  # of the photo
    licence: str = ""
    common_name: str = ""  # of the species
    synonyms: str = ""  # of the species, separated by "|"

    @property
    def coordinates(self) -> Coordinates | None:
        return normalize_coordinates(self.latitude, self.longitude)

    def fill_missing(self, other: "PhotoRecord") -> "PhotoRecord":
        """Return a copy with its empty fields taken from `other`, a record of the same photo."""
        if self.author and other.author not in ("", self.author):
            other = other._replace(licence="", url="")  # these belong to the other author
        return PhotoRecord._make(
            fallback if field in ("", None) else field
            for field, fallback in zip(self, other, strict=True)
        )
