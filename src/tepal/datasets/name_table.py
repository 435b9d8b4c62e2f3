"""Read a table of species' common names and synonyms, and apply it to photo records."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from tepal.datasets.readers.cells import read_cells
from tepal.datasets.readers.columns import find_layout, normalize_heading
from tepal.datasets.readers.placeholders import is_missing_value
from tepal.datasets.records import NO_FILE, PhotoRecord
from tepal.datasets.taxonomy.epithets import prepend_genera
from tepal.datasets.taxonomy.hierarchy import SYNONYM_SEPARATOR, Taxonomy
from tepal.datasets.taxonomy.matching import (
    create_name_matcher,
    remove_unabbreviated_author,
    select_common_spellings,
)
from tepal.datasets.taxonomy.names import split_class_id, split_common_name, split_synonyms
from tepal.datasets.taxonomy.similar_names import find_near_misses, format_near_misses
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_count, format_list, unescape_formula

_NAME_FIELDS = ("common_name", "synonyms", "genus", "family")
_SPECIES_HEADINGS = ("acceptedname", "botanicalname", "name")  # besides those of a photo table


class NameTable:
    """The rows of the table `path`, which has a species column and some of `_NAME_FIELDS`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        rows = prepend_genera(_read_rows(self.path))
        spellings = select_common_spellings(row.species for row in rows)
        self.rows: dict[str, PhotoRecord] = {}
        synonyms: dict[str, list[str]] = defaultdict(list)
        for row in rows:  # a species may have a row for each name; its first common name counts
            species = spellings[row.species]
            self.rows[species] = self.rows.get(species, row).fill_missing(row)
            synonyms[species] += split_synonyms(row.synonyms)
        self.taxonomy = Taxonomy.from_names(list(self.rows), synonyms=synonyms)
        self.match_row = create_name_matcher(list(map(remove_unabbreviated_author, self.rows)))

    def apply(self, records: list[PhotoRecord]) -> list[PhotoRecord]:
        """Return `records` with the table's values in place of their own. No label changes."""
        genera = {record.species: record.genus for record in records}
        labels: dict[str, int | None] = {}
        fields = {}
        for species, genus in sorted(genera.items()):
            label, is_synonym = self._find_row(species, genus)
            labels[species] = label
            if label is not None:
                fields[species] = self._get_fields(label, is_synonym=is_synonym)
        self._report_missing_rows(labels)
        return [record._replace(**fields.get(record.species, {})) for record in records]

    def _find_row(self, species: str, genus: str) -> tuple[int | None, bool]:
        """Return the row index of the label `species`, and whether it matches as a synonym."""
        bare_name = split_common_name(split_class_id(species)[0])[0]
        names = species, bare_name, remove_unabbreviated_author(bare_name), f"{genus} {species}"
        for find_label in self.taxonomy.find_own_label, self.match_row, self.taxonomy.find_label:
            for label in map(find_label, names):
                if label is not None:
                    return label, find_label is self.taxonomy.find_label
        return None, False

    def _get_fields(self, label: int, *, is_synonym: bool) -> dict[str, Any]:
        """Return the non-empty `_NAME_FIELDS` of row `label`."""
        name, synonyms = self.taxonomy.species[label], self.taxonomy.synonyms[label]
        row = self.rows[name]
        if is_synonym:
            # The table's name becomes a synonym, and its genus need not be that of the label.
            row, synonyms = row._replace(genus=""), (*synonyms, name)
        row = row._replace(synonyms=SYNONYM_SEPARATOR.join(synonyms))
        return {field: getattr(row, field) for field in _NAME_FIELDS if getattr(row, field)}

    def _report_missing_rows(self, labels: dict[str, int | None]) -> None:
        """Log the species that have no row, or raise `TepalError` if none has one."""
        missing = [species for species, label in labels.items() if label is None]
        used_labels = set(labels.values())
        unused = [name for label, name in enumerate(self.rows) if label not in used_labels]
        hint = format_near_misses(find_near_misses(unused, missing))
        if len(missing) == len(labels):
            raise TepalError(
                f"{self.path} names none of the species, such as {format_list(missing)}."
                f"{hint or ' Spell them as the labels do.'}"
            )
        if missing:
            count, names = format_count(len(missing), "species"), format_list(missing, 10)
            logger.warning("%s has no row for %s: %s.%s", self.path, count, names, hint)


def _read_rows(path: Path) -> list[PhotoRecord]:
    def parse_header(header: list[str]) -> dict[str, int] | None:
        try:
            return _find_columns(header)
        except TepalError as error:
            raise TepalError(f"{path}: {error}") from error

    if not (table := read_cells(path, parse_header)):
        raise TepalError(
            f"{path} has no header with the column 'species' and one of {', '.join(_NAME_FIELDS)}. "
            "Add one, such as species,common_name,synonyms."
        )
    column_indices, _, rows = table
    records = []
    for _, cells in rows:
        fields: dict[str, Any] = {
            field: _parse_cell(cells.get(i, "")) for field, i in column_indices.items()
        }
        if epithet := fields.pop("epithet", ""):
            fields.setdefault("species", f"{fields['genus']} {epithet}")
        if fields.get("species"):
            records.append(PhotoRecord(NO_FILE, **fields))
    return records


def _find_columns(header: list[str]) -> dict[str, int] | None:
    """Return the column index of each field, or None if `header` is not that of a name table."""
    keys = list(map(normalize_heading, header))
    layout = find_layout(header, {}, "species")
    if not layout and (heading := next((key for key in _SPECIES_HEADINGS if key in keys), None)):
        layout = find_layout(header, {"species": heading}, "species")
    if not layout or layout.column_indices.keys().isdisjoint(_NAME_FIELDS):
        return None
    fields = {"species" if "species" in layout.column_indices else "epithet", *_NAME_FIELDS}
    return {field: index for field, index in layout.column_indices.items() if field in fields}


def _parse_cell(text: str) -> str:
    return "" if is_missing_value(text) else unescape_formula(text.replace("\xa0", " "))
