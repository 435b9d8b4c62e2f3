"""Read labelled photos from Python objects: (path, species) pairs, mappings or a data frame."""

import os
import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tepal.datasets.readers.cells import format_cell
from tepal.datasets.readers.columns import Columns, find_layout
from tepal.datasets.readers.table import parse_table
from tepal.datasets.records import PhotoRecord
from tepal.utils.errors import TepalError
from tepal.utils.text import format_list

type RawTable = tuple[Sequence[Any], Iterable[Iterable[Any]]]  # the headings and the rows

MEMORY_TABLE_NAME = "The table"
_MISSING_VALUES = frozenset({"<NA>", "NaT"})  # as pandas prints them


def read_memory_table(source: Any, columns: Columns) -> list[PhotoRecord]:
    """Return the records in `source`, whose paths are relative to the working directory."""
    headings, raw_rows = _convert_to_table(source)
    header = list(map(str, headings))
    try:
        layout = find_layout(header, columns, "both")
    except TepalError as error:
        raise TepalError(f"{MEMORY_TABLE_NAME}: {error}") from error
    if layout is None:
        raise TepalError(
            f"{MEMORY_TABLE_NAME} needs the columns 'path' and 'species', but has "
            f"{format_list(list(map(repr, header)), 20)}. Name them, as in "
            "columns={'path': 'Foto', 'species': 'Art'}."
        )
    path_index = layout.column_indices.get("path")

    def format_row(index: int, values: Iterable[Any]) -> dict[int, str]:
        cells = {}
        for column_index, value in enumerate(values):
            if column_index == path_index:
                value = _convert_path(index, value)
            text = format_cell(value)
            cells[column_index] = "" if text in _MISSING_VALUES else text
        return cells

    rows = ((index, format_row(index, values)) for index, values in enumerate(raw_rows))
    return parse_table((layout, header, rows), Path(MEMORY_TABLE_NAME), row_noun="row")


def _convert_to_table(source: Any) -> RawTable:
    if hasattr(type(source), "collect"):
        raise TepalError(f"source is a lazy {type(source).__name__}. Pass source.collect().")
    if hasattr(source, "column_names"):  # PyArrow, whose columns contain wrapped scalars
        names = source.column_names
        return names, ([row[name] for name in names] for row in source.to_pylist())
    if hasattr(source, "columns"):
        names = list(source.columns)
        if len(set(names)) < len(names):
            raise TepalError(f"{MEMORY_TABLE_NAME} has two columns with one name. Rename one.")
        return names, zip(*(source[name] for name in names), strict=True)
    if isinstance(source, Mapping) and source and all(map(_is_collection, source.values())):
        if len(set(map(len, source.values()))) > 1:
            raise TepalError(f"{MEMORY_TABLE_NAME} has columns of different lengths.")
        return list(source), zip(*source.values(), strict=True)
    if isinstance(source, bytes) or not isinstance(source, Iterable):
        raise TepalError(
            "source must be a path, (path, species) pairs or a data frame, "
            f"not {type(source).__name__}."
        )
    # A pandas Series has items() too, which pairs its index with its values.
    items = list(source.items() if hasattr(source, "items") else source)
    if items and all(isinstance(item, Mapping) for item in items):
        names = list(dict.fromkeys(name for item in items for name in item))
        return names, ([item.get(name) for name in names] for item in items)
    for index, item in enumerate(items):
        is_pair = _is_collection(item) and not isinstance(item, Mapping | set) and len(item) == 2
        if not is_pair or _is_collection(tuple(item)[1]):
            raise TepalError(
                f"Item {index} of source is not a (path, species) pair: {reprlib.repr(item)}."
            )
    return ["path", "species"], items


def _is_collection(value: Any) -> bool:
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    return isinstance(value, Collection) and not is_scalar


def _convert_path(row_index: int, value: Any) -> str | None:
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if value is None or str(value) in ("nan", *_MISSING_VALUES):
        return None
    raise TepalError(
        f"{MEMORY_TABLE_NAME}, row {row_index}: the path is of type {type(value).__name__}, "
        "not str or Path. Save each photo as a file, and give its path."
    )
