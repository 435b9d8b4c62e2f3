"""GBIF's API, with the Catalogue of Life as its taxonomy."""

from collections import Counter
from collections.abc import Iterator, Sequence
from urllib.parse import quote

import langcodes
from msgspec import Struct

from tepal.datasets.download.species.service import (
    MAX_SEARCH_RESULTS,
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
from tepal.datasets.taxonomy.names import split_authorship
from tepal.datasets.taxonomy.ranks import is_infraspecific_rank
from tepal.images.coordinates import normalize_coordinates

CATALOGUE_KEY = "7ddf754f-d193-4cc9-b351-99906754a03b"
BACKBONE_KEY = "d7dddbf4-2cf0-4f39-9b2a-bb099caae36c"  # the frozen taxonomy, with integer keys
RESEARCH_GRADE_DATASET_KEY = "50c9509d-22c7-4a22-a47d-8c48425ef4a7"  # published by iNaturalist
PAGE_SIZE = 300
MAX_UNCERTAINTY_METRES = 10_000  # obscured coordinates have more


class _Response(Struct, rename="camel", omit_defaults=True):
    pass


class _Usage(_Response):
    key: str | int = ""
    name: str = ""
    canonical_name: str = ""
    rank: str = ""
    status: str = ""

    @property
    def label(self) -> str:
        """The name with its hybrid sign and rank abbreviation, and without authors."""
        name = self.canonical_name or split_authorship(self.name)[0]
        words = insert_rank_abbreviation(name, self.rank).split()
        if len(words) == 2 and self.name.startswith(f"{words[0]} ×"):
            words.insert(1, "×")
        return " ".join(words)

    @property
    def is_species(self) -> bool:
        return self.rank == "SPECIES" or is_infraspecific_rank(self.rank)


class _Diagnostics(_Response):
    alternatives: "list[_Match]" = []


class _Match(_Response):
    diagnostics: _Diagnostics
    usage: _Usage | None = None
    accepted_usage: _Usage | None = None
    classification: list[_Usage] = []

    @property
    def accepted(self) -> _Usage:
        return self.accepted_usage or self.usage or _Usage()

    @property
    def name(self) -> str:
        return self.usage.label if self.usage else ""

    def get_ancestor(self, rank: str) -> _Usage:
        return next((entry for entry in self.classification if entry.rank == rank), _Usage())


class _VernacularName(_Response):
    vernacular_name: str = ""
    language: str | None = None
    preferred_name: bool | None = None


class _Synonym(_Response):
    scientific_name: str = ""


class _Synonymy(_Response):
    # The heterotypic synonyms include later homonyms, which differ only by author from the
    # accepted names of other species.
    homotypic: list[_Synonym] | None = None


class _TaxonInfo(_Response):
    vernacular_names: list[_VernacularName] | None = None
    synonyms: _Synonymy | None = None


class _VernacularNamePage(_Response):
    results: list[_VernacularName]


class _Media(_Response):
    type: str | None = None
    identifier: str | None = None
    license: str | None = None
    creator: str | None = None
    rights_holder: str | None = None


class _Classification(_Response):
    classification: list[_Usage] = []


class _Occurrence(_Response):
    key: int
    references: str | None = None
    species: str | None = None
    classifications: dict[str, _Classification] = {}
    recorded_by: str | None = None
    event_date: str | None = None
    decimal_latitude: float | None = None
    decimal_longitude: float | None = None
    coordinate_uncertainty_in_meters: float | None = None
    media: list[_Media] = []


class _OccurrencePage(_Response):
    results: list[_Occurrence]
    end_of_records: bool
    count: int = MAX_SEARCH_RESULTS


class GbifService(Service):
    title = "GBIF"
    default_url = "https://api.gbif.org"
    request_interval_seconds = 0.25  # GBIF publishes no limit, and answers 429 under load

    _plantae_key = ""  # in the Catalogue of Life; set by the first match

    def match_name(self, listed: ListedName) -> Taxon:
        name, authorship = split_authorship(listed.text)
        has_author = bool(authorship) and name == listed.name
        best = self._request_match(listed.text if has_author else listed.name, CATALOGUE_KEY)
        key, matches = compute_match_key(listed.name), [best, *best.diagnostics.alternatives]
        plants = [match for match in matches if match.get_ancestor("KINGDOM").name == "Plantae"]
        # The names are compared here because the service also returns variants and higher taxa.
        exact = [match for match in plants if compute_match_key(match.name) == key]
        if not exact:
            if compute_match_key(best.name) == key:
                raise UnmatchedNameError("not a plant")
            names = [match.name for match in plants if match.accepted.is_species]
            suggestions = find_closest_names(listed.name, names)
            raise UnmatchedNameError("not found", suggestions or names[:1])
        labels = list(dict.fromkeys(match.accepted.label for match in exact))
        is_decided = exact[0] is best and (has_author or best.accepted_usage is None)
        if len(labels) > 1 and not is_decided:
            raise UnmatchedNameError("a name of several taxa", labels)
        match = exact[0]
        if match.usage and match.usage.status in ("MISAPPLIED", "AMBIGUOUS_SYNONYM"):
            raise UnmatchedNameError("an ambiguous or misapplied name", labels)
        if not match.accepted.is_species:
            raise UnmatchedNameError("a group of species")
        self._plantae_key = str(match.get_ancestor("KINGDOM").key)
        taxon_id = str(match.accepted.key)
        return Taxon(
            taxon_id,
            match.accepted.label,
            frozenset(str(entry.key) for entry in match.classification) - {taxon_id},
            match.get_ancestor("GENUS").name,
            match.get_ancestor("FAMILY").name,
        )

    def describe_taxa(self, taxa: Sequence[Taxon]) -> Iterator[Taxon]:
        for taxon in taxa:
            path = f"/v2/taxon/{CATALOGUE_KEY}/{quote(taxon.id, safe='')}/info"
            info = self.api.get_response(path, {}, _TaxonInfo, default=_TaxonInfo())
            synonyms = (info.synonyms or _Synonymy()).homotypic or []
            yield taxon._replace(
                common_name=self._select_common_name(info.vernacular_names or [])
                or self._select_common_name(self._request_backbone_names(taxon)),
                synonyms=tuple(split_authorship(entry.scientific_name)[0] for entry in synonyms),
            )

    def search_pages(self, taxon: Taxon | None, area: Area | None) -> Iterator[list[Observation]]:
        parameters: dict[str, object] = {
            "checklistKey": CATALOGUE_KEY,
            "taxonKey": taxon.id if taxon else self._plantae_key,
            "datasetKey": RESEARCH_GRADE_DATASET_KEY,
            "mediaType": "StillImage",
            "shuffle": "tepal",  # a seed; the default order has the latest months first
            "limit": PAGE_SIZE,
        }
        if area:
            parameters["geoDistance"] = f"{area.latitude:f},{area.longitude:f},{area.radius_km:g}km"
        for offset in range(0, MAX_SEARCH_RESULTS, PAGE_SIZE):
            page = self.api.get_response(
                "/v1/occurrence/search", parameters | {"offset": offset}, _OccurrencePage
            )
            yield list(filter(None, map(_convert_occurrence, page.results)))
            if page.end_of_records or offset + PAGE_SIZE >= page.count:
                return

    def _request_match(self, name: str, checklist_key: str) -> _Match:
        parameters = {"scientificName": name, "kingdom": "Plantae", "verbose": "true"}
        return self.api.get_response(
            "/v2/species/match", parameters | {"checklistKey": checklist_key}, _Match
        )

    def _request_backbone_names(self, taxon: Taxon) -> list[_VernacularName]:
        """Return the backbone's common names. Their endpoint takes only the backbone's keys."""
        match = self._request_match(taxon.name, BACKBONE_KEY)
        is_same_taxon = compute_match_key(match.accepted.label) == compute_match_key(taxon.name)
        if not is_same_taxon or match.get_ancestor("KINGDOM").name != "Plantae":
            return []
        path = f"/v1/species/{quote(str(match.accepted.key), safe='')}/vernacularNames"
        default = _VernacularNamePage([])
        return self.api.get_response(path, {"limit": 1000}, _VernacularNamePage, default).results

    def _select_common_name(self, entries: list[_VernacularName]) -> str:
        """Return a preferred name or else the most frequent, as some have the wrong language."""
        language = langcodes.get(self.language).language
        entries = [
            entry
            for entry in entries
            if entry.language and langcodes.tag_is_valid(entry.language)
            if langcodes.get(entry.language).language == language
        ]
        counts = Counter(entry.vernacular_name.casefold() for entry in entries)
        return max(
            entries,
            key=lambda entry: (
                bool(entry.preferred_name),
                counts[entry.vernacular_name.casefold()],
            ),
            default=_VernacularName(),
        ).vernacular_name


def _convert_occurrence(entry: _Occurrence) -> Observation | None:
    lineage = entry.classifications.get(CATALOGUE_KEY, _Classification()).classification
    species = next((usage.name for usage in lineage if usage.rank == "SPECIES"), entry.species)
    if not species:
        return None
    photos = tuple(
        Photo(media.identifier, media.creator or media.rights_holder or "", licence)
        for media in entry.media
        if media.identifier and media.type == "StillImage"
        if (licence := format_open_licence(media.license))  # the record's licence does not apply
    )
    is_obscured = (entry.coordinate_uncertainty_in_meters or 0) > MAX_UNCERTAINTY_METRES
    coordinates = normalize_coordinates(entry.decimal_latitude, entry.decimal_longitude)
    return Observation(
        entry.references or f"https://www.gbif.org/occurrence/{entry.key}",
        species,
        frozenset(str(usage.key) for usage in lineage),
        entry.recorded_by or "",
        (entry.event_date or "")[:10],
        None if is_obscured else coordinates,
        photos,
    )
