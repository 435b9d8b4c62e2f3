"""Size limits for tables and zip archives, checked before their content is parsed."""

import zipfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import IO

from tepal.utils.errors import TepalError

MAX_TABLE_BYTES = 2 * 10**9
MAX_ROW_COUNT = 5_000_000
MAX_LINE_LENGTH = 1_000_000
MAX_XML_BYTES = 10**7  # of an archive's descriptor, or of a photo's sidecar file
MAX_COMPRESSION_RATIO = 200
RATIO_EXEMPT_BYTES = 20 * 10**6


def check_row_count(source: object, row_count: int) -> None:
    """Raise `TepalError` if `row_count` exceeds `MAX_ROW_COUNT`."""
    if row_count > MAX_ROW_COUNT:
        raise TepalError(
            f"{source} has more than {MAX_ROW_COUNT:,} rows. Keep only the rows you need."
        )


def get_max_expanded_bytes(file: Path) -> int:
    """Return the size that the compressed `file` may expand to, by its own size."""
    return max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * file.stat().st_size)


def check_lines(source: object, stream: IO[str], *, max_length: int | None = None) -> None:
    """Read `stream` in constant memory, and raise `TepalError` at the first line past a limit.

    `max_length`, in characters, replaces the limit on the number of lines.
    """
    lines = iter(partial(stream.readline, MAX_LINE_LENGTH + 1), "")
    total_length = 0
    for line_number, line in enumerate(lines, start=1):
        if len(line) > MAX_LINE_LENGTH:
            raise TepalError(
                f"{source}, line {line_number}: longer than {MAX_LINE_LENGTH:,} characters. "
                "Check that it is a table with one row on each line."
            )
        if max_length is None:
            check_row_count(source, line_number)
        elif (total_length := total_length + len(line)) > max_length:
            raise TepalError(
                f"{source} expands to over {max_length / 1e6:,.0f} MB. Keep only the rows you need."
            )


def check_zip_members(archive: Path, members: Iterable[zipfile.ZipInfo], max_bytes: int) -> None:
    """Raise `TepalError` if the declared sizes of `members` exceed a limit.

    `zipfile` reads no more than the declared size of a stored or deflated member.
    """
    total_bytes = 0
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise TepalError(
                f"{archive}: {member.filename} is not compressed with Deflate. "
                "Unpack the archive, or save it again as a standard zip file."
            )
        total_bytes += member.file_size
    if total_bytes > min(max_bytes, get_max_expanded_bytes(archive)):
        raise TepalError(
            f"{archive} expands to {total_bytes / 1e6:,.0f} MB; the limit is "
            f"{max_bytes / 1e9:g} GB, and {MAX_COMPRESSION_RATIO} times the size of the file. "
            "Check where it came from, or export only the rows you need."
        )
