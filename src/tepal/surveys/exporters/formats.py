"""The choices of `records`, which the command line imports at startup."""

from typing import Literal

RecordFormat = Literal["csv", "xlsx", "geojson", "dwca", "inaturalist", "species"]
Licence = Literal["cc0", "cc-by", "cc-by-nc"]
