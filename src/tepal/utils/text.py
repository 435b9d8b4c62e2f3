"""Escape users' text for terminals and spreadsheets, and format counts and lists."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def escape_control_characters(text: str) -> str:
    """Return `text` with backslash escapes for the characters that a terminal interprets."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_PREFIXES) else text


def unescape_formula(text: str) -> str:
    """Remove the apostrophe that `escape_formula` adds."""
    return text[1:] if text[:1] == "'" and text.startswith(_FORMULA_PREFIXES, 1) else text


def encode_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """Return `rows` as CSV with escaped formulas, and the byte order mark that Excel needs."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return buffer.getvalue().encode("utf-8-sig", errors="replace")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 or noun.endswith('species') else 's'}"


def format_list(names: Sequence[object], max_count: int = 3) -> str:
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(str, names[:max_count])) + suffix


def format_alternatives(names: Iterable[str]) -> str:
    """Return `names` as "a, b or c"."""
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last
