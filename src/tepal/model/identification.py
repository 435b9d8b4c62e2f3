"""The results of `Model.identify`. Their attribute names are the keys of the JSON output."""

from dataclasses import asdict, dataclass
from typing import Any

from tepal.calibration.decisions import Answer, UnknownReason


@dataclass(frozen=True)
class Candidate:
    """A `species` with its calibrated `probability` among the model's species."""

    species: str
    probability: float
    common_name: str | None = None
    synonyms: tuple[str, ...] = ()


@dataclass(frozen=True)
class Neighbour:
    """A training photo that resembles the identified one. `model.pictures[id]` shows it."""

    id: str  # the first 16 bytes of the file's SHA-256, in hexadecimal
    species: str
    look: int  # its subclass (a visual cluster within the species), from 1
    similarity: float  # the cosine
    credit: str
    file: str = ""  # its path, if the user's local database of training photos has it


@dataclass(frozen=True)
class Why:
    """The explanation of how one photo resembles the first candidate."""

    photo: str
    look: int  # the best-matching subclass, from 1
    looks: int  # the species' number of subclasses
    nearest: tuple[Neighbour, ...]


@dataclass(frozen=True)
class Identification:
    """The result for one photo, or for several photos of one plant.

    Attributes:
        photos: The names of the photos that were used.
        answer: The named taxon or "unknown". None if no photo was readable.
        candidates: The most probable species, in descending order.
        error: Why the first photo is unreadable, if all are.
        confidence: The probability that `answer` is correct.
        unknown_score: Above 0, no species is named.
        observation: The name that a table gives the observation, which is the photos of one plant.
        short_list: A set that holds the true species at the requested `coverage` rate.
        why: One explanation for each photo, if requested.
        skipped: The name of each unreadable photo, and the reason.
        unknown_reason: "unfamiliar" (unlike the training photos, which rules out no species),
            "undecided", or "disagreement" (the photos seem to show different plants), if unknown.
        outlier_index: If the photos disagree, the index in `photos` of the one that fits least.
    """

    photos: tuple[str, ...]
    answer: Answer | None
    candidates: tuple[Candidate, ...] = ()
    error: str | None = None
    confidence: float | None = None
    unknown_score: float | None = None
    observation: str | None = None
    short_list: tuple[Candidate, ...] | None = None
    why: tuple[Why, ...] | None = None
    skipped: tuple[tuple[str, str], ...] | None = None
    unknown_reason: UnknownReason | None = None
    outlier_index: int | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the attributes as JSON values, without empty `synonyms`.

        Only `answer` is present when it is None.
        """
        return asdict(self, dict_factory=_create_json_object)


def _create_json_object(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {
        key: value
        for key, value in items
        if key == "answer" or (value is not None and (key != "synonyms" or value))
    }
