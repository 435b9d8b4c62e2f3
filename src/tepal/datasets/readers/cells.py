"""Read the cells of a CSV, TSV, JSON, Parquet or spreadsheet file as text."""

import csv
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from tepal.datasets.readers.limits import MAX_TABLE_BYTES, check_lines, check_row_count
from tepal.utils.errors import TepalError, summarize_error
from tepal.utils.extras import require_extra
from tepal.utils.logging import logger

DELIMITERS = ",;\t|"
MAX_HEADER_LINE = 20  # title lines may precede the header
FALLBACK_ENCODINGS = ["utf_16", "cp1252"]  # Excel's "Unicode Text" and "CSV"
PARQUET_BATCH_SIZE = 256
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *JSON_SUFFIXES, *SPREADSHEET_SUFFIXES)

type Cells = dict[int, str]  # by column index; a row omits the columns that it lacks
type Rows = Iterable[tuple[int, Cells]]  # each with its line or row number
type HeaderParser[T] = Callable[[list[str]], T | None]  # returns a false value for other lines
type Table[T] = tuple[T, list[str], Rows]  # the parsed header, its text, and the rows below it

_create_csv_reader = partial(csv.reader, skipinitialspace=True)


def read_cells[T](file: Path, parse_header: HeaderParser[T]) -> Table[T] | None:
    """Return the table in `file`, or None if `parse_header` accepts no line as its header."""
    suffix = file.suffix.lower()
    with guard_read(file):
        if suffix in SPREADSHEET_SUFFIXES:
            return _read_spreadsheet(file, parse_header)
        if suffix == ".parquet":
            return _find_header(enumerate(_iterate_parquet_rows(file)), parse_header)
        if suffix in JSON_SUFFIXES:
            return _read_json_table(file, parse_header)
        return _read_delimited(file, parse_header)


@contextmanager
def guard_read(file: Path) -> Iterator[None]:
    """Reject an oversized `file`, and convert read errors to a `TepalError` that names it."""
    try:
        _check_size(file, file.stat().st_size, "is")
        yield
    except RecursionError as error:
        raise TepalError(f"{file} is nested too deeply. Give one flat object a row.") from error
    except (OSError, EOFError, ValueError, csv.Error, zlib.error) as error:
        raise TepalError(
            f"Cannot read {file}: {summarize_error(error)}. Save or copy it again."
        ) from error


def _check_size(file: Path, byte_count: int, verb: str) -> None:
    if byte_count > MAX_TABLE_BYTES:
        raise TepalError(
            f"{file} {verb} over {MAX_TABLE_BYTES // 10**9} GB. "
            "Keep only the rows and columns you need."
        )


def read_json(file: Path) -> Any:
    with guard_read(file):
        return json.loads(file.read_bytes())


def read_lines(file: Path) -> Iterator[str]:
    """Return the decoded lines of a text file, after checking their length and number."""
    with file.open(encoding="latin-1") as stream:  # one character a byte, in any encoding
        check_lines(file, stream)
    return _open_text(file)


def _open_text(file: Path) -> io.TextIOWrapper:
    content = file.read_bytes()
    return io.TextIOWrapper(io.BytesIO(content), _detect_encoding(file, content))


def _detect_encoding(file: Path, content: bytes) -> str:
    # charset-normalizer can rank Windows-1252 above valid UTF-8 that has rare CJK characters.
    with suppress(UnicodeDecodeError):
        content.decode("utf-8")
        return "utf-8-sig"
    if content.startswith(b"\x1f\x8b"):
        raise TepalError(f"{file} is compressed with gzip. Unpack it, and give the table inside.")
    from charset_normalizer import from_bytes

    if (match := from_bytes(content, cp_isolation=FALLBACK_ENCODINGS).best()) is None:
        raise TepalError(f'{file} is not text in a known encoding. Save it as "CSV UTF-8".')
    if match.encoding == "cp1252":
        logger.warning(
            'Read %s as Windows-1252. If accents are wrong, save it as "CSV UTF-8".', file
        )
    return match.encoding


def format_cell(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None or isinstance(value, list | dict) else str(value).strip()


def _find_header[T](
    raw_rows: Iterable[tuple[int, Iterable[Any]]], parse_header: HeaderParser[T]
) -> Table[T] | None:
    rows = ((number, dict(enumerate(map(format_cell, values)))) for number, values in raw_rows)
    for _, cells in islice(rows, MAX_HEADER_LINE):
        if parsed_header := parse_header(header := list(cells.values())):
            return parsed_header, header, rows
    return None


def _read_spreadsheet[T](file: Path, parse_header: HeaderParser[T]) -> Table[T] | None:
    from tepal.datasets.readers.spreadsheets import read_sheets

    tables = {
        sheet_name: table
        for sheet_name, raw_rows in read_sheets(file).items()
        if (table := _find_header(enumerate(raw_rows, 1), parse_header))
    }
    if len(tables) > 1:
        raise TepalError(
            f"{file} has a table of photos on each of the sheets {', '.join(tables)}. "
            "Join them, or save one as a separate file."
        )
    return next(iter(tables.values()), None)


def _iterate_parquet_rows(file: Path) -> Iterator[Iterable[Any]]:
    """Yield the names of the flat columns, and then the values of each row."""
    require_extra("parquet", f"Reading {file}")
    from pyarrow import parquet, types

    with guard_read(file):  # the rows are consumed after `read_cells` has returned
        reader = parquet.ParquetFile(file)
        check_row_count(file, reader.metadata.num_rows)
        header = [field.name for field in reader.schema_arrow if not types.is_nested(field.type)]
        row_groups = map(reader.metadata.row_group, range(reader.metadata.num_row_groups))
        chunks = (group.column(i) for group in row_groups for i in range(group.num_columns))
        names = set(header)
        sizes = (chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema in names)
        _check_size(file, sum(sizes), "expands to")
        yield header
        decoded_bytes = 0  # dictionary encoding hides this size from the metadata
        for batch in reader.iter_batches(PARQUET_BATCH_SIZE, columns=header):
            _check_size(file, decoded_bytes := decoded_bytes + batch.nbytes, "expands to")
            yield from zip(*batch.to_pydict().values(), strict=True)


def _read_json_table[T](file: Path, parse_header: HeaderParser[T]) -> Table[T] | None:
    """Read JSON Lines or an array of objects, in linear time for any number of keys."""
    with file.open("rb") as stream:  # ASCII punctuation is the same in every encoding
        is_array = re.match(rb"[^\x21-\x7e]*\[", stream.read(1 << 16))
    objects = {}
    if is_array:
        objects = dict(enumerate(json.load(_open_text(file)), 1))
        check_row_count(file, len(objects))
    else:
        for line_number, line in enumerate(read_lines(file), 1):
            try:
                if line.strip():
                    objects[line_number] = json.loads(line)
            except ValueError as error:
                raise ValueError(f"line {line_number} is not one JSON object") from error
    if not all(isinstance(row, dict) for row in objects.values()):
        return None
    keys = dict.fromkeys(key for row in objects.values() for key in row)
    nested = {key for row in objects.values() for key in row if isinstance(row[key], list | dict)}
    header = [key for key in keys if key not in nested]
    indices = {key: index for index, key in enumerate(header)}
    rows = (
        (number, {indices[key]: format_cell(row[key]) for key in row if key in indices})
        for number, row in objects.items()
    )
    return (parsed_header, header, rows) if (parsed_header := parse_header(header)) else None


def _read_delimited[T](file: Path, parse_header: HeaderParser[T]) -> Table[T] | None:
    """Use the first delimiter with which `parse_header` accepts a line."""
    lines = read_lines(file)
    for line_number, line in enumerate(islice(lines, MAX_HEADER_LINE), start=1):
        for delimiter in DELIMITERS:
            reader = _create_csv_reader([line[: csv.field_size_limit()]], delimiter=delimiter)
            header = [cell.strip() for cell in next(reader, [])]
            if parsed_header := parse_header(header):
                rows = _iterate_csv_rows(file, lines, line_number, delimiter, len(header))
                return parsed_header, header, rows
    return None


def _iterate_csv_rows(
    file: Path, lines: Iterable[str], header_line: int, delimiter: str, column_count: int
) -> Rows:
    """Parse `lines`, which start after line number `header_line` of `file`."""
    reader = _create_csv_reader(lines, delimiter=delimiter, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells[column_count:])):
                raise TepalError(
                    f"{file}, line {line}: more cells than the header has. "
                    f"Put quotes around a value that contains {delimiter!r}."
                )
            last_line = header_line + reader.line_num
            if last_line > line and any(
                "\n" in cell and cell.count(delimiter) >= column_count for cell in cells
            ):
                raise TepalError(
                    f"{file}, line {line}: a stray quote joins it to the next rows. Remove it."
                )
            yield line, dict(enumerate(map(str.strip, cells)))
            line = last_line + 1
    except csv.Error as error:
        raise TepalError(
            f"{file}, line {line}: {summarize_error(error)}. Check its quotes."
        ) from error
