"""What the download needs from a service: taxa for names, and observations for taxa."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import OSA

from tepal.datasets.download.species.api import ApiClient
from tepal.datasets.download.species.species_list import ListedName, compute_match_key
from tepal.images.coordinates import Coordinates

MAX_SEARCH_RESULTS = 10_000  # iNaturalist's limit for one query; GBIF slows down beyond it
MAX_SUGGESTION_EDITS = 3
RANK_ABBREVIATIONS = {"subspecies": "subsp.", "variety": "var.", "form": "f."}

_LICENCE = re.compile(
    r"(?:cc[-_ ]?|https?://creativecommons\.org/(?:licenses|publicdomain)/)"
    r"(?P<terms>0|zero|by(?:[-_ ]nc)?(?:[-_ ](?:sa|nd))?)"
    r"(?:[/_ -](?P<version>\d[._]\d))?(?:/[\w./-]*)?"
)


class Taxon(NamedTuple):
    """An accepted species, hybrid or infraspecific taxon."""

    id: str
    name: str
    ancestor_ids: frozenset[str] = frozenset()
    genus: str = ""
    family: str = ""
    common_name: str = ""
    synonyms: tuple[str, ...] = ()


class Photo(NamedTuple):
    url: str
    author: str
    licence: str
    attribution: str = ""  # the credit line in the service's wording


class Observation(NamedTuple):
    """The openly licensed photos of one plant, which is identified at least to species."""

    id: str
    species: str
    taxon_ids: frozenset[str]  # of its taxon and that taxon's ancestors; empty if unknown
    observer: str
    date: str  # ISO 8601
    coordinates: Coordinates | None  # None if obscured
    photos: tuple[Photo, ...]


class Area(NamedTuple):
    latitude: float
    longitude: float
    radius_km: float


class UnmatchedNameError(Exception):
    """A name denotes no single plant taxon. The message is the reason."""

    def __init__(self, reason: str, suggestions: Sequence[str] = ()) -> None:
        super().__init__(reason)
        self.suggestions = tuple(suggestions)


class Service(ABC):
    """A method raises `LinkError` if one of its requests fails."""

    title: ClassVar[str]
    default_url: ClassVar[str]
    request_interval_seconds: ClassVar[float]

    def __init__(self, api: ApiClient, language: str, *, original_size: bool) -> None:
        self.api, self.language, self.original_size = api, language, original_size

    @abstractmethod
    def match_name(self, listed: ListedName) -> Taxon:
        """Return the taxon with exactly this name or synonym, or raise `UnmatchedNameError`."""

    @abstractmethod
    def describe_taxa(self, taxa: Sequence[Taxon]) -> Iterator[Taxon]:
        """Yield each of `taxa` with the fields that `match_name` left empty."""

    @abstractmethod
    def search_pages(self, taxon: Taxon | None, area: Area | None) -> Iterator[list[Observation]]:
        """Yield pages of research-grade observations in random order, possibly with repeats.

        A `taxon` of None means all plants, and an `area` of None means the whole world.
        """


def insert_rank_abbreviation(name: str, rank: str) -> str:
    """Return `name` with the abbreviation of `rank`, which the services omit from a trinomial."""
    words = name.split()
    if len(words) == 3 and rank.lower() in RANK_ABBREVIATIONS:
        words.insert(2, RANK_ABBREVIATIONS[rank.lower()])
    return " ".join(words)


def format_open_licence(text: str | None) -> str:
    """Return a Creative Commons code or URL as in "CC BY-NC 4.0", and anything else as ""."""
    if not (match := _LICENCE.fullmatch((text or "").strip().lower())):
        return ""
    terms = re.sub("[_ ]", "-", match["terms"]).upper()
    version = (match["version"] or "").replace("_", ".")
    return f"{'CC0' if terms in ('0', 'ZERO') else f'CC {terms}'} {version}".strip()


def find_closest_names(name: str, candidates: Sequence[str]) -> list[str]:
    """Return the `candidates` that are the fewest edits from `name`, if it may be their typo."""
    matches = process.extract(
        name,
        list(dict.fromkeys(candidates)),
        scorer=OSA.distance,
        processor=compute_match_key,
        score_cutoff=MAX_SUGGESTION_EDITS,
        limit=3,
    )
    return [candidate for candidate, edit_count, _ in matches if edit_count == matches[0][1]]
