"""Measure an XLSX or ODS file in constant memory, before calamine loads it.

calamine allocates every cell from A1 to the last value, and copies a shared or repeated string
into each cell, so a small file can need any amount of memory.
"""

import re
import zipfile
from abc import ABC, abstractmethod
from array import array
from collections import defaultdict
from pathlib import Path
from xml.parsers import expat

from tepal.datasets.readers.limits import MAX_LINE_LENGTH, check_zip_members
from tepal.utils.errors import TepalError

type CellRange = tuple[tuple[int, int], tuple[int, int]]  # the first and last (row, column)

MAX_WORKBOOK_BYTES = 10**9
MAX_CELL_COUNT = 20_000_000
MAX_TEXT_LENGTH = 500_000_000
_CHUNK_BYTES = 1 << 20
_MAX_XML_DEPTH = 100
_CELL_REFERENCE = re.compile(r"([A-Za-z]{1,7})(\d{1,10})")


def scan_workbook(file: Path) -> dict[str, list[CellRange]]:
    """Raise `TepalError` if `file` exceeds a limit. Return the merged cells of each ODS sheet."""
    if not zipfile.is_zipfile(file):
        return {}
    scanner = _OdsScanner(file) if file.suffix.lower() == ".ods" else _XlsxScanner(file)
    with zipfile.ZipFile(file) as archive:
        members = [
            member
            for member in archive.infolist()
            if not member.filename.startswith(("xl/media/", "Pictures/"))  # never read
        ]
        check_zip_members(file, members, MAX_WORKBOOK_BYTES)
        # Shared strings come first, as the cells refer to them.
        members.sort(key=lambda member: "sharedstrings" not in member.filename.lower())
        for member in members:
            if re.fullmatch(scanner.member_pattern, member.filename.lower(), re.DOTALL):
                scanner.scan_member(archive, member)
    return scanner.merges


class _WorkbookScanner(ABC):
    """Totals the cells and the text of the sheets, from the XML events of a subclass's format."""

    member_pattern: str  # matches the lower-case names of the zip members to scan

    def __init__(self, file: Path) -> None:
        self.file = file
        self.merges: dict[str, list[CellRange]] = defaultdict(list)
        self.cell_count = self.text_length = self.depth = 0
        self.cell_length = 0  # the characters since the current cell or shared string began
        self.last_text = ""
        self.start_sheet()

    @abstractmethod
    def start_element(self, tag: str, attributes: dict[str, str]) -> None: ...

    @abstractmethod
    def end_element(self, tag: str) -> None: ...

    def start_sheet(self) -> None:
        self.row = self.column = self.height = self.width = 0

    def scan_member(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
        def handle_start(name: str, attributes: dict[str, str]) -> None:
            self.depth += 1
            if self.depth > _MAX_XML_DEPTH:
                raise ValueError(f"{member.filename} is nested too deeply")
            self.start_element(name.rpartition(":")[2], attributes)

        def handle_end(name: str) -> None:
            self.depth -= 1
            self.end_element(name.rpartition(":")[2])

        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = handle_start, handle_end
        parser.CharacterDataHandler = self.add_text
        with archive.open(member) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                parser.Parse(chunk)
                if stream.tell() - parser.CurrentByteIndex > 10 * _CHUNK_BYTES:
                    raise ValueError(f"{member.filename} has an XML tag of over 10 MB")

    def add_text(self, text: str) -> None:
        self.last_text = text
        self.add_length(len(text))

    def add_length(self, length: int) -> None:
        self.cell_length += length
        if self.cell_length > MAX_LINE_LENGTH:
            raise TepalError(
                f"{self.file} has a cell of over {MAX_LINE_LENGTH:,} characters. Shorten it."
            )

    def add_cells(self, bottom: int, right: int, text_length: int) -> None:
        """Count a value whose last copy is in the 1-based row `bottom` and column `right`."""
        self.text_length += text_length
        if bottom > self.height or right > self.width:
            self.cell_count -= self.height * self.width
            self.height, self.width = max(self.height, bottom), max(self.width, right)
            self.cell_count += self.height * self.width
        if self.cell_count > MAX_CELL_COUNT or self.text_length > MAX_TEXT_LENGTH:
            raise TepalError(
                f"{self.file} has over {MAX_CELL_COUNT:,} cells from A1 to its last values, or "
                f"over {MAX_TEXT_LENGTH:,} characters (at row {bottom:,}, column {right:,}). "
                "Delete stray cells, or save the table as CSV."
            )


class _XlsxScanner(_WorkbookScanner):
    member_pattern = r"(?=.*(?:sheet|sharedstrings)).*\.xml"

    def __init__(self, file: Path) -> None:
        super().__init__(file)
        self.shared_lengths = array("L")
        self.is_shared = self.has_value = False

    def start_element(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "c":
            self.column += 1
            if reference := _CELL_REFERENCE.fullmatch(attributes.get("r", "")):
                self.row, self.column = int(reference[2]), _parse_column(reference[1])
            self.cell_length, self.has_value = 0, False
            self.is_shared = attributes.get("t") == "s"
        elif tag in ("v", "is"):
            self.has_value = True
        elif tag == "row":
            self.row, self.column = int(attributes.get("r", self.row + 1)), 0
            self.cell_length = 0
        elif tag == "si":
            self.cell_length = 0
        elif tag == "sheetData":
            self.start_sheet()

    def end_element(self, tag: str) -> None:
        if tag == "v" and self.is_shared and self.last_text.strip().isdecimal():
            self.cell_length = self.shared_lengths[int(self.last_text)]
        elif tag == "c" and self.has_value:
            self.add_cells(self.row, self.column, self.cell_length)
        elif tag == "si":
            self.shared_lengths.append(self.cell_length)


class _OdsScanner(_WorkbookScanner):
    member_pattern = r"content\.xml"
    sheet_name = ""
    row_repeats = column_repeats = 1
    has_value = False

    def start_element(self, tag: str, attributes: dict[str, str]) -> None:
        if tag in ("table-cell", "covered-table-cell"):
            self.column_repeats = _parse_count(attributes, "table:number-columns-repeated")
            self.cell_length = len(attributes.get("office:string-value", ""))
            self.has_value = any(name.startswith("office:") for name in attributes)
            self.has_value |= "table:formula" in attributes
            if (row_span := _parse_count(attributes, "table:number-rows-spanned")) > 1:
                first, last = (self.row, self.column), (self.row + row_span - 1, self.column)
                self.merges[self.sheet_name].append((first, last))
        elif tag == "s":  # a run of spaces
            self.add_length(_parse_count(attributes, "text:c"))
        elif tag == "table-row":
            self.row_repeats = _parse_count(attributes, "table:number-rows-repeated")
            self.column = self.cell_length = 0
        elif tag == "table":
            self.sheet_name = attributes.get("table:name", "")
            self.start_sheet()

    def end_element(self, tag: str) -> None:
        if tag in ("table-cell", "covered-table-cell"):
            self.column += self.column_repeats
            if self.has_value:
                text_length = self.cell_length * self.row_repeats * self.column_repeats
                self.add_cells(self.row + self.row_repeats, self.column, text_length)
        elif tag == "table-row":
            self.row += self.row_repeats


def _parse_count(attributes: dict[str, str], name: str) -> int:
    return max(int(attributes.get(name, 1)), 0)


def _parse_column(letters: str) -> int:
    """Return 1 for "A" and 27 for "AA"."""
    number = 0
    for letter in letters.upper():
        number = 26 * number + ord(letter) - ord("A") + 1
    return number
