"""Read Hugging Face's ImageFolder or a Roboflow export: a table at the root or in each split."""

import os
from pathlib import Path

from tepal.datasets.download_layout import find_background_directory, is_download
from tepal.datasets.readers.columns import Columns
from tepal.datasets.readers.directories import read_class_directories
from tepal.datasets.readers.roboflow import CLASSES_FILE, read_one_hot_table
from tepal.datasets.readers.table import NoHeaderError, read_table
from tepal.datasets.records import PhotoRecord, Split, parse_split_name
from tepal.images.files import find_photos
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_count, format_list

METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def read_image_folder(root: Path, columns: Columns) -> list[PhotoRecord]:
    """Return the records under `root`, or an empty list if it has no metadata table with labels."""
    if records := _read_metadata(root, columns, "train"):
        if any(record.split != "train" for record in records):
            return records
        # A table at the root may leave the splits to the directory names.
        return [record._replace(split=_infer_split(record.path, root)) for record in records]
    if is_download(root):  # its subdirectories are not classes
        raise TepalError(
            f"{root} is a download with no photo in {METADATA_FILES[0]}. "
            "Run the same tepal fetch command again, or give the path of a table."
        )
    directories = sorted([*root.glob("*/"), *root.glob("data/*/")])
    splits = {path: split for path in directories if (split := parse_split_name(path.name))}
    metadata = {path: _read_metadata(path, columns, split) for path, split in splits.items()}
    if any(metadata.values()):
        for directory, split in splits.items():
            records += metadata[directory] or [
                record._replace(split=split) for record in read_class_directories(directory)
            ]
    return records


def _read_metadata(directory: Path, columns: Columns, split: Split) -> list[PhotoRecord]:
    names = [name for name in (*METADATA_FILES, CLASSES_FILE) if os.path.isfile(directory / name)]
    if len(names) > 1:
        raise TepalError(f"{directory} has {names[0]} and {names[1]}. Give one of them.")
    if not names:
        return []
    table, is_roboflow = directory / names[0], names[0] == CLASSES_FILE and not columns
    try:
        records = read_one_hot_table(table, split) if is_roboflow else []
        records = records or read_table(table, columns, split=split)
    except NoHeaderError:
        if columns:
            raise
        return []
    listed_paths = {record.path for record in records}
    if not any(map(os.path.isfile, listed_paths)):
        return []  # the table describes another directory layout
    if background := find_background_directory(directory):  # its own table lists its photos
        listed_paths.update(find_photos(background))
    if unlisted := [path for path in find_photos(directory) if path not in listed_paths]:
        count = format_count(len(unlisted), "photo")
        logger.warning(
            "Left out %s that %s does not list: %s.", count, table, format_list(unlisted)
        )
    return records


def _infer_split(photo: Path, root: Path) -> Split:
    return next(filter(None, map(parse_split_name, photo.parts[len(root.parts) : -1])), "train")
