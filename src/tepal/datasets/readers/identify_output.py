"""Read the labels and paths in the output of `tepal identify --csv`, possibly corrected.

The column `answer` is the prediction, at the rank in `rank`. `species1`, `species2` and so on are
the most probable candidates. A `Layout` holds the column index of each field.
"""

import filecmp
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from tepal.datasets.readers.cells import Rows
from tepal.datasets.readers.columns import Layout, normalize_heading
from tepal.datasets.readers.photo_paths import resolve_path, sample_relative_paths
from tepal.datasets.taxonomy.lexicon import HIGHER_TAXON_ENDINGS
from tepal.datasets.taxonomy.names import extract_genus, is_higher_taxon_name
from tepal.utils.errors import TepalError
from tepal.utils.text import unescape_formula

PATH_SEPARATOR = " | "


def create_higher_taxon_filter(
    layout: Layout, header: list[str], rows: Rows
) -> Callable[[str, str], bool]:
    """Return a predicate that tells from (label, rank) whether a label is a genus or a family.

    The candidate columns reveal the model's species. The rank may predate a correction.
    """
    keys = list(map(normalize_heading, header))
    candidate_indices = {i for i, key in enumerate(keys) if re.fullmatch(r"species\d+", key)}
    candidates = {cells[i] for _, cells in rows for i in candidate_indices.intersection(cells)}
    species = {unescape_formula(name) for name in candidates if name}
    genera = [genus.casefold() for genus in map(extract_genus, species) if genus]
    species_keys, genus_keys = {name.casefold() for name in species}, set(genera)
    uses_binomials = 2 * len(genera) > len(species)
    # The rank column describes only the answer column.
    uses_rank = "answer" not in keys or layout.column_indices.get("species") == keys.index("answer")

    def is_higher_taxon(label: str, rank: str) -> bool:
        key = label.casefold()
        has_higher_rank = uses_rank and rank.casefold() in ("genus", "family")
        if key in species_keys:
            return key in genus_keys and has_higher_rank
        if key in genus_keys or key.endswith(HIGHER_TAXON_ENDINGS):
            return True
        return is_higher_taxon_name(label, allow_author=False) and (
            has_higher_rank or uses_binomials or " " in label
        )

    return is_higher_taxon


def split_paths(cell: str, base_directory: Path) -> list[Path]:
    """Return the paths in a `photo` cell. A file name may itself contain the separator."""
    parts = cell.split(PATH_SEPARATOR)
    paths, start = [], 0
    while start < len(parts):
        stops = range(start + 1, min(start + 4, len(parts)) + 1)
        candidates = {
            stop: resolve_path(base_directory, PATH_SEPARATOR.join(parts[start:stop]))
            for stop in stops
        }
        start = next((stop for stop in stops if os.path.isfile(candidates[stop])), start + 1)
        paths.append(candidates[start])
    return paths


def find_base_directory(table: Path, cells: Sequence[str]) -> Path:
    """Return the directory in which `identify` ran, which the paths in `cells` are relative to.

    It is the table's directory or the working directory, or else a parent of either.
    """
    if not (sample := sample_relative_paths(cells)):
        return table.parent

    def find_files(directory: Path) -> list[Path]:
        paths = (split_paths(cell, directory)[0] for cell in sample)
        return [path for path in paths if os.path.isfile(path)]

    table_files, working_files = find_files(table.parent), find_files(Path())
    if len(table_files) == len(working_files):
        for first, second in zip(table_files, working_files, strict=True):
            if not first.samefile(second) and not filecmp.cmp(first, second, shallow=False):
                raise TepalError(
                    f"A path in {table} could be {first.absolute()} or {second.absolute()}. "
                    "Move the table to the directory in which tepal identify ran, and run this "
                    "command there."
                )
    directories = [table.parent, Path(), *table.resolve().parent.parents, *Path.cwd().parents]
    base_directory = max(directories, key=lambda directory: len(find_files(directory)))
    if not find_files(base_directory):
        raise TepalError(
            f"{table} lists {sample[0]!r}, which is relative to the directory in which tepal "
            "identify ran. Run this command in that directory, or move the table there."
        )
    return base_directory
