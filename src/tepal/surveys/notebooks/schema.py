"""The schema of `notebook.json`. A plant is one observation: the photos of one individual."""

import json
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from tepal.calibration.fusion import MAX_OBSERVATION_PHOTOS
from tepal.utils.errors import TepalError, summarize_error

FORMAT_NAME, FORMAT_VERSION = "tepal-notebook", 1
VALID_YEARS = range(1969, 3000)

type Identifier = Annotated[str, Meta(pattern=r"\A[\w-]{1,100}\Z")]
type AwareTime = Annotated[datetime, Meta(tz=True)]


class PlantPhoto(Struct, rename="camel"):
    id: Identifier
    file: Annotated[str, Meta(pattern=r"\Aphotos/\w[\w.-]{0,200}\Z")]
    name: str = ""  # the original file name
    is_old_file: bool = False  # it has no EXIF time, and was modified long before it was added


class DeviceAnswer(Struct):
    name: str
    rank: str
    confidence: float | None = None


class Plant(Struct, rename="camel"):
    id: Identifier
    time: AwareTime  # when the entry was created
    modified: AwareTime
    photos: Annotated[list[PlantPhoto], Meta(max_length=MAX_OBSERVATION_PHOTOS)]
    latitude: Annotated[float, Meta(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Meta(ge=-180, le=180)] | None = None
    accuracy: Annotated[float, Meta(ge=0, le=1e8)] | None = None  # in metres
    answer: DeviceAnswer | None = None
    correction: str | None = None  # the name that the person chose or typed
    has_unchecked_photos: bool = False  # added after `correction`, and not declared the same plant
    note: str = ""

    def __post_init__(self) -> None:
        if self.time.year not in VALID_YEARS or self.modified.year not in VALID_YEARS:
            raise ValueError("`time` or `modified` is out of range")
        self.correction, self.note = (self.correction or "").strip() or None, self.note.strip()


class _Notebook(Struct):
    plants: list[Plant]


class NotNotebookError(TepalError):
    """A file does not declare the format `FORMAT_NAME`."""


def parse_plants(content: bytes, source: object) -> list[Plant]:
    """Validate the JSON in `content`. Error messages name `source`."""
    try:
        # A browser may write half of a surrogate pair, which the encoding replaces.
        text = json.dumps(json.loads(content), ensure_ascii=False)
        document = json.loads(text.encode(errors="replace"))
        if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
            raise NotNotebookError(f"{source} is not a notebook that Tepal's app exported.")
        if isinstance(version := document.get("version"), int) and version > FORMAT_VERSION:
            raise TepalError(f"{source} was made by a newer Tepal. Upgrade Tepal to import it.")
        return msgspec.convert(document, _Notebook).plants
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        error_type = TepalError if FORMAT_NAME.encode() in content else NotNotebookError
        raise error_type(
            f"{source} has an invalid notebook.json: {summarize_error(error)}. Export it again."
        ) from error
