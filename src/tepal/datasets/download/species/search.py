"""Match a list's names at a service, and choose the photos of their taxa and of other plants."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tepal.datasets.download.hosts import LinkError
from tepal.datasets.download.result import FetchedName
from tepal.datasets.download.species.selection import iterate_photos
from tepal.datasets.download.species.service import (
    Area,
    Observation,
    Photo,
    Service,
    Taxon,
    UnmatchedNameError,
)
from tepal.datasets.download.species.species_list import ListedName, compute_match_key
from tepal.datasets.records import NO_FILE, PhotoRecord
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger


@dataclass
class SpeciesSearch:
    """Call `match_name` for each name, then `describe_taxa`, and then the two searches."""

    service: Service
    area: Area | None
    taxa: dict[str, Taxon] = field(default_factory=dict)  # by ID, in the list's order
    failures: dict[str, str] = field(default_factory=dict)  # the reason by taxon ID
    # The cells that `PhotoRecord` has no field for, by URL. It has each chosen photo, and keeps
    # a photo that two observations share from getting two labels.
    extra_cells: dict[str, dict[str, object]] = field(default_factory=dict)
    _listed_names: dict[str, list[str]] = field(default_factory=dict)  # by taxon ID

    def match_name(self, listed: ListedName) -> FetchedName:
        try:
            if listed.problem:
                raise UnmatchedNameError(listed.problem)
            taxon = self.service.match_name(listed)
        except UnmatchedNameError as error:
            suggestions = error.suggestions
            return FetchedName(listed.text, "unmatched", reason=str(error), suggestions=suggestions)
        except LinkError as error:
            return FetchedName(listed.text, "failed", reason=str(error))
        self.taxa.setdefault(taxon.id, taxon)
        self._listed_names.setdefault(taxon.id, []).append(listed.name)
        is_accepted = compute_match_key(taxon.name) == compute_match_key(listed.name)
        status = "accepted" if is_accepted else "synonym"
        return FetchedName(listed.text, status, taxon.name, taxon_id=taxon.id)

    def describe_taxa(self) -> None:
        """Add families, common names and synonyms. No synonym is a listed taxon's accepted name."""
        try:
            taxa = list(self.service.describe_taxa(list(self.taxa.values())))
        except LinkError as error:
            raise TepalError(
                f"Cannot get the common names from {self.service.title}: {error}. "
                "The same command resumes."
            ) from error
        accepted_keys = {compute_match_key(taxon.name) for taxon in taxa}
        for taxon in taxa:
            names = (*taxon.synonyms, *self._listed_names[taxon.id])
            names_by_key = {compute_match_key(name): name for name in names}
            synonyms = (name for key, name in names_by_key.items() if key not in accepted_keys)
            self.taxa[taxon.id] = taxon._replace(synonyms=tuple(synonyms))

    def search_taxon(self, taxon: Taxon, photo_count: int) -> list[PhotoRecord]:
        """Return up to `photo_count` records of `taxon`, without those of its listed subtaxa."""
        subtaxon_ids = {other.id for other in self.taxa.values() if taxon.id in other.ancestor_ids}

        def is_eligible(observation: Observation) -> bool:
            ids = observation.taxon_ids
            return (not ids or taxon.id in ids) and subtaxon_ids.isdisjoint(ids)

        return [
            record._replace(
                species=taxon.name,
                genus=taxon.genus,
                family=taxon.family,
                common_name=taxon.common_name,
                synonyms="|".join(taxon.synonyms),
            )
            for record in self._collect_records(taxon, photo_count, is_eligible)
        ]

    def search_background(self, photo_count: int) -> list[PhotoRecord]:
        """Return up to `photo_count` records of plants of which no taxon is listed.

        The service is not asked to exclude them, so that an edited list reuses the responses.
        """
        binomials = {
            tuple(compute_match_key(name).split()[:2])
            for taxon in self.taxa.values()
            for name in (taxon.name, *taxon.synonyms)
        }

        def is_eligible(observation: Observation) -> bool:
            binomial = tuple(compute_match_key(observation.species).split()[:2])
            return binomial not in binomials and self.taxa.keys().isdisjoint(observation.taxon_ids)

        return self._collect_records(None, photo_count, is_eligible)

    def _collect_records(
        self, taxon: Taxon | None, photo_count: int, is_eligible: Callable[[Observation], bool]
    ) -> list[PhotoRecord]:
        """Return the records to download. After a failed request, return those found so far."""
        records: list[PhotoRecord] = []
        try:
            for observation, photo in iterate_photos(self.service, taxon, self.area, is_eligible):
                if photo.url in self.extra_cells:
                    continue
                cells: dict[str, object] = {"attribution": photo.attribution}
                cells["taxon_id"] = taxon.id if taxon else ""
                self.extra_cells[photo.url] = cells
                record = _create_record(observation, photo)
                if self.area:
                    # Only species that are scarce in the area get distant photos. A geographic
                    # prior would learn from them that the common species grow nowhere else.
                    cells["observed_latitude"] = record.latitude
                    cells["observed_longitude"] = record.longitude
                    record = record._replace(latitude=None, longitude=None)
                records.append(record)
                if len(records) == photo_count:
                    break
        except LinkError as error:
            if taxon:
                self.failures[taxon.id] = str(error)
            subject = taxon.name if taxon else "other plants"
            logger.warning(
                "The search for %s failed: %s. The same command retries.", subject, error
            )
        return records


def _create_record(observation: Observation, photo: Photo) -> PhotoRecord:
    latitude, longitude = observation.coordinates or (None, None)
    return PhotoRecord(
        NO_FILE,
        observation.species,
        observation=observation.id,
        observer=observation.observer,
        latitude=latitude,
        longitude=longitude,
        date=observation.date,
        url=photo.url,
        author=photo.author,
        licence=photo.licence,
    )
