"""Copy notebooks' photos into a survey, so that they outlive the exported files."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from sqlite3 import Row
from typing import Self

import msgspec

from tepal.images.files import PHOTO_SUFFIXES
from tepal.images.identity import hash_image_data
from tepal.surveys.database import Database
from tepal.surveys.notebooks.archives import Notebook
from tepal.surveys.notebooks.schema import Plant, PlantPhoto
from tepal.utils.directories import write_files
from tepal.utils.errors import PhotoError, TepalError, summarize_error
from tepal.utils.logging import logger
from tepal.utils.outputs import write_atomically


@dataclass(frozen=True)
class StoredPlant:
    """A row of the table `plants`."""

    plant: Plant
    record_id: int
    image_hashes: dict[str, str]
    decided_at: float | None

    @classmethod
    def from_row(cls, row: Row) -> Self:
        plant = msgspec.json.decode(row["entry"], type=Plant)
        return cls(plant, row["record_id"], json.loads(row["image_hashes"]), row["decided_at"])


@dataclass(frozen=True)
class ExtractedPlant:
    plant: Plant
    paths: dict[str, Path]  # by photo id; the stem of each is the image's hash in hexadecimal
    previous: StoredPlant | None  # from the last import


class PhotoExtractor:
    """Writes each image once, to a file in `database.photo_directory` named after its hash."""

    def __init__(self, database: Database) -> None:
        self._database, self._directory = database, database.photo_directory
        self._paths_by_hash = {path.stem: path for path in self._directory.glob("[0-9a-f]*")}
        self.skipped_count = 0

    def extract_plants(self, notebooks: Sequence[Notebook]) -> list[ExtractedPlant]:
        """Return the latest entry of each plant in order of time, unless a later one is stored."""
        if not notebooks:
            return []
        with self._database.begin() as connection:
            rows = connection.execute("SELECT * FROM plants").fetchall()
        stored_plants = {row["uuid"]: StoredPlant.from_row(row) for row in rows}
        entries = [stored.plant for stored in stored_plants.values()]
        entries += [plant for notebook in notebooks for plant in notebook.plants]
        latest = {plant.id: plant for plant in sorted(entries, key=lambda plant: plant.modified)}
        results = []
        for notebook in notebooks:
            with notebook.open_photos() as read_photo:
                paths_by_file: dict[str, Path | None] = {}
                for plant in notebook.plants:
                    if latest[plant.id] is not plant:
                        continue
                    previous, paths = stored_plants.get(plant.id), {}
                    for photo in plant.photos:
                        if photo.file not in paths_by_file:
                            paths_by_file[photo.file] = self._extract_photo(
                                notebook, read_photo, photo, previous
                            )
                        if path := paths_by_file[photo.file]:
                            paths[photo.id] = path
                    results.append(ExtractedPlant(plant, paths, previous))
        if self._directory.exists():
            write_files(self._directory, {})  # flushes the directory
        return sorted(results, key=lambda result: result.plant.time)

    def _extract_photo(
        self,
        notebook: Notebook,
        read_photo: Callable[[str], bytes],
        photo: PlantPhoto,
        previous: StoredPlant | None,
    ) -> Path | None:
        if previous and (path := self._paths_by_hash.get(previous.image_hashes.get(photo.id, ""))):
            return path
        try:
            content = read_photo(photo.file)
        except PhotoError as error:
            logger.warning("Skipped a photo of %s: %s.", notebook.path, error)
            self.skipped_count += 1
            return None
        if (image_hash := hash_image_data(content).hex()) not in self._paths_by_hash:
            suffix = PurePosixPath(photo.file).suffix.lower()
            path = self._directory / (image_hash + (suffix if suffix in PHOTO_SUFFIXES else ""))
            try:
                self._directory.mkdir(0o700, exist_ok=True)
                write_atomically(path, content, private=True)
            except OSError as error:
                raise TepalError(f"Cannot write {path}: {summarize_error(error)}.") from error
            self._paths_by_hash[image_hash] = path
        return self._paths_by_hash[image_hash]
