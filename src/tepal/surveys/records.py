"""The values that a survey stores.

An observation is the photos of one plant. A record is an observation with its taxon, time and
coordinates.
"""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from pathlib import Path
from typing import Literal, NamedTuple

from tepal.images.coordinates import Coordinates
from tepal.utils.errors import TepalError

type State = Literal["unreviewed", "confirmed", "rejected"]
type Rank = Literal["species", "genus", "family", "unknown"]
type RecordOrder = Literal["certainty", "time"]

STATES: tuple[State, ...] = ("unreviewed", "confirmed", "rejected")
MAX_NOTE_LENGTH = 10_000


class ConflictError(TepalError):
    """A record was changed or removed after the caller read it. Nothing was written."""


class Taxon(NamedTuple):
    """A name at a rank. Its genus, family and common name are empty if they are not known."""

    name: str
    rank: Rank
    genus: str = ""
    family: str = ""
    common_name: str = ""


UNKNOWN_TAXON = Taxon("unknown", "unknown")


class Species(NamedTuple):
    """One of the species of a survey's model."""

    name: str
    genus: str = ""
    family: str = ""
    common_name: str = ""
    synonyms: tuple[str, ...] = ()


class RecordCandidate(NamedTuple):
    species: str
    probability: float
    genus: str = ""
    family: str = ""
    common_name: str = ""


@dataclass(frozen=True)
class ModelAnswer:
    """What a model says about a record. A person's decision never changes it.

    Attributes:
        taxon: The named taxon, or `UNKNOWN_TAXON`.
        confidence: The probability that `taxon` is correct. None if it is unknown.
        candidates: The most probable species, in descending order.
        unknown_reason: "unfamiliar", "undecided" or "disagreement" as in `Identification`, or
            "pending" if the record was split or merged while the model was unavailable.
        model_version: The hash of the model's manifest. It is empty if the answer is pending.
    """

    taxon: Taxon
    confidence: float | None
    candidates: tuple[RecordCandidate, ...]
    unknown_reason: str | None = None
    model_version: str = ""


@dataclass(frozen=True)
class SurveyPhoto:
    """A photo file, and its metadata. `time` is naive if the camera recorded no time zone."""

    id: int
    record_id: int
    path: Path  # absolute; the file may have been moved or removed since
    image_hash: str  # of the file without its metadata, in hexadecimal
    time: datetime | None
    coordinates: Coordinates | None
    accuracy: float | None  # of `coordinates` in metres, if the camera recorded it
    camera: str


@dataclass(frozen=True)
class Record:
    """The photos of one plant, with the model's answer and a person's decision.

    Attributes:
        id: The record's number in its survey, which is never reused.
        version: Identifies the record's content. A change is refused unless it names this value.
        uuid: A random identifier that exports use.
        state: Whether a person has confirmed or rejected the record.
        confirmed_taxon: The taxon that the person chose, if `state` is "confirmed".
        note: The person's note.
        decided_at: When the person confirmed or rejected the record.
        answer: The model's answer.
        time: The local time of the first photo. It is naive if the time zone is not known.
        coordinates: The latitude and longitude in degrees.
        uncertainty: The radius around `coordinates` that holds the plant, in metres.
        photo_ids: The photos, in order of time.
    """

    id: int
    version: int
    uuid: str
    state: State
    confirmed_taxon: Taxon | None
    note: str
    decided_at: datetime | None
    answer: ModelAnswer
    time: datetime | None
    coordinates: Coordinates | None
    uncertainty: float | None
    photo_ids: tuple[int, ...]

    @property
    def taxon(self) -> Taxon:
        """The person's taxon if there is one, and otherwise the model's."""
        return self.confirmed_taxon or self.answer.taxon

    @property
    def identified_by(self) -> Literal["person", "model"]:
        return "person" if self.confirmed_taxon else "model"


class RecordSummary(NamedTuple):
    """The few fields of a `Record` that a long list or a plot needs."""

    id: int
    version: int
    state: State
    name: str  # of `Record.taxon`
    confidence: float | None  # of the model's answer
    latitude: float | None
    longitude: float | None
    rank: Rank  # of `Record.taxon`
    local_time: float | None  # in seconds since 1970 on the local clock


@dataclass(frozen=True, kw_only=True)
class RecordFilter:
    """Conditions that a record must all meet. None imposes no condition."""

    name: str | None = None  # of `Record.taxon`, or "unknown"
    state: State | None = None
    day: date | Literal["none"] | None = None  # the local date; "none" selects records without one
    min_confidence: float | None = None  # of the model's answer


@dataclass(frozen=True)
class Change:
    """The result of one action, or of undoing it."""

    action_id: int  # the argument of `Survey.undo`
    kind: str  # confirm, reject, reset, annotate, split or merge
    records: tuple[Record, ...]  # those that were changed or created, as they are now
    removed_ids: tuple[int, ...] = ()


def create_datetime(local_time: float | None, utc_offset: int | None) -> datetime | None:
    """Convert seconds since 1970 on a local clock that is `utc_offset` seconds ahead of UTC."""
    if local_time is None:
        return None
    zone = None if utc_offset is None else timezone(timedelta(seconds=utc_offset))
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=local_time)).replace(tzinfo=zone)
