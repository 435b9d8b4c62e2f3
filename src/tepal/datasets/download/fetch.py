"""`tepal.fetch`: download the photos of a species list, of a source's links, or of a dataset."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from tepal.datasets.checklist import Checklist
from tepal.datasets.download.client import DownloadClient
from tepal.datasets.download.directory import DEAD_LINKS_NAME, DownloadDirectory
from tepal.datasets.download.links import DownloadSettings, PhotoDownloader
from tepal.datasets.download.public_datasets import PUBLIC_DATASETS
from tepal.datasets.download.result import Fetched as Fetched
from tepal.datasets.download.species.download import SpeciesDownloader
from tepal.datasets.download.species.options import SearchOptions, ServiceName
from tepal.datasets.readers.columns import Columns
from tepal.datasets.readers.table import NoHeaderError
from tepal.datasets.records import NO_FILE, PhotoRecord
from tepal.datasets.source import read_records, require_links
from tepal.utils.errors import TepalError, summarize_error
from tepal.utils.logging import logger
from tepal.utils.text import format_alternatives, format_count


def fetch(
    what: str | os.PathLike[str] | None = None,
    folder: str | os.PathLike[str] | None = None,
    *,
    species: Checklist | None = None,
    per_species: int = SearchOptions.per_species,
    near: Sequence[float] | str | None = None,
    service: ServiceName = SearchOptions.service,
    language: str = SearchOptions.language,
    api_url: str | None = None,
    most_mb: float = 50,
    linked_size: bool = False,
    allow_private: bool = False,
    columns: Columns | None = None,
    progress: bool = False,
) -> Fetched:
    """Download photos into a directory that `train` reads, skipping those that it already has.

    Give `folder`, and either `what` or `species`. The download pauses when necessary to stay
    within iNaturalist's limits.

    Args:
        what: The path of a source with photo URLs, "flowers-102" or "plantnet-300k".
        folder: The output directory: new, empty, or from an earlier fetch of the same kind.
        species: Scientific names, or the path of a list of them. A name without an exact match
            is left out, and is in the result's `names` with the reason and suggestions.
        per_species: The number of photos to get of each of `species`.
        near: The latitude and longitude, and optionally the radius in km (50), to search first.
        service: Where to search for `species`: "inaturalist" or "gbif".
        language: The code of the common names' language, such as "de" or "pt-BR".
        api_url: The address of the service's API, for a mirror. It may be private.
        most_mb: The maximum size of one photo, in megabytes.
        linked_size: Whether to get iNaturalist's photos in the URL's size, or with `species` in
            their original size, and not at 500 pixels.
        allow_private: Whether to follow URLs that resolve to private network addresses.
        columns: The column names of `what` by field, such as `{"url": "Foto"}`.
        progress: Whether to show a progress bar on standard error.
    """
    if folder is None or (what is None) == (species is None):
        raise TepalError("Give folder and either what or species, as in species='flora.txt'.")
    if not most_mb > 0:
        raise TepalError(f"most_mb must be above 0, not {most_mb}.")
    options = SearchOptions(per_species, near, service, language, api_url)
    if species is None and options != SearchOptions():
        raise TepalError("per_species, near, service, language and api_url need species.")
    if species is not None and columns:
        raise TepalError("columns does not apply to species. Call the list's column 'species'.")
    output_path, settings = Path(folder), DownloadSettings(most_mb * 1e6, linked_size, progress)
    try:
        if species is not None:
            downloader = SpeciesDownloader(options, settings, allow_private)
            result = downloader.update_directory(output_path, species)
        else:
            with closing(DownloadClient(allow_private=allow_private)) as client:
                result = _fetch_source(
                    os.fspath(what or ""), output_path, columns, client, settings
                )
    except OSError as error:
        path = error.filename or output_path
        raise TepalError(f"Cannot write {path}: {summarize_error(error)}.") from error
    if not result.photos:
        url, reason = next(iter(result.dead_links.items()))
        report_path = output_path / DEAD_LINKS_NAME
        raise TepalError(f"No photo could be fetched. {url}: {reason}. See {report_path}.")
    return result


def _fetch_source(
    source: str,
    output_path: Path,
    columns: Columns | None,
    client: DownloadClient,
    settings: DownloadSettings,
) -> Fetched:
    """Download the public dataset called `source`, or the photos that the file links to."""
    dataset_names = {name.replace("-", ""): name for name in PUBLIC_DATASETS}
    if dataset_name := dataset_names.get(source.lower().replace("-", "")):
        directory = DownloadDirectory(output_path, dataset_name)
        PUBLIC_DATASETS[dataset_name](directory, client, settings.progress)
        return Fetched(output_path, len(read_records(output_path)), {})
    if not os.path.exists(source):
        alternatives = format_alternatives(["a table", "an archive", *PUBLIC_DATASETS])
        raise TepalError(f"{source} does not exist. Give {alternatives}.")
    try:
        records = read_records(source, columns)
    except NoHeaderError as error:
        raise TepalError(f"{error} For a list of names, use --species.") from error
    require_links(records, source)
    remote_records, local_records = _partition_records(records, source)
    directory = DownloadDirectory(output_path, Path(source).resolve().name)
    local_records += _find_removed_records(directory.read_records(), records, local_records)
    downloader = PhotoDownloader(directory, client, settings)
    return Fetched(output_path, *downloader.update_directory(remote_records, local_records))


def _partition_records(
    records: list[PhotoRecord], source_name: str
) -> tuple[list[PhotoRecord], list[PhotoRecord]]:
    """Return the labelled `records` to download, and the local ones. A file overrides its URL."""
    remote_records, local_records = [], []
    for record in (record for record in records if record.species):
        if record.url and not (os.path.isfile(record.path) and record.path.stat().st_size):
            remote_records.append(record)
        elif record.path is not NO_FILE:
            local_records.append(record._replace(path=record.path.resolve()))
    if not any(record.url for record in remote_records + local_records):
        raise TepalError(f"No photo that {source_name} links to is identified to species.")
    if omitted_count := len(records) - len(remote_records) - len(local_records):
        row_count = format_count(omitted_count, "row")
        logger.warning("Left out %s with no species or no link.", row_count)
    return remote_records, local_records


def _find_removed_records(
    old_records: list[PhotoRecord], new_records: list[PhotoRecord], local_records: list[PhotoRecord]
) -> list[PhotoRecord]:
    """Return the `old_records` that the source no longer has, so that they stay in the table.

    A photo that `new_records` has under another URL query gets its new labels.
    """
    old_urls = {record.url for record in old_records}
    new_urls = {record.url for record in new_records}
    local_paths = {record.path for record in local_records}
    removed = [
        old for old in old_records if old.url not in new_urls and old.path not in local_paths
    ]
    added_by_key = _index_by_photo([new for new in new_records if new.url not in old_urls])
    relabelled = {
        old: old._replace(species=new.species, genus=new.genus, family=new.family)
        for key, old in _index_by_photo(removed).items()
        if (new := added_by_key.get(key))
    }
    if removed:
        photo_count = format_count(len(removed), "photo")
        logger.info("Keeping %s that the source no longer has.", photo_count)
    return [relabelled.get(record, record) for record in removed]


def _index_by_photo(records: list[PhotoRecord]) -> dict[tuple[str, str], PhotoRecord]:
    """Index `records` by observation (the plant's ID) and URL without query, if unambiguous."""
    keys = [(record.observation, record.url.partition("?")[0]) for record in records]
    counts = Counter(keys)
    return {k: record for k, record in zip(keys, records, strict=True) if k[0] and counts[k] == 1}
