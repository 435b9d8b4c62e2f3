"""The options of a download by species. The command line imports this module at startup."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args
from urllib.parse import urlsplit

from tepal.images.coordinates import require_coordinates
from tepal.utils.errors import TepalError

ServiceName = Literal["inaturalist", "gbif"]

MAX_PER_SPECIES = 5000
DEFAULT_RADIUS_KM, MIN_RADIUS_KM, MAX_RADIUS_KM = 50, 0.1, 20_000


@dataclass(frozen=True)
class SearchOptions:
    """The arguments of `tepal.fetch` that apply only with `species`. Invalid ones raise."""

    per_species: int = 100
    near: Sequence[float | str] | None = None
    service: ServiceName = "inaturalist"
    language: str = "en"
    api_url: str | None = None

    def __post_init__(self) -> None:
        if self.per_species not in range(1, MAX_PER_SPECIES + 1):
            raise TepalError(
                f"per_species must be from 1 to {MAX_PER_SPECIES:,}, not {self.per_species!r}."
            )
        if self.service not in get_args(ServiceName):
            raise TepalError(f"service must be inaturalist or gbif, not {self.service!r}.")
        self.parse_area(), self.parse_language(), self.parse_api_url()

    def parse_area(self) -> tuple[float, float, float] | None:
        """Return the latitude, longitude and radius in kilometres of `near`."""
        if self.near is None:
            return None
        values = self.near.split(",") if isinstance(self.near, str) else list(self.near)
        radius = values.pop() if len(values) == 3 else DEFAULT_RADIUS_KM
        latitude, longitude = require_coordinates(values)
        match = re.fullmatch(r"(\d*\.?\d+) ?(?:km)?", str(radius).strip().lower())
        if not match or not MIN_RADIUS_KM <= float(match[1]) <= MAX_RADIUS_KM:
            raise TepalError(
                f"The radius must be from {MIN_RADIUS_KM} to {MAX_RADIUS_KM:,} km, not {radius}."
            )
        return latitude, longitude, float(match[1])

    def parse_language(self) -> str:
        """Return `language` as a BCP 47 tag, such as "de" for "deu"."""
        import langcodes

        if not langcodes.tag_is_valid(self.language):
            raise TepalError(f"language must be a code such as de or pt-BR, not {self.language!r}.")
        return langcodes.standardize_tag(self.language)

    def parse_api_url(self) -> str:
        """Return `api_url` without its version, which differs by endpoint, or "" if it is None."""
        if self.api_url is None:
            return ""
        try:
            url = urlsplit(self.api_url)
            is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or re.search(r"[?#\s]", self.api_url):
            raise TepalError(f"api_url must be like https://api.gbif.org, not {self.api_url!r}.")
        return re.sub(r"(?:/v[12])?/*$", "", self.api_url)
