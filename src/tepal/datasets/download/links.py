"""Download the photos that records link to."""

import hashlib
import io
import queue
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from tepal.datasets.download import hosts
from tepal.datasets.download.client import DownloadClient
from tepal.datasets.download.directory import DownloadDirectory, ExtraCells
from tepal.datasets.download.inaturalist import get_medium_url
from tepal.datasets.records import PhotoRecord
from tepal.images.decoding import decode_photo
from tepal.images.files import find_photos
from tepal.utils.errors import PhotoError
from tepal.utils.logging import logger, track_progress
from tepal.utils.text import format_count

WORKER_COUNT = 16
_DECODE_SEMAPHORE = threading.Semaphore(2)  # a small file may decode to a huge image
_SUFFIX_BY_FORMAT = {"JPEG": "jpg", "MPO": "jpg", "HEIF": "heic"}

type _DownloadResult = tuple[str, Path | Exception]


class DownloadSettings(NamedTuple):
    max_bytes: float  # of one photo
    linked_size: bool  # whether to get iNaturalist's photos in the URL's size, not at 500 pixels
    progress: bool


@dataclass
class PhotoDownloader:
    """Saves each photo in `directory` under the hash of its URL."""

    directory: DownloadDirectory
    client: DownloadClient
    settings: DownloadSettings

    def update_directory(
        self,
        remote_records: list[PhotoRecord],
        local_records: list[PhotoRecord],
        extra_cells: ExtraCells | None = None,
    ) -> tuple[int, dict[str, str]]:
        """Download the missing photos, and write the table even after an error or interrupt.

        Return the table's row count, and the reason for each failure by URL.
        """
        root = self.directory.path
        (root / "photos").mkdir(exist_ok=True)
        paths_by_hash = {path.stem: path.relative_to(root) for path in find_photos(root / "photos")}
        unique_urls = dict.fromkeys(record.url for record in remote_records)
        urls = [url for url in unique_urls if _hash_url(url) not in paths_by_hash]
        # URLs that failed before go last, or they would exhaust their host's failure limit again.
        old_reasons, hint = self.directory.read_dead_links(), hosts.RETRY_LATER_HINT
        urls.sort(key=lambda url: url in old_reasons and hint not in old_reasons[url])
        if urls:
            host_photo_count = max(Counter(map(_get_host, urls)).values())
            duration = format_duration(estimate_download_seconds(host_photo_count))
            logger.info(
                "Downloading %s to %s takes at least %s.",
                format_count(len(urls), "photo"),
                root,
                duration,
            )
        reasons, show_progress = {}, self.settings.progress and bool(urls)
        try:
            with closing(self._download_concurrently(urls)) as results:
                for url, result in track_progress(results, total=len(urls), enabled=show_progress):
                    if isinstance(result, Path):
                        paths_by_hash[result.stem] = result
                    elif isinstance(result, hosts.LinkError | PhotoError):
                        reasons[url] = str(result)
                    else:
                        raise result
        finally:
            records = [
                record._replace(path=path)
                for record in remote_records
                if (path := paths_by_hash.get(_hash_url(record.url)))
            ] + local_records
            dead_links = {url: reasons[url] for url in urls if url in reasons}
            self.directory.write_records(records, extra_cells)
            self.directory.write_dead_links(dead_links)
        if unlisted_paths := set(paths_by_hash.values()) - {record.path for record in records}:
            logger.warning(
                "%s does not list %s that an earlier run fetched. "
                "An older table may have the labels.",
                self.directory.table_path,
                format_count(len(unlisted_paths), "photo"),
            )
        return len(records), dead_links

    def _download_concurrently(self, urls: list[str]) -> Generator[_DownloadResult, None, None]:
        """Yield each URL with its photo's relative path or its exception, in completion order."""
        urls_by_host: dict[str, list[str]] = defaultdict(list)
        for url in urls:
            urls_by_host[_get_host(url)].append(url)
        # With one batch for each connection, a slow host blocks at most MAX_CONNECTIONS workers.
        batches = deque(
            host_urls[offset :: hosts.MAX_CONNECTIONS]
            for offset in range(hosts.MAX_CONNECTIONS)
            for host_urls in urls_by_host.values()
        )
        results: queue.SimpleQueue[_DownloadResult] = queue.SimpleQueue()

        def run_worker() -> None:
            with suppress(IndexError):  # no batch is left
                while True:
                    for url in batches.popleft():
                        if self.client.stop_event.is_set():
                            return
                        try:
                            results.put((url, self._download_photo(url)))
                        except Exception as error:
                            results.put((url, error))

        try:
            for _ in range(WORKER_COUNT):  # daemons, so that Ctrl-C never waits for a server
                threading.Thread(target=run_worker, daemon=True).start()
            yield from (results.get() for _ in urls)
        finally:
            self.client.stop_event.set()

    def _download_photo(self, url: str) -> Path:
        """Save a photo under the hash of `url`, whatever size is downloaded."""
        preferred_url = url if self.settings.linked_size else get_medium_url(url)
        try:
            content = self.client.read_url(preferred_url, self.settings.max_bytes)
        except hosts.NotFoundError:
            if preferred_url == url:
                raise
            content = self.client.read_url(url, self.settings.max_bytes)
        with _DECODE_SEMAPHORE:
            decode_photo(content, 32)
        image_format, url_hash = str(Image.open(io.BytesIO(content)).format), _hash_url(url)
        suffix = _SUFFIX_BY_FORMAT.get(image_format, image_format.lower())
        name = f"photos/{url_hash[:2]}/{url_hash}.{suffix}"
        self.directory.require_free_space(len(content))
        self.directory.write_file(name, content)
        return Path(name)


def estimate_download_seconds(photo_count: int) -> float:
    """Return the time that the rate limit imposes on `photo_count` downloads from one host."""
    return photo_count / hosts.MAX_REQUESTS_PER_SECOND


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return format_count(max(round(seconds), 1), "second")
    if seconds < 90 * 60:
        return format_count(round(seconds / 60), "minute")
    return f"{seconds / 3600:.1f} hours"


def _get_host(url: str) -> str:
    return url.partition("//")[2].partition("/")[0].lower()


def _hash_url(url: str) -> str:
    return hashlib.sha256(url.encode(errors="replace")).hexdigest()[:24]
