"""Read a table of labelled photos: the plain format, or an export that is a single table.

A `Layout` holds the table's format and the column index of each field. The format "identify" is the
output of `tepal identify --csv`. An observation is an ID shared by the photos of one plant.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tepal.datasets.readers import identify_output, inaturalist, placeholders
from tepal.datasets.readers.cells import Cells, Rows, Table, read_cells
from tepal.datasets.readers.columns import (
    Columns,
    Layout,
    Requirement,
    find_layout,
    normalize_heading,
)
from tepal.datasets.readers.darwin_core import extract_urls, select_label
from tepal.datasets.readers.photo_paths import locate_photos, resolve_path
from tepal.datasets.readers.placeholders import is_missing_value, is_placeholder
from tepal.datasets.records import NO_FILE, SPLIT_NAMES, PhotoRecord, Split
from tepal.datasets.taxonomy.matching import disambiguate_names
from tepal.datasets.taxonomy.names import is_higher_taxon_name, split_synonyms
from tepal.datasets.taxonomy.ranks import is_above_species, is_absent
from tepal.images.coordinates import parse_coordinates
from tepal.images.files import find_photos
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_count, unescape_formula

NULL_MARKERS = frozenset({"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL"})  # R, Excel, pandas
MAX_LABEL_LENGTH = 1000
_OTHER_NAME_FIELDS = ("common_name", "synonyms")  # a row with only these describes no photo
_TOTAL_OR_FENCE = re.compile(
    r"(?:```+|~~~+) ?\w*"
    r"|(?i:(?:grand |sub)?totals?|sum|count|summe|gesamt|totale|totaal)\b[^/]{0,30}"
)


class NoHeaderError(TepalError):
    """The file is not a table of labelled photos."""


def read_table(
    file: Path,
    columns: Columns,
    *,
    split: Split = "train",
    required: Requirement = "both",
    search_directories: bool = False,
) -> list[PhotoRecord]:
    """Return the records in `file`. `split` is the default for rows that name none.

    With `search_directories`, photos that are not relative to `file` are searched for nearby.
    """
    table = _open_table(file, columns, required)
    return parse_table(
        table, file, split=split, required=required, search_directories=search_directories
    )


def parse_table(
    table: Table[Layout],
    file: Path,
    *,
    split: Split = "train",
    required: Requirement = "both",
    search_directories: bool = False,
    row_noun: str = "line",
) -> list[PhotoRecord]:
    """Return the records in `table`, whose paths are relative to the directory of `file`."""
    layout, header, rows = table
    directory = file.parent
    is_higher_taxon: Callable[[str, str], bool] = is_above_species
    if layout.format == "identify":
        rows = list(rows)
        is_higher_taxon = identify_output.create_higher_taxon_filter(layout, header, rows)
        path_cells = [fields.get("path", "") for *_, fields in _parse_rows(layout, header, rows)]
        directory = identify_output.find_base_directory(file, path_cells)
    records, path_cells, class_ids, bad_coordinate_lines = [], [], [], []
    rejected_labels: dict[str, Counter[str]] = defaultdict(Counter)  # by reason
    grade_counts: Counter[str] = Counter()
    for line, _, fields in _parse_rows(layout, header, rows):
        grade, disagreement_count = fields.pop("grade", ""), fields.pop("disagreement_count", "")
        if layout.format == "inaturalist":
            _clear_inaturalist_fields(fields)
        try:
            path_cell = _normalize_fields(fields, layout, split)
        except ValueError as error:
            raise TepalError(f"{file}, {row_noun} {line}: {error}") from error
        if any(coordinates := (fields.pop("latitude", ""), fields.pop("longitude", ""))):
            fields["latitude"], fields["longitude"] = parse_coordinates(*coordinates)
            if fields["latitude"] is None:
                bad_coordinate_lines.append(line)
        label, rank, status = fields["species"], fields.pop("rank", ""), fields.pop("status", "")
        if label and is_absent(status):
            rejected_labels["the occurrence status is an absence"][label] += 1
            fields["species"] = ""
        elif label and not is_placeholder(label) and is_higher_taxon(label, rank):
            rejected_labels["the name is above species rank"][label] += 1
            fields["species"] = ""
        elif label and grade in inaturalist.UNCONFIRMED_GRADES:
            if disagreement_count in ("", "0"):
                grade_counts[grade] += 1
            else:
                rejected_labels["the identifiers at iNaturalist disagree"][label] += 1
                fields["species"] = ""
        if layout.format == "plantclef":
            class_ids.append(fields.pop("class_id"))
        path_cells.append(path_cell)
        records += _create_records(fields, layout, directory, path_cell)
    if bad_coordinate_lines:
        count = format_count(len(bad_coordinate_lines), "row")
        message = "%s: %s without coordinates in decimal degrees, first on %s %d."
        logger.warning(message, file, count, row_noun, bad_coordinate_lines[0])
    if search_directories and layout.format == "plain":
        records = locate_photos(file, records, path_cells)
    if uses_labels := required != "photos":
        for reason, label_counts in rejected_labels.items():
            placeholders.warn_unlabelled(label_counts, reason)
        inaturalist.warn_unconfirmed(grade_counts)
    if class_ids:
        records = _resolve_plantclef_records(records, class_ids, directory)
    return placeholders.clear_placeholders(records, keep_epithets=True, warn=uses_labels)


def read_checklist_names(file: Path) -> list[tuple[str, bool]]:
    """Return the species of a table that need not have photos, and whether each is present."""
    layout, header, rows = _open_table(file, {}, "species")
    is_present = create_presence_filter(header) or (lambda cells: True)
    names = []
    for _, cells, fields in _parse_rows(layout, header, rows):
        genus, name = fields.get("genus", ""), _pop_label(fields, layout)
        if not is_missing_value(name):
            name = name if genus.lower() in name.lower() else f"{genus} {name}"
            names.append((name, is_present(cells)))
    return names


def create_presence_filter(header: list[str]) -> Callable[[Cells], bool] | None:
    """Return a row predicate for a list of species present, or None without a status column."""
    # In a column that is only called "status", 0 or "no" need not mean absence.
    allow_boolean = {
        index: key != "status"
        for index, key in enumerate(map(normalize_heading, header))
        if key in ("occurrencestatus", "occurrence", "presence", "present", "status")
    }

    def is_present(cells: Cells) -> bool:
        return not any(
            is_absent(status, allow_boolean=allow_boolean[index])
            for index, status in cells.items()
            if index in allow_boolean
        )

    return is_present if allow_boolean else None


def _open_table(file: Path, columns: Columns, required: Requirement) -> Table[Layout]:
    def parse_header(header: list[str]) -> Layout | None:
        try:
            return find_layout(header, columns, required)
        except TepalError as error:
            raise TepalError(f"{file}: {error}") from error

    if table := read_cells(file, parse_header):
        return table
    path, species = (columns.get(field, field) for field in ("path", "species"))
    if required == "photos":
        raise NoHeaderError(
            f"{file} has no header with a column {path!r}. Name it, as in --column path=Foto."
        )
    raise NoHeaderError(
        f"{file} has no header with the columns {path!r} and {species!r}. Name them, as in "
        "--column path=Foto --column species=Art, or give a directory with one for each species."
    )


def _parse_rows(
    layout: Layout, header: list[str], rows: Rows
) -> Iterator[tuple[int, Cells, dict[str, Any]]]:
    """Yield the line number, the cells and the field values of each row that contains data."""
    field_indices, first_heading = list(layout.column_indices.items()), header[0].lower()
    for line, cells in rows:
        if cells.get(0, "").lstrip("\ufeff").lower() == first_heading and all(
            normalize_heading(cells.get(i, "")) == normalize_heading(header[i])
            for _, i in field_indices[:2]
        ):
            continue  # concatenated tables repeat the header
        fields = {field: _parse_cell(field, cells.get(i, "")) for field, i in field_indices}
        if _is_total_or_markup(cells, fields.get("path", "")):
            continue
        values = (text for field, text in fields.items() if field not in _OTHER_NAME_FIELDS)
        if fields.get("path") or not all(map(is_missing_value, values)):
            yield line, cells, fields


def _parse_cell(field: str, text: str) -> str:
    """Return "" for a missing value. A placeholder species is left for `clear_placeholders`."""
    is_verbatim = field in ("path", "split", "species")
    if not text or text in NULL_MARKERS or (not is_verbatim and is_missing_value(text)):
        return ""
    return unescape_formula(text if field == "path" else text.replace("\xa0", " "))


def _is_total_or_markup(cells: Cells, path_cell: str) -> bool:
    """Return whether a row is a total, or a Markdown fence or rule, and so lists no photo."""
    if "/" in path_cell or re.search(r"\.\w+$", path_cell):
        return False
    texts = list(filter(None, cells.values()))
    is_rule = all(re.fullmatch(r":?-{2,}:?", text) for text in texts)
    return is_rule or bool(_TOTAL_OR_FENCE.fullmatch(texts[0]))


def _clear_inaturalist_fields(fields: dict[str, Any]) -> None:
    """Remove the values of an iNaturalist export that do not describe the photo."""
    if fields.pop("obscured", "").lower() == "true":  # a random point up to 0.2 degrees away
        fields["latitude"] = fields["longitude"] = ""
    # The licence is the observation's. Photos with an open one are served from another host.
    if re.match(r"https?://static\.inaturalist\.org/", fields.get("url", "")):
        fields["licence"] = ""


def _normalize_fields(fields: dict[str, Any], layout: Layout, default_split: Split) -> str:
    """Normalise `fields` in place, and pop the path. Raise `ValueError` for an invalid value."""
    path_cell = fields.pop("path", "")
    if path_cell[:8].lower().startswith(("http://", "https://")):
        path_cell, fields["url"] = "", path_cell
    if not path_cell and "url" not in fields and layout.format in ("plain", "identify"):
        raise ValueError("no path. Fill it in or delete the row.")
    if fallback_url := fields.pop("fallback_url", ""):
        fields["url"] = fields.get("url") or fallback_url
    split_name = fields.get("split") or default_split
    fields["split"] = SPLIT_NAMES.get(split_name.lower())
    if fields["split"] is None:
        raise ValueError(f"split {split_name!r} is not train, val or test.")
    fields["organ"] = fields.get("organ", "").lower()
    fields["species"] = _pop_label(fields, layout)
    if synonyms := fields.get("synonyms"):
        fields["synonyms"] = "|".join(split_synonyms(synonyms))
    if len(fields["species"]) > MAX_LABEL_LENGTH:
        raise ValueError(
            f"the species is over {MAX_LABEL_LENGTH:,} characters long. "
            "Shorten it, or name another column with --column species=NAME."
        )
    return path_cell


def _pop_label(fields: dict[str, Any], layout: Layout) -> str:
    """Return the label of a row, and remove the `fields` that only serve to build it."""
    name, epithet = fields.get("species", ""), fields.pop("epithet", "")
    if layout.format == "darwin core":
        return select_label(fields.pop("taxon"), name, fields.get("rank", ""))
    if layout.format == "inaturalist":
        # A species complex is named like a species but, like a hybrid, has no taxon_species_name.
        has_species = fields.pop("parent_species", True) or "×" in name
        is_species = has_species and " " in name.replace("_", " ")
        return name if is_species and not is_higher_taxon_name(name, allow_author=False) else ""
    if epithet and "species" not in layout.column_indices:
        genus = fields.get("genus", "")
        is_named = placeholders.is_epithet(epithet) and not is_placeholder(genus)
        return f"{genus} {epithet}" if is_named else ""
    return name


def _create_records(
    fields: dict[str, Any], layout: Layout, directory: Path, path_cell: str
) -> list[PhotoRecord]:
    """Return a record for each photo of a row. Two formats list several photos in one cell."""
    if layout.format == "darwin core" and not path_cell:
        urls = extract_urls(fields.pop("url", "")) or [""]
        return [PhotoRecord(NO_FILE, url=url, **fields) for url in urls]
    if layout.format == "identify" and path_cell:
        paths = identify_output.split_paths(path_cell, directory)
        if len(paths) > 1 and not fields.get("observation"):
            fields["observation"] = str(paths[0].absolute())  # unique across tables too
        return [PhotoRecord(path, **fields) for path in paths]
    return [PhotoRecord(resolve_path(directory, path_cell) if path_cell else NO_FILE, **fields)]


def _resolve_plantclef_records(
    records: list[PhotoRecord], class_ids: list[str], directory: Path
) -> list[PhotoRecord]:
    """Find each photo by its file name, as PlantCLEF's packages have several directory layouts."""
    pairs = list(zip(class_ids, records, strict=True))
    names = disambiguate_names({class_id: record.species for class_id, record in pairs})
    paths = {path.name: path for path in find_photos(directory)}
    return [
        record._replace(path=paths.get(record.path.name, NO_FILE), species=names[class_id])
        for class_id, record in pairs
    ]
