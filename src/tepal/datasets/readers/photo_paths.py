"""Find the files that a table's relative paths refer to."""

import os
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tepal.datasets.records import PhotoRecord
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger

_SAMPLE_SIZE = 200
_PATH_PATTERNS = (
    "{path}", "{species}/{path}", "{split}/{path}", "{split}/{species}/{path}", "{path}.jpg",
    "{path}.png",
)  # fmt: skip
_IMAGE_DIRECTORY = re.compile(
    r"(?i)(?:[a-z]+[ _-]?)?(?:image|img|photo|foto|picture|pic|jpe?g)s?(?:[ _-][a-z0-9]+)?"
    r"|data(?:set)?"
)
_LABEL_DIRECTORY = re.compile(r"(?i)(?:label|annotation|meta(?:data)?|table|csv|split|list)s?")


def sample_relative_paths(paths: Sequence[str]) -> list[str]:
    """Return up to 200 evenly spaced entries of `paths` that are neither absolute nor URLs."""
    relative_paths = [
        path for path in paths if path and not os.path.isabs(path) and "://" not in path
    ]
    return relative_paths[:: len(relative_paths) // _SAMPLE_SIZE + 1]


def resolve_path(directory: Path, text: str) -> Path:
    """Return `directory / text`, with each name in the Unicode form that exists on disk.

    macOS decomposes accents in file names (NFD), while tables usually compose them (NFC).
    """
    path = directory / text.replace("\\", "/")
    if text.isascii() or os.path.exists(path):
        return path
    resolved = directory
    for name in Path(text.replace("\\", "/")).parts:
        forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        existing = next((form for form in forms if os.path.exists(resolved / form)), None)
        if existing is None:
            return path
        resolved /= existing
    return resolved


def locate_photos(
    table: Path, records: list[PhotoRecord], path_cells: Sequence[str]
) -> list[PhotoRecord]:
    """Return `records` with the paths at which their `path_cells` exist, if they are elsewhere.

    A table may omit the directories of a photo's split and class, or the suffix of its file.
    """
    for pattern in _PATH_PATTERNS:
        paths = [
            cell and pattern.format(path=cell, split=record.split, species=record.species)
            for record, cell in zip(records, path_cells, strict=True)
        ]
        directory = find_image_directory(table, paths)
        sample = sample_relative_paths(paths)
        if not sample or any(os.path.isfile(resolve_path(directory, path)) for path in sample):
            if pattern == "{path}" and directory == table.parent:
                return records
            return [
                record._replace(path=resolve_path(directory, path))
                if path and not os.path.isabs(cell)
                else record
                for record, path, cell in zip(records, paths, path_cells, strict=True)
            ]
    return records


def find_image_directory(table: Path, paths: Sequence[str]) -> Path:
    """Return the directory that `paths` are relative to: the table's, if any of them is there.

    Otherwise it is the subdirectory named like "images" or like the table that has most of them.
    The parent is searched only from a directory such as "labels": elsewhere it is not part of
    the data set, and could hold other photos with the same camera file names.
    """
    sample = sample_relative_paths(paths)

    def count_files(directory: Path) -> int:
        return sum(os.path.isfile(resolve_path(directory, path)) for path in sample)

    if not sample or count_files(table.parent):
        return table.parent
    table_directory = table.parent.resolve()
    parents = [table_directory.parent] if _LABEL_DIRECTORY.fullmatch(table_directory.name) else []
    candidates = list(parents)
    for directory in (table.parent, *parents):
        with suppress(OSError):
            candidates += [
                path
                for path in sorted(directory.glob("*/"))
                if _IMAGE_DIRECTORY.fullmatch(path.name) or path.name == table.stem
            ]
    matches = {path.resolve(): path for path in candidates if 2 * count_files(path) > len(sample)}
    directories = list(matches.values())
    prefix = re.split(r"[\W_]", table.stem)[0]  # train_metadata.json goes with train_images
    directories = [path for path in directories if path.name.startswith(prefix)] or directories
    if len(directories) > 1:
        raise TepalError(
            f"The photos of {table} could be those in {directories[0]} or in {directories[1]}. "
            "Move the table into the correct directory."
        )
    if not directories:
        return table.parent
    logger.info("Reading the photos of %s from %s.", table, directories[0])
    return directories[0]
