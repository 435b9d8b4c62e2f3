"""iNaturalist's API, version 1."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import batched

from msgspec import Struct

from tepal.datasets.download.species.api import Parameters
from tepal.datasets.download.species.service import (
    MAX_SEARCH_RESULTS,
    RANK_ABBREVIATIONS,
    Area,
    Observation,
    Photo,
    Service,
    Taxon,
    UnmatchedNameError,
    find_closest_names,
    format_open_licence,
    insert_rank_abbreviation,
)
from tepal.datasets.download.species.species_list import ListedName, compute_match_key
from tepal.images.coordinates import normalize_coordinates, parse_coordinates

PLANTAE_ID = 47126
PAGE_SIZE, TAXON_PAGE_SIZE, MAX_TAXON_IDS = 200, 100, 30
OPEN_LICENCE_CODES = "cc0,cc-by,cc-by-sa,cc-by-nd,cc-by-nc,cc-by-nc-sa,cc-by-nc-nd"
_SPECIES_RANKS = {"species", "hybrid", "infrahybrid", *RANK_ABBREVIATIONS}


class _Name(Struct, omit_defaults=True):
    name: str
    locale: str | None = None


class _Taxon(Struct, omit_defaults=True):
    id: int
    name: str = ""
    rank: str = ""
    is_active: bool = True
    ancestor_ids: list[int] = []
    ancestors: "list[_Taxon]" = []
    iconic_taxon_name: str | None = None
    current_synonymous_taxon_ids: list[int] | None = None
    preferred_common_name: str | None = None
    matched_term: str | None = None
    names: list[_Name] = []

    @property
    def is_plant(self) -> bool:
        return PLANTAE_ID in self.ancestor_ids or self.iconic_taxon_name == "Plantae"

    @property
    def label(self) -> str:
        return insert_rank_abbreviation(self.name, self.rank)

    @property
    def synonyms(self) -> list[str]:
        names = (entry.name for entry in self.names if entry.locale == "sci")
        return [name for name in names if name != self.name]


class _User(Struct, omit_defaults=True):
    login: str = ""
    name: str | None = None


class _Photo(Struct, omit_defaults=True):
    url: str | None = None
    license_code: str | None = None
    attribution: str | None = None
    hidden: bool | None = None


class _Observation(Struct, omit_defaults=True):
    id: int
    quality_grade: str = "research"
    taxon: _Taxon | None = None
    user: _User | None = None
    observed_on: str | None = None
    location: str | None = None  # "latitude,longitude"
    obscured: bool | None = None
    photos: list[_Photo] = []


class _TaxonPage(Struct):
    results: list[_Taxon]


class _ObservationPage(Struct):
    results: list[_Observation]
    total_results: int


class INaturalistService(Service):
    title = "iNaturalist"
    default_url = "https://api.inaturalist.org"
    request_interval_seconds = 1.05  # under 60 requests a minute

    def match_name(self, listed: ListedName) -> Taxon:
        key = compute_match_key(listed.name)
        results = self._search_taxa(key, {"is_active": "any"})
        named = [taxon for taxon in results if compute_match_key(taxon.name) == key]
        renamed = [
            taxon
            for taxon in results
            if key in map(compute_match_key, taxon.synonyms)
            or (not taxon.names and key == compute_match_key(taxon.matched_term or ""))
        ]
        # A species complex has the name of one of its species, and an animal may have a plant's.
        candidates = [t for t in named + renamed if t.is_plant and t.rank in _SPECIES_RANKS]
        accepted = [taxon for taxon in candidates if taxon.is_active and taxon in named]
        accepted = [taxon for taxon in accepted if taxon.label == listed.name] or accepted
        matches = accepted or self._replace_inactive_taxa(candidates)
        if len(matches) > 1:
            raise UnmatchedNameError("a name of several taxa", [taxon.label for taxon in matches])
        if matches and matches[0].rank in _SPECIES_RANKS:
            taxon = matches[0]
            ancestor_ids = frozenset(map(str, set(taxon.ancestor_ids) - {taxon.id}))
            return Taxon(str(taxon.id), taxon.label, ancestor_ids, synonyms=tuple(taxon.synonyms))
        if candidates:
            raise UnmatchedNameError("no longer a species at iNaturalist")
        if any(taxon.is_plant for taxon in named + renamed):
            raise UnmatchedNameError("a group of species")
        if named or renamed:
            raise UnmatchedNameError("not a plant")
        raise UnmatchedNameError("not found", self._suggest_names(listed, results))

    def describe_taxa(self, taxa: Sequence[Taxon]) -> Iterator[Taxon]:
        for batch in batched(taxa, MAX_TAXON_IDS):
            details = {str(entry.id): entry for entry in self._get_taxa([t.id for t in batch])}
            for taxon in batch:
                entry = details.get(taxon.id, _Taxon(0))
                names_by_rank = {ancestor.rank: ancestor.name for ancestor in entry.ancestors}
                yield taxon._replace(
                    genus=names_by_rank.get("genus") or names_by_rank.get("genushybrid", ""),
                    family=names_by_rank.get("family", ""),
                    common_name=entry.preferred_common_name or "",
                )

    def search_pages(self, taxon: Taxon | None, area: Area | None) -> Iterator[list[Observation]]:
        parameters: dict[str, object] = {
            "taxon_id": taxon.id if taxon else PLANTAE_ID,
            "quality_grade": "research",
            "photos": "true",
            "photo_license": OPEN_LICENCE_CODES,
            "per_page": PAGE_SIZE,
        }
        if area:
            parameters |= {"lat": area.latitude, "lng": area.longitude, "radius": area.radius_km}
        for page in self._request_pages(parameters):
            yield list(filter(None, map(self._convert_observation, page.results)))

    def _request_pages(self, parameters: Parameters) -> Iterator[_ObservationPage]:
        """Yield random pages and then, as those may overlap and leave gaps, pages by ID."""

        def request_page(**order: object) -> _ObservationPage:
            path = "/v1/observations"
            return self.api.get_response(path, {**parameters, **order}, _ObservationPage)

        yield (page := request_page(order_by="random", page=1))
        if len(page.results) >= page.total_results:
            return
        page_count = math.ceil(min(page.total_results, MAX_SEARCH_RESULTS) / PAGE_SIZE)
        for page_number in range(2, page_count + 1):
            yield request_page(order_by="random", page=page_number)
        last_id = 0
        for _ in range(MAX_SEARCH_RESULTS // PAGE_SIZE):
            yield (page := request_page(order_by="id", order="asc", id_above=last_id))
            if not page.results or len(page.results) >= page.total_results:
                return
            last_id = page.results[-1].id

    def _search_taxa(self, query: str, filters: Parameters) -> list[_Taxon]:
        parameters = {"q": query, "all_names": "true", "per_page": TAXON_PAGE_SIZE, **filters}
        return self.api.get_response("/v1/taxa", parameters, _TaxonPage).results

    def _get_taxa(self, ids: Sequence[object]) -> list[_Taxon]:
        path = f"/v1/taxa/{','.join(map(str, ids))}"
        return self.api.get_response(path, {"locale": self.language}, _TaxonPage).results

    def _replace_inactive_taxa(self, taxa: list[_Taxon]) -> list[_Taxon]:
        """Return the distinct active taxa among `taxa` and their successors."""
        active = {taxon.id: taxon for taxon in taxa if taxon.is_active}
        successor_ids = {
            successor_id
            for taxon in taxa
            if not taxon.is_active
            for successor_id in taxon.current_synonymous_taxon_ids or []
        }
        for ids in batched(sorted(successor_ids - active.keys()), MAX_TAXON_IDS):
            active |= {t.id: t for t in self._get_taxa(ids) if t.is_active and t.is_plant}
        return list(active.values())

    def _suggest_names(self, listed: ListedName, results: list[_Taxon]) -> list[str]:
        """Return plant names like `listed`. The search matches only the beginnings of words."""
        key = compute_match_key(listed.name)
        if by_common_name := [
            taxon.label
            for taxon in results
            if taxon.is_plant and key in (compute_match_key(entry.name) for entry in taxon.names)
        ]:
            return by_common_name[:3]
        genus, epithet, *_ = f"{key} {key}".split()
        for query in (f"{genus} {epithet[:3]}", f"{genus[:3]} {epithet}", genus, epithet):
            taxa = self._search_taxa(query, {"taxon_id": PLANTAE_ID})
            names = [
                name
                for taxon in taxa
                if taxon.is_plant and taxon.rank in _SPECIES_RANKS
                for name in (taxon.label, *taxon.synonyms)
            ]
            closest_names = find_closest_names(listed.name, names)
            if closest_names := closest_names or find_closest_names(listed.binomial, names):
                return closest_names
        return []

    def _convert_observation(self, entry: _Observation) -> Observation | None:
        taxon, user = entry.taxon, entry.user or _User()
        if not taxon or taxon.rank not in _SPECIES_RANKS or entry.quality_grade != "research":
            return None
        size = "original" if self.original_size else "medium"
        photos = tuple(
            Photo(
                re.sub(r"/square(?=\.\w*(?:\?|$))", f"/{size}", photo.url),
                _extract_author(photo.attribution or "") or user.name or user.login,
                licence,
                photo.attribution or "",
            )
            for photo in entry.photos  # the search requires only one of them to be open
            if photo.url and not photo.hidden
            if (licence := format_open_licence(photo.license_code))
        )
        latitude, _, longitude = ("" if entry.obscured else entry.location or "").partition(",")
        return Observation(
            f"https://www.inaturalist.org/observations/{entry.id}",
            taxon.name if "hybrid" in taxon.rank else " ".join(taxon.name.split()[:2]),
            frozenset(map(str, [*taxon.ancestor_ids, taxon.id])),
            user.login,
            entry.observed_on or "",
            normalize_coordinates(*parse_coordinates(latitude, longitude)),
            photos,
        )


def _extract_author(attribution: str) -> str:
    """Return the name in "(c) NAME, some rights reserved (CC BY)". It need not be the observer."""
    match = re.match(r"\(c\) (.+?), (?:some|no|all) rights reserved", attribution)
    return match[1] if match else ""
