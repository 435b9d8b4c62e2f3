"""The values that an export may show of a record. Every format is written from these alone."""

import math
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from tepal.images.coordinates import Coordinates
from tepal.surveys.exporters.sensitive_taxa import MIN_CANDIDATE_PROBABILITY, SensitiveTaxa
from tepal.surveys.positions import compute_distance
from tepal.surveys.records import ModelAnswer, Record, SurveyPhoto, Taxon

CELLS_PER_DEGREE = 5
GENERALIZATION = (
    f"The position is the centre of a {1 / CELLS_PER_DEGREE} degree cell, and the date is a month."
)
_FORBIDDEN_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Entry:
    uuid: str
    number: int | None  # the record's id in the survey
    taxon: Taxon
    identified_by: str  # "person" or "model"
    answer: ModelAnswer
    date: str  # ISO 8601: a day, a month, or empty
    time: datetime | None
    coordinates: Coordinates | None
    uncertainty: float | None
    note: str
    photo_paths: tuple[str, ...]  # empty strings for paths that have another image now
    photo_names: tuple[str, ...]  # the original file names
    is_obscured: bool = False
    # Only for reading the pixels. Their paths, times and coordinates must not be exported.
    photos: tuple[SurveyPhoto, ...] = field(default=(), repr=False)


def create_entry(
    record: Record,
    photos: Sequence[SurveyPhoto],
    names: Mapping[int, str],
    replaced_ids: Container[int],
) -> Entry:
    """Return the entry of `record`. `names` and `replaced_ids` refer to the ids of `photos`."""
    candidates = record.answer.candidates
    likely_candidates = tuple(
        item for item in candidates if item.probability >= MIN_CANDIDATE_PROBABILITY
    )
    return Entry(
        uuid=record.uuid,
        number=record.id,
        taxon=record.taxon,
        identified_by=record.identified_by,
        answer=replace(record.answer, candidates=likely_candidates),
        date=record.time.date().isoformat() if record.time else "",
        time=record.time and record.time.replace(microsecond=0),
        coordinates=record.coordinates and _round_coordinates(record.coordinates),
        uncertainty=record.uncertainty,
        note=record.note,
        photo_paths=tuple("" if photo.id in replaced_ids else str(photo.path) for photo in photos),
        photo_names=tuple(names[photo.id] for photo in photos),
        photos=tuple(photos),
    )


def obscure_entries(
    entries: Sequence[Entry], records: Sequence[Record], taxa: SensitiveTaxa
) -> list[Entry]:
    """Coarsen the `entries` whose `records` match `taxa`, and move them to the end.

    No entry keeps its number, file names or note: a gap in a sequence, or a note on the plant
    beside it, would locate an obscured record. The random ids decide the order of those records.
    """
    exact_entries, coarse_entries = [], []
    for entry, record in zip(entries, records, strict=True):
        entry = replace(entry, number=None, photo_paths=(), photo_names=(), note="")
        if taxa.matches_record(record):
            coarse_entries.append(_coarsen_entry(entry))
        else:
            exact_entries.append(entry)
    return exact_entries + sorted(coarse_entries, key=lambda entry: entry.uuid)


def _coarsen_entry(entry: Entry) -> Entry:
    entry = replace(entry, date=entry.date[:7], time=None, is_obscured=True)
    if not entry.coordinates:
        return entry
    north, east = (
        (min(math.floor(angle * CELLS_PER_DEGREE), limit * CELLS_PER_DEGREE - 1) + 0.5)
        / CELLS_PER_DEGREE
        for angle, limit in zip(entry.coordinates, (90, 180), strict=True)
    )
    half_side = 0.5 / CELLS_PER_DEGREE
    widest_corner = north - math.copysign(half_side, north), east + half_side
    radius = compute_distance((north, east), widest_corner)
    uncertainty = 1000.0 * (math.ceil(radius / 1000) + math.ceil((entry.uncertainty or 0) / 1000))
    return replace(entry, coordinates=_round_coordinates((north, east)), uncertainty=uncertainty)


def _round_coordinates(coordinates: Coordinates) -> Coordinates:
    return round(coordinates[0], 6), round(coordinates[1], 6)


def replace_unprintable(text: str) -> str:
    """Return `text` on one line, without the characters that XML or an unquoted table forbids."""
    return " ".join(_FORBIDDEN_CHARACTERS.sub(" ", text).split())
