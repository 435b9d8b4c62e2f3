"""Read a source (a directory, table or archive), and select photos for training or evaluation."""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from tepal.datasets.readers import darwin_core, inaturalist, plantnet
from tepal.datasets.readers.cells import read_json
from tepal.datasets.readers.columns import Columns
from tepal.datasets.readers.directories import read_class_directories, read_unlabelled_directory
from tepal.datasets.readers.directory_names import reject_non_species_directories
from tepal.datasets.readers.file_names import FILE_NAME_MESSAGE_PARTS, read_file_name_texts
from tepal.datasets.readers.image_folder import read_image_folder
from tepal.datasets.readers.imageclef import apply_imageclef_labels
from tepal.datasets.readers.keywords import KEYWORD_MESSAGE_PARTS, read_keyword_texts
from tepal.datasets.readers.limits import MAX_XML_BYTES
from tepal.datasets.readers.memory_table import MEMORY_TABLE_NAME, read_memory_table
from tepal.datasets.readers.placeholders import clear_placeholders
from tepal.datasets.readers.roboflow import CLASSES_FILE, read_one_hot_table
from tepal.datasets.readers.table import read_table
from tepal.datasets.readers.text_labels import label_photos
from tepal.datasets.records import NO_FILE, PhotoRecord, Split
from tepal.datasets.source_types import LabelLocation, Source
from tepal.datasets.split_groups import normalize_observation_names
from tepal.datasets.taxonomy.epithets import prepend_genera
from tepal.datasets.taxonomy.matching import select_common_spellings, warn_merged_spellings
from tepal.datasets.taxonomy.names import extract_genera
from tepal.images.files import PHOTO_SUFFIXES
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_alternatives, format_count, format_list

# The COCO-style annotation files of the iNaturalist competitions.
_COMPETITION_FILES: dict[str, Split] = {
    "train*.json": "train",
    "train/metadata.json": "train",
    "val*.json": "val",
}
TEXT_READERS = {
    "filename": (read_file_name_texts, FILE_NAME_MESSAGE_PARTS),
    "keywords": (read_keyword_texts, KEYWORD_MESSAGE_PARTS),
}


def read_source(
    source: Source, columns: Columns | None = None, labels: LabelLocation | None = None
) -> list[PhotoRecord]:
    """Return the records of `source` that have a local file, and not only a URL."""
    records = read_records(source, columns, labels)
    local_records = [record for record in records if record.path is not NO_FILE]
    if not local_records:
        require_links(records, name := get_source_name(source))
        raise TepalError(
            f"{name} only links to its photos. Download them first, and use that directory: "
            f"tepal fetch {shlex.quote(os.fspath(name)) if name is source else 'TABLE'} -o DIR"
        )
    if skipped_count := len(records) - len(local_records):
        logger.warning("Left out %s with no file.", format_count(skipped_count, "row"))
    return local_records


def read_records(
    source: Source, columns: Columns | None = None, labels: LabelLocation | None = None
) -> list[PhotoRecord]:
    """Return every record of `source`. Without `labels`, its format is detected from its files."""
    name = get_source_name(source)
    if name is source and not os.path.exists(name):
        raise TepalError(f"{name} does not exist. Give a directory of photos or a CSV table.")
    path = Path(name)
    if labels is not None:
        if labels not in get_args(LabelLocation):
            choices = format_alternatives(map(repr, get_args(LabelLocation)))
            raise TepalError(f"labels must be {choices}, not {labels!r}.")
        if name is not source or not path.is_dir() or columns:
            raise TepalError(
                f"--labels {labels} reads a directory of photos, not a table or its columns. "
                "Give the directory without --column, or leave out --labels."
            )
        records = _read_labelled_directory(path, labels)
    elif name is not source:
        records = read_memory_table(source, columns or {})
    else:
        records = (_read_directory if path.is_dir() else _read_file)(path, columns or {})
    if not records:
        raise TepalError(f"{path} holds no photos.")
    return normalize_observation_names(clear_placeholders(prepend_genera(records)))


def get_source_name(source: Source) -> str | os.PathLike[str]:
    """Return `source` if it is a path, and otherwise the words by which messages refer to it."""
    return source if isinstance(source, str | os.PathLike) else MEMORY_TABLE_NAME


def require_links(records: list[PhotoRecord], source: str | os.PathLike[str]) -> None:
    """Raise `TepalError` unless one of `records` has a URL."""
    if not any(record.url for record in records):
        raise TepalError(
            f"{source} has {format_count(len(records), 'row')}, but no links to photos. Give a "
            "table with an image_url column, or a whole Darwin Core archive with its media file."
        )


def _read_file(file: Path, columns: Columns) -> list[PhotoRecord]:
    name, directory = file.name.lower(), file.parent
    if name.endswith(".zip"):
        return darwin_core.read_archive(file)
    if name in ("meta.xml", "occurrence.txt", "multimedia.txt") and _is_darwin_core_archive(
        directory
    ):
        return darwin_core.read_archive(directory)
    is_open_data_file = file.name.removesuffix(".gz") in inaturalist.OPEN_DATA_FILES
    if is_open_data_file and inaturalist.is_open_data(directory):
        return inaturalist.read_open_data(directory)
    plantnet_files = (*plantnet.NAME_FILES, plantnet.METADATA_JSON, plantnet.METADATA_CSV)
    if file.name in plantnet_files and (names_path := plantnet.find_names_file(directory)):
        return plantnet.read_plantnet(names_path)
    if name.endswith(".json") and (content := _read_competition_json(file)):
        return inaturalist.read_competition(file, content)
    if file.suffix.lower() in PHOTO_SUFFIXES:
        raise TepalError(f"{file} is one photo. Give a table, or a subdirectory for each species.")
    if name == CLASSES_FILE and not columns and (records := read_one_hot_table(file)):
        return records
    return read_table(file, columns, search_directories=True)


def _read_directory(directory: Path, columns: Columns) -> list[PhotoRecord]:
    if _is_darwin_core_archive(directory):
        return darwin_core.read_archive(directory)
    if names_path := plantnet.find_names_file(directory):
        return plantnet.read_plantnet(names_path)
    if directory.name == "images" and (names_path := plantnet.find_names_file(directory.parent)):
        return plantnet.read_plantnet(names_path)
    if inaturalist.is_open_data(directory):
        return inaturalist.read_open_data(directory)
    records = []
    for pattern, split in _COMPETITION_FILES.items():
        file = min(directory.glob(pattern), default=None)  # train.json before train_mini.json
        if file and (content := _read_competition_json(file)):
            records += inaturalist.read_competition(file, content, split)
    if any(record.split == "train" for record in records):
        return records
    records = read_image_folder(directory, columns) or apply_imageclef_labels(
        read_class_directories(directory)
    )
    reject_non_species_directories(records, directory)
    return records


def _read_labelled_directory(directory: Path, labels: LabelLocation) -> list[PhotoRecord]:
    if labels == "folders":
        records = read_class_directories(directory)
        reject_non_species_directories(records, directory)
        return records
    if not (records := read_unlabelled_directory(directory)):
        return []
    read_texts, message_parts = TEXT_READERS[labels]
    return label_photos(read_texts(records), message_parts)


def _read_competition_json(file: Path) -> Any:
    """Return the content of `file` if it is an iNaturalist competition file, or else None."""
    with suppress(TepalError):
        return content if inaturalist.is_competition(content := read_json(file)) else None
    return None


def _is_darwin_core_archive(directory: Path) -> bool:
    file = directory / darwin_core.META_XML
    if not os.path.isfile(file):
        return False
    with file.open("rb") as stream:
        return b"rs.tdwg.org/dwc/text" in stream.read(MAX_XML_BYTES)


def select_training_records(records: list[PhotoRecord]) -> list[PhotoRecord]:
    """Return the labelled records outside the test split, which is `val` if there is no `test`."""
    test_split = get_test_split(records)
    if test_count := sum(record.split == test_split for record in records):
        photos = format_count(test_count, "photo")
        logger.info("Keeping back the %s split (%s).", test_split, photos)
    return _select_labelled(
        [record for record in records if record.split not in ("test", test_split)]
    )


def select_evaluation_records(records: list[PhotoRecord]) -> tuple[list[PhotoRecord], bool]:
    """Return the labelled records of the `test` split and True, or without it all and False."""
    test_split = get_test_split(records)
    spellings = select_common_spellings(record.species for record in records)
    # An observation is one individual plant, so its photos must not be in both splits.
    test_keys, train_keys = set[tuple[str, str]](), set[tuple[str, str]]()
    for record in records:
        if record.observation:
            keys = test_keys if record.split == test_split else train_keys
            keys.add((spellings[record.species], record.observation))
    if shared_names := sorted({name for _, name in test_keys & train_keys}):
        logger.warning(
            "Scores may be too high: training and %s share the observations %s.",
            test_split,
            format_list(shared_names),
        )
    if test_split == "val":
        return _select_labelled(records), False
    return _select_labelled([record for record in records if record.split == "test"]), True


def get_test_split(records: list[PhotoRecord]) -> Split:
    """Return the split that training keeps back."""
    return "test" if any(record.split == "test" and record.species for record in records) else "val"


def _select_labelled(records: list[PhotoRecord]) -> list[PhotoRecord]:
    """Return the records that have a species, with one spelling for each species."""
    if unlabelled := [record.path for record in records if not record.species]:
        photos = format_count(len(unlabelled), "photo")
        logger.warning("Left out %s with no species: %s.", photos, format_list(unlabelled))
    spellings = select_common_spellings(record.species for record in records if record.species)
    warn_merged_spellings(spellings)
    return apply_spellings([record for record in records if record.species], spellings)


def apply_spellings(records: list[PhotoRecord], spellings: dict[str, str]) -> list[PhotoRecord]:
    """Replace each species by its entry in `spellings`, and fill in the genus of a binomial."""
    genera = extract_genera(spellings.values())
    return [
        record._replace(species=name, genus=record.genus or genera[name])
        if (name := record.species and spellings[record.species])
        else record
        for record in records
    ]
