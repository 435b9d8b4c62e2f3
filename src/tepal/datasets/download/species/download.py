"""Fill a directory with photos of a list's species, and its `background` with other plants."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from tepal.datasets.checklist import Checklist
from tepal.datasets.download.client import DownloadClient, RequestPolicy
from tepal.datasets.download.directory import REPORT_NAME, DownloadDirectory
from tepal.datasets.download.inaturalist import create_request_quota, is_inaturalist_url
from tepal.datasets.download.links import (
    DownloadSettings,
    PhotoDownloader,
    estimate_download_seconds,
    format_duration,
)
from tepal.datasets.download.result import Fetched, FetchedName
from tepal.datasets.download.species.api import ApiClient
from tepal.datasets.download.species.gbif_service import GbifService
from tepal.datasets.download.species.inaturalist_service import INaturalistService
from tepal.datasets.download.species.options import SearchOptions
from tepal.datasets.download.species.search import SpeciesSearch
from tepal.datasets.download.species.service import Area, Service
from tepal.datasets.download.species.species_list import ListedName, read_species_list
from tepal.datasets.download_layout import BACKGROUND_NAME
from tepal.datasets.records import PhotoRecord
from tepal.utils.errors import TepalError
from tepal.utils.locks import hold_lock
from tepal.utils.logging import logger
from tepal.utils.outputs import STAGING_PREFIX
from tepal.utils.text import encode_csv, format_count, format_list

SERVICES: dict[str, type[Service]] = {"inaturalist": INaturalistService, "gbif": GbifService}
MIN_BACKGROUND_PHOTOS, MAX_BACKGROUND_PHOTOS = 100, 1000
# The pauses after four answers of 429 outlast a rate limit's window of one minute.
API_POLICY = RequestPolicy(max_attempts=5, overload_backoffs=15)


@dataclass(frozen=True)
class SpeciesDownloader:
    """The arguments are those of `tepal.fetch`."""

    options: SearchOptions
    settings: DownloadSettings
    allow_private: bool

    def update_directory(self, path: Path, species: Checklist) -> Fetched:
        """Make the table in `path` list the photos of `species`, and download the missing ones."""
        listed_names, title = read_species_list(species), SERVICES[self.options.service].title
        directory = DownloadDirectory(path, f"a species list at {title}")
        with hold_lock(path / f"{STAGING_PREFIX}lock", path):
            self._log_estimate(len(listed_names))
            with self._open_search(directory) as search:
                names = self._match_names(search, listed_names)
                records = [
                    record
                    for taxon in self._track_steps(list(search.taxa.values()), "species searched")
                    for record in search.search_taxon(taxon, self.options.per_species)
                ]
                if not records:
                    raise TepalError(
                        f"{title} gave no research-grade, openly licensed photo of "
                        f"{format_list([taxon.name for taxon in search.taxa.values()])}."
                    )
                background_records = search.search_background(_get_background_size(len(records)))
            records, dead_links = self._download_photos(directory, records, search)
            names = _complete_names(names, search, records)
            directory.write_file(REPORT_NAME, _encode_report(names))
            if not records:
                return Fetched(path, 0, dead_links)
            if background_records:
                background = DownloadDirectory(path / BACKGROUND_NAME, f"other plants at {title}")
                background.delete_other_photos({record.url for record in background_records})
                background_records, _ = self._download_photos(
                    background, background_records, search
                )
        return Fetched(path, len(records), dead_links, len(background_records), tuple(names))

    def _log_estimate(self, name_count: int) -> None:
        """Log the time that the rate limits impose on a first run."""
        photo_count = name_count * self.options.per_species
        photo_count += _get_background_size(photo_count)
        request_count = name_count * (4 if self.options.near else 2) + photo_count / 200
        service = SERVICES[self.options.service]
        seconds = request_count * service.request_interval_seconds
        seconds += estimate_download_seconds(photo_count)
        logger.info(
            "Fetching up to %s for %s takes about %s within %s's limits. "
            "If you interrupt it, the same command resumes.",
            format_count(photo_count, "photo"),
            format_count(name_count, "name"),
            format_duration(seconds),
            service.title,
        )

    def _create_client(self, policy: RequestPolicy | None = None) -> DownloadClient:
        api_url = self.options.parse_api_url()
        return DownloadClient(allow_private=self.allow_private, trusted_url=api_url, policy=policy)

    @contextmanager
    def _open_search(self, directory: DownloadDirectory) -> Iterator[SpeciesSearch]:
        service_type, area = SERVICES[self.options.service], self.options.parse_area()
        base_url = self.options.parse_api_url() or service_type.default_url
        policy = API_POLICY._replace(
            min_interval_seconds=service_type.request_interval_seconds,
            request_quota=create_request_quota() if is_inaturalist_url(f"{base_url}/") else None,
        )
        with closing(self._create_client(policy)) as client:
            api, language = ApiClient(base_url, client, directory), self.options.parse_language()
            service = service_type(api, language, original_size=self.settings.linked_size)
            yield SpeciesSearch(service, Area(*area) if area else None)

    def _track_steps[T](self, items: list[T], description: str) -> Iterable[T]:
        counter_format = "{n_fmt}/{total_fmt} {desc}, {remaining} left"
        return tqdm(
            items,
            description,
            bar_format="{percentage:3.0f}% {bar:20} " + counter_format,
            mininterval=0.2 if sys.stderr.isatty() else 10,
            disable=not self.settings.progress,
        )

    def _match_names(self, search: SpeciesSearch, listed: list[ListedName]) -> list[FetchedName]:
        names = list(map(search.match_name, self._track_steps(listed, "names matched")))
        problems = [name.format_problem() for name in names if not name.species]
        if not search.taxa:
            raise TepalError(
                f"No name of the list is a plant species at {search.service.title}. "
                f"{format_list(problems)}"
            )
        for problem in problems:  # now, so that the list can be corrected before a long download
            logger.warning("Left out %s", problem)
        search.describe_taxa()
        return names

    def _download_photos(
        self, directory: DownloadDirectory, records: list[PhotoRecord], search: SpeciesSearch
    ) -> tuple[list[PhotoRecord], dict[str, str]]:
        """Return the `records` whose photo is in `directory`, and the others' reasons by URL."""
        with closing(self._create_client()) as client:
            downloader = PhotoDownloader(directory, client, self.settings)
            _, dead_links = downloader.update_directory(records, [], search.extra_cells)
        return [record for record in records if record.url not in dead_links], dead_links


def _get_background_size(photo_count: int) -> int:
    return min(max(photo_count // 2, MIN_BACKGROUND_PHOTOS), MAX_BACKGROUND_PHOTOS)


def _complete_names(
    names: list[FetchedName], search: SpeciesSearch, records: list[PhotoRecord]
) -> list[FetchedName]:
    """Return `names` with their common names, photo counts and failed searches."""
    photo_counts = Counter(record.species for record in records)
    return [
        replace(
            name,
            status="failed" if name.taxon_id in search.failures else name.status,
            common_name=search.taxa[name.taxon_id].common_name,
            photos=photo_counts[name.species],
            reason=search.failures.get(name.taxon_id, ""),
        )
        if name.species
        else name
        for name in names
    ]


def _encode_report(names: list[FetchedName]) -> bytes:
    rows = [vars(name) | {"suggestions": "|".join(name.suggestions)} for name in names]
    return encode_csv([list(rows[0]), *(list(row.values()) for row in rows)])
