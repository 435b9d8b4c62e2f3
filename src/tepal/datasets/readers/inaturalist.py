"""Read iNaturalist's COCO-style competition JSON, and the tables of its open data dump."""

import csv
import gzip
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from tepal.datasets.readers.cells import format_cell, guard_read
from tepal.datasets.readers.limits import MAX_TABLE_BYTES, check_lines, get_max_expanded_bytes
from tepal.datasets.readers.photo_paths import find_image_directory, resolve_path
from tepal.datasets.records import NO_FILE, PhotoRecord, Split
from tepal.datasets.taxonomy.matching import disambiguate_names
from tepal.images.coordinates import parse_coordinates
from tepal.utils.errors import TepalError, summarize_error
from tepal.utils.logging import logger
from tepal.utils.text import format_count

OPEN_DATA_FILES = ("photos.csv", "observations.csv", "taxa.csv")
PHOTO_URL = "https://inaturalist-open-data.s3.amazonaws.com/photos/{photo_id}/medium.{extension}"
SPECIES_RANK_LEVEL = 10  # iNaturalist's rank_level is greater for higher ranks
UNCONFIRMED_GRADES = ("needs_id", "casual")  # values of quality_grade


def warn_unconfirmed(grade_counts: Counter[str]) -> None:
    """Log the number of labelled photos of each of the `UNCONFIRMED_GRADES`, if there are any."""
    if grade_counts:
        logger.warning(
            "The labels of %s may be unconfirmed, as the quality_grade is %s. "
            "To use only research grade, delete the other observations.",
            format_count(grade_counts.total(), "photo"),
            " or ".join(f"{grade} ({count:,})" for grade, count in grade_counts.most_common()),
        )


def is_competition(content: Any) -> bool:
    return isinstance(content, dict) and content.keys() >= {"images", "categories"}


def read_competition(
    file: Path, content: dict[str, Any], split: Split = "train"
) -> list[PhotoRecord]:
    """Return the records in `content`, which is the parsed JSON of `file`."""
    try:
        return list(_iterate_competition(file, content, split))
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise TepalError(
            f"{file} is an incomplete competition file ({summarize_error(error)}). "
            "Download it again."
        ) from error


def _iterate_competition(
    file: Path, content: dict[str, Any], split: Split
) -> Iterator[PhotoRecord]:
    categories = {str(_get_id(entry, "category_id")): entry for entry in content["categories"]}
    names = disambiguate_names(
        {
            category_id: format_cell(category.get("scientificName") or category["name"])
            for category_id, category in categories.items()
        }
    )
    directory = find_image_directory(file, [image["file_name"] for image in content["images"]])
    category_ids: dict[Any, str] = {}
    for annotation in content.get("annotations", []):
        image_id, category_id = annotation["image_id"], str(annotation["category_id"])
        if category_ids.setdefault(image_id, category_id) != category_id:
            raise TepalError(f"{file} gives image {image_id} two species. Keep one.")
    for image in content["images"]:
        category_id = category_ids.get(_get_id(image, "image_id"), "")
        category = categories[category_id] if category_id else {}
        latitude, longitude = parse_coordinates(image.get("latitude"), image.get("longitude"))
        yield PhotoRecord(
            resolve_path(directory, image["file_name"]),
            names[category_id] if category_id else "",
            split,
            observer=format_cell(image.get("rights_holder")),
            genus=format_cell(category.get("genus")),
            family=format_cell(category.get("family")),
            latitude=latitude,
            longitude=longitude,
            date=format_cell(image.get("date")),
            author=format_cell(image.get("rights_holder")),
            common_name=format_cell(category.get("common_name")),
        )


def _get_id(entry: dict[str, Any], alternative_key: str) -> Any:
    """Return `id`, which the Herbarium competitions call `image_id` or `category_id`."""
    return entry["id"] if "id" in entry else entry[alternative_key]


def is_open_data(directory: Path) -> bool:
    files = [_find_table(directory / name) for name in OPEN_DATA_FILES]
    if not all(file.is_file() for file in files):
        return False
    with guard_read(files[0]), _open_table(files[0]) as stream:
        return "observation_uuid" in stream.readline(1000)


def read_open_data(directory: Path) -> list[PhotoRecord]:
    try:
        return list(_iterate_open_data(directory))
    except (KeyError, ValueError) as error:
        raise TepalError(
            f"{directory} is incomplete iNaturalist open data ({summarize_error(error)}). "
            "Keep all the columns."
        ) from error


def _iterate_open_data(directory: Path) -> Iterator[PhotoRecord]:
    taxa = {row["taxon_id"]: row for row in _iterate_rows(directory / "taxa.csv")}
    observation_rows = _iterate_rows(directory / "observations.csv")
    observations = {row["observation_uuid"]: row for row in observation_rows}
    observers_file = directory / "observers.csv"
    observer_rows = _iterate_rows(observers_file) if _find_table(observers_file).exists() else ()
    logins = {row["observer_id"]: row["login"] for row in observer_rows}
    missing_taxa = set()
    grade_counts: Counter[str] = Counter()
    for photo in _iterate_rows(directory / "photos.csv"):
        if not (observation := observations.get(photo["observation_uuid"])):
            continue  # the user has filtered observations.csv
        name = family = ""
        if taxon := taxa.get(observation["taxon_id"]):
            name = taxon["name"] if float(taxon["rank_level"] or 100) <= SPECIES_RANK_LEVEL else ""
            ancestors = filter(None, map(taxa.get, taxon["ancestry"].split("/")))
            family = next((row["name"] for row in ancestors if row["rank"] == "family"), "")
        elif observation["taxon_id"]:
            missing_taxa.add(name := f"taxon {observation['taxon_id']}")
        if name and (grade := observation.get("quality_grade", "")) in UNCONFIRMED_GRADES:
            grade_counts[grade] += 1
        latitude, longitude = parse_coordinates(observation["latitude"], observation["longitude"])
        observer = logins.get(photo["observer_id"], photo["observer_id"])
        yield PhotoRecord(
            NO_FILE,
            name,
            observation=photo["observation_uuid"],
            observer=observer,
            family=family,
            latitude=latitude,
            longitude=longitude,
            date=observation["observed_on"],
            url=PHOTO_URL.format_map(photo),
            author=observer,
            licence=photo["license"],
        )
    warn_unconfirmed(grade_counts)
    if missing_taxa:
        count = format_count(len(missing_taxa), "taxon id")
        logger.warning("taxa.csv lacks %s. The ids are used as labels.", count)


def _find_table(file: Path) -> Path:
    """Return `file`, or its gzip-compressed form if only that exists."""
    return file if os.path.exists(file) else file.with_name(f"{file.name}.gz")


def _open_table(file: Path) -> IO[str]:
    open_file = gzip.open if file.suffix == ".gz" else open
    return open_file(file, "rt", encoding="utf-8-sig", errors="replace", newline="")


def _iterate_rows(file: Path) -> Iterator[dict[str, str]]:
    file = _find_table(file)
    with guard_read(file), _open_table(file) as stream:
        # photos.csv may list any number of unused observations, so the limit is on size.
        check_lines(file, stream, max_length=min(MAX_TABLE_BYTES, get_max_expanded_bytes(file)))
        stream.seek(0)
        yield from csv.DictReader(stream, restval="", delimiter="\t", quoting=csv.QUOTE_NONE)
