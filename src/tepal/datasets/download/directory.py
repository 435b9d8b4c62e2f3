"""The output directory of `fetch`: a Hugging Face ImageFolder, with a manifest of its source."""

import csv
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from tepal.datasets.download_layout import MANIFEST_NAME, is_download
from tepal.datasets.readers.image_folder import METADATA_FILES
from tepal.datasets.readers.table import read_table
from tepal.datasets.records import PhotoRecord
from tepal.utils.directories import create_directory
from tepal.utils.errors import TepalError
from tepal.utils.outputs import check_output_path, list_file_names, write_atomically
from tepal.utils.stored_files import compute_digest
from tepal.utils.text import encode_csv

TABLE_NAME, DEAD_LINKS_NAME = METADATA_FILES[0], "dead-links.csv"
REPORT_NAME = "species.csv"  # what became of each name of a species list
MIN_FREE_BYTES = 200e6

type ExtraCells = Mapping[str, Mapping[str, object]]  # by URL, and then by column


class DownloadDirectory:
    """A directory that is new, empty, or from an earlier fetch of `source_name`."""

    def __init__(self, path: Path, source_name: str) -> None:
        self.path, self.table_path, self._source_name = path, path / TABLE_NAME, source_name
        manifest_path = path / MANIFEST_NAME
        check_output_path(path, kind="download", is_directory=True, is_replaceable=is_download)
        create_directory(path)
        if not list_file_names(path):
            self._write_manifest([])
        try:
            manifest = json.loads(manifest_path.read_bytes())
            stored_name, self._table_digests = manifest["source"], list(manifest["tables"])
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            raise TepalError(f"{manifest_path} is invalid. Choose another directory.") from None
        if stored_name != source_name:
            raise TepalError(f"{path} holds the photos of {stored_name}. Choose another directory.")
        table = self.table_path
        if table.exists() and compute_digest(table.read_bytes()) not in self._table_digests:
            raise TepalError(
                f"{table} has been edited, and would be replaced. "
                "Rename it first, and keep it: the new one will list only what the source has now."
            )

    def require_free_space(self, byte_count: float) -> None:
        required_bytes = byte_count + MIN_FREE_BYTES
        if (free_bytes := shutil.disk_usage(self.path).free) < required_bytes:
            raise TepalError(
                f"{self.path} has only {free_bytes / 1e9:,.1f} GB free, and needs "
                f"{required_bytes / 1e9:,.1f}. Free some disk space, and run this again."
            )

    def write_file(self, name: str, content: bytes) -> None:
        """Write `content` atomically to the relative path `name`."""
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path / name, content, flush=False)

    def read_records(self) -> list[PhotoRecord]:
        """Return the table's records that have a URL and a file. Downloads get relative paths."""
        records = read_table(self.table_path, {}) if self.table_path.exists() else []
        return [
            record._replace(path=record.path.relative_to(self.path))
            if record.path.is_relative_to(self.path)
            else record
            for record in records
            if record.url and os.path.isfile(record.path)
        ]

    def write_records(
        self, records: list[PhotoRecord], extra_cells: ExtraCells | None = None
    ) -> None:
        """Replace the table. A relative path in `records` is relative to this directory.

        `extra_cells`, if given, has the same columns for the URL of every record.
        """
        cells = extra_cells or {}
        header = ["file_name", *PhotoRecord._fields[1:], *next(iter(cells.values()), ())]
        rows = (
            [record.path.as_posix(), *record[1:], *cells.get(record.url, {}).values()]
            for record in records
        )
        content = encode_csv([header, *rows])
        # A killed process may leave either table, so the old digests stay valid.
        self._write_manifest([*self._table_digests, compute_digest(content)])
        self.write_file(TABLE_NAME, content)

    def delete_other_photos(self, urls: set[str]) -> None:
        """Delete the downloaded photos of the table whose URL is not in `urls`."""
        for record in self.read_records():
            if record.url not in urls and not record.path.is_absolute():
                (self.path / record.path).unlink(missing_ok=True)

    def read_dead_links(self) -> dict[str, str]:
        """Return the reasons by URL for the previous run's failed downloads."""
        if not (path := self.path / DEAD_LINKS_NAME).exists():
            return {}
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            return {row[0]: row[-1] for row in csv.reader(file) if row}

    def write_dead_links(self, reasons: dict[str, str]) -> None:
        self.write_file(DEAD_LINKS_NAME, encode_csv([("url", "reason"), *reasons.items()]))

    def _write_manifest(self, table_digests: list[str]) -> None:
        manifest = {"source": self._source_name, "tables": table_digests}
        self.write_file(MANIFEST_NAME, json.dumps(manifest).encode())
