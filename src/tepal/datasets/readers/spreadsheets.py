"""Read the sheets of an Excel or ODS file. A cell merged over several rows is copied to each."""

import zlib
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError
from zipfile import BadZipFile

from python_calamine import CalamineError, CalamineWorkbook

from tepal.datasets.readers.spreadsheet_limits import MAX_CELL_COUNT, scan_workbook


def read_sheets(file: Path) -> dict[str, list[list[Any]]]:
    """Return the rows of each sheet by its name. Raise `ValueError` if `file` is corrupt."""
    is_ods, sheets, merged_cell_count = file.suffix.lower() == ".ods", {}, 0
    try:
        ods_merges = scan_workbook(file)  # calamine reads only Excel's merged cells
        with CalamineWorkbook.from_path(file) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=not is_ods)
                rows = sheets[name] = sheet.to_python(skip_empty_area=False)
                merges = ods_merges.get(name, []) if is_ods else sheet.merged_cell_ranges
                for (top, left), (bottom, _) in merges:
                    covered_rows = rows[top + 1 : bottom + 1]
                    merged_cell_count += len(covered_rows)
                    if merged_cell_count > MAX_CELL_COUNT:
                        raise ValueError("its merged cells overlap")
                    for row in covered_rows:
                        row[left : left + 1] = rows[top][left : left + 1]
    except (
        CalamineError, ExpatError, BadZipFile, zlib.error, EOFError, LookupError, RuntimeError
    ) as error:  # fmt: skip
        raise ValueError(error) from error
    return sheets
