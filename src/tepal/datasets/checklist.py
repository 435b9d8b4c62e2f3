"""Find which of a model's species are on a checklist: a list of the species in a region."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tepal.datasets.readers.cells import (
    SPREADSHEET_SUFFIXES,
    Cells,
    guard_read,
    read_cells,
    read_lines,
)
from tepal.datasets.readers.columns import normalize_heading
from tepal.datasets.readers.table import create_presence_filter, read_checklist_names
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.datasets.taxonomy.names import (
    extract_genus,
    extract_infraspecific_tokens,
    tokenize_label,
    tokenize_name,
)
from tepal.datasets.taxonomy.ranks import is_absent
from tepal.datasets.taxonomy.similar_names import find_near_misses, format_near_misses
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_count, format_list

type Checklist = str | os.PathLike[str] | Iterable[str]

_FIELD_DELIMITER = re.compile(r"[,;:\t|()\[\]\"]| [-\u2013\u2014] |  ")


def match_checklist(checklist: Checklist, taxa: Taxonomy | Sequence[str]) -> NDArray[np.bool_]:
    """Return a mask of the species of `taxa` that `checklist` names as present.

    A name or a synonym may be anywhere in an entry, so that authors and notes are ignored. A common
    name must be the whole entry: several species can share one.
    """
    taxonomy = taxa if isinstance(taxa, Taxonomy) else Taxonomy.from_names(taxa)
    species = taxonomy.species
    is_file = isinstance(checklist, str | os.PathLike)
    subject = f"The checklist {checklist}" if is_file else "The checklist"
    find_labels = _create_entry_matcher(taxonomy)
    for entries in iter_interpretations(checklist):
        entries = [(text, is_present) for text, is_present in entries if not text.startswith("#")]
        labels_by_entry = {text: find_labels(text) for text, is_present in entries if is_present}
        absent_entries = {text for text, is_present in entries if not is_present}
        if any(labels_by_entry.values()) or any(map(find_labels, absent_entries)):
            break
    else:
        hint = _suggest_species(labels_by_entry, taxonomy, range(len(species)))
        raise TepalError(
            f"{subject} names none of the model's species, such as {format_list(species)}."
            + (hint or " Give one name on each line, or a table with a species column.")
        )
    is_allowed = np.zeros(len(species), bool)
    is_allowed[list(chain(*labels_by_entry.values()))] = True
    # An absent subspecies is not allowed through its species. Any presence overrides an absence.
    absent = {label for text in absent_entries for label in find_labels(text, exact=True)}
    if absent := {label for label in absent if extract_infraspecific_tokens(species[label])}:
        absent -= {label for text in labels_by_entry for label in find_labels(text, exact=True)}
        is_allowed[list(absent)] = False
    if not is_allowed.any():
        raise TepalError(
            f"{subject} marks as absent every one of the model's species that it names. "
            "Check its occurrence status column, or identify without a checklist."
        )
    if excluded := list(compress(species, ~is_allowed)):
        count = format_count(len(excluded), "species")
        logger.info("%s rules out %s: %s.", subject, count, format_list(excluded, 30))
    if unmatched := [text for text, labels in labels_by_entry.items() if not labels]:
        count = format_count(len(unmatched), "name")
        hint = _suggest_species(unmatched, taxonomy, np.flatnonzero(~is_allowed).tolist())
        logger.warning(
            "The model lacks %s of the checklist: %s.%s", count, format_list(unmatched, 30), hint
        )
    return is_allowed


def _suggest_species(entries: Iterable[str], taxonomy: Taxonomy, labels: Iterable[int]) -> str:
    """Return a sentence on the names of the species `labels` that `entries` may misspell."""
    names_by_key = {
        " ".join(tokenize_label(name)[0]): name
        for label in labels
        for name in (*taxonomy.synonyms[label], taxonomy.species[label])
    }
    lengths = {len(key.split()) for key in names_by_key}
    texts_by_key = {  # the first words of each field, as many as a name can have
        " ".join(tokenize_name(field)[:length]): field.strip()
        for entry in entries
        for field in _FIELD_DELIMITER.split(entry)
        for length in sorted(lengths)
        if length > 1 or len(field.split()) == 1
    }
    near_misses = find_near_misses(list(texts_by_key), list(names_by_key))
    return format_near_misses(
        {
            texts_by_key[query]: names_by_key[key]
            for query, key in near_misses.items()
            if query != key
        }
    )


def _create_entry_matcher(taxonomy: Taxonomy) -> Callable[..., list[int]]:
    """Return a function that finds the labels (indices) of the species that an entry names.

    Unless it is called with `exact`, a species and any of its subspecies match each other. A
    synonym that is a subspecies matches only in full, since its species is another taxon.
    """
    own_names = list(map(tokenize_label, taxonomy.species))
    taxa_by_tokens, labels_by_common_name = defaultdict(list), defaultdict(list)
    own_name_set = set(own_names)
    for label, (species_tokens, infraspecific) in enumerate(own_names):
        taxa_by_tokens[species_tokens].append((label, infraspecific, False))
        for tokens, infraspecific in (
            set(map(tokenize_label, taxonomy.synonyms[label])) - own_name_set
        ):
            taxa_by_tokens[tokens].append((label, infraspecific, bool(infraspecific)))
        if common_name := "".join(tokenize_name(taxonomy.common_names[label])):
            labels_by_common_name[common_name].append(label)
    lengths = set(map(len, taxa_by_tokens)) - {0, 1}

    def find_labels(entry: str, *, exact: bool = False) -> list[int]:
        tokens, entry_infraspecific = tokenize_name(entry), extract_infraspecific_tokens(entry)
        keys = [tokens[i : i + length] for length in lengths for i in range(len(tokens))]
        keys += map(tokenize_name, re.split(r"[,;\t|]", entry))  # a one-word name must fill a cell
        return [
            label
            for key in keys
            for label, infraspecific, is_strict in taxa_by_tokens.get(key, ())
            if infraspecific == entry_infraspecific
            or not (exact or is_strict or (infraspecific and entry_infraspecific))
        ] or labels_by_common_name.get("".join(tokens), [])

    return find_labels


def iter_interpretations(checklist: Checklist) -> Iterator[list[tuple[str, bool]]]:
    """Yield each way to parse `checklist` as (entry, is_present) pairs, most structured first."""
    if not isinstance(checklist, str | os.PathLike):
        # pandas represents a missing entry as NaN
        yield [_parse_line(entry) for entry in checklist if isinstance(entry, str)]
        return
    file = Path(checklist)
    with suppress(TepalError):
        yield read_checklist_names(file)
    with suppress(TepalError):
        if table := read_cells(file, _recognise_status_header):
            is_present, _, records = table
            yield [(_join_cells(cells.values()), is_present(cells)) for _, cells in records]
    if file.suffix.lower() in SPREADSHEET_SUFFIXES:
        sheet = read_cells(file, lambda cells: any(cells) or None)
        rows = [sheet[1], *(cells.values() for _, cells in sheet[2])] if sheet else []
        lines = list(map(_join_cells, rows))
    else:
        with guard_read(file):
            lines = list(read_lines(file))
    yield [_parse_line(line.strip()) for line in lines if tokenize_name(line)]


def _recognise_status_header(header: list[str]) -> Callable[[Cells], bool] | None:
    """Return an is-present predicate for rows, or None if `header` is like "Poa annua,present"."""
    has_status_column = any(normalize_heading(cell).endswith("status") for cell in header)
    if len(header) < 2 or (any(map(extract_genus, header)) and not has_status_column):
        return None
    return create_presence_filter(header)


def _join_cells(cells: Iterable[str]) -> str:
    return ", ".join(filter(None, cells))


def _parse_line(line: str) -> tuple[str, bool]:
    """Return `line`, and False if one of its fields is a status such as "absent"."""
    fields = [field.strip().casefold() for field in _FIELD_DELIMITER.split(line)]
    has_absence = any(is_absent(field, allow_boolean=False) for field in fields)
    return line, "present" in fields or not has_absence
