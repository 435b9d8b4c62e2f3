"""Write records as CSV, XLSX or GeoJSON, and their taxa as a species list."""

import io
import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import date

from tepal.surveys.exporters.entries import Entry
from tepal.surveys.records import Taxon

type Cell = str | float | None
type Table = list[Sequence[Cell]]  # the first row is the header

GENERATOR = "Tepal records"  # marks a file that a later export may replace
RECORD_COLUMNS = """id record name rank common_name genus family identified_by date time utc_offset
latitude longitude uncertainty_m missing obscured note model_answer model_confidence candidates
model_version photo_count photos photo_names""".split()
SPECIES_COLUMNS = """name rank common_name family records identified_by_person identified_by_model
photos first_date last_date""".split()
MAX_CELL_LENGTH = 32_767  # Excel's limit


def build_record_table(entries: Sequence[Entry]) -> Table:
    return [RECORD_COLUMNS, *map(_build_record_row, entries)]


def _build_record_row(entry: Entry) -> list[Cell]:
    taxon, answer = entry.taxon, entry.answer
    clock_time = entry.time.isoformat()[11:] if entry.time else ""
    presence = {"time": entry.date, "position": entry.coordinates}
    return [
        entry.uuid,
        entry.number,
        *(taxon.name, taxon.rank, taxon.common_name, taxon.genus, taxon.family),
        entry.identified_by,
        entry.date,
        clock_time[:8],
        clock_time[8:] and f"UTC{clock_time[8:]}",  # a spreadsheet reads "+02:00" as a formula
        *(entry.coordinates or (None, None)),
        entry.uncertainty and int(entry.uncertainty),
        " and ".join(name for name, value in presence.items() if not value),
        "yes" if entry.is_obscured else "",
        entry.note,
        answer.taxon.name,
        answer.confidence and round(answer.confidence, 3),
        "; ".join(f"{item.species} {item.probability:.0%}" for item in answer.candidates),
        answer.model_version,
        len(entry.photos),
        "|".join(entry.photo_paths) if any(entry.photo_paths) else "",
        "|".join(entry.photo_names),
    ]


def build_species_table(entries: Sequence[Entry]) -> Table:
    """Return a row for each taxon in alphabetical order, and one for "unknown" last."""
    groups: dict[tuple[bool, str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.taxon.rank == "unknown", entry.taxon.name, entry.taxon.rank].append(entry)
    table: Table = [SPECIES_COLUMNS]
    for _, group in sorted(groups.items(), key=lambda item: item[0]):
        taxon = Taxon._make(map(max, zip(*(entry.taxon for entry in group), strict=True)))
        person_count = sum(entry.identified_by == "person" for entry in group)
        dates = sorted(entry.date for entry in group if entry.date) or [""]
        names = taxon.name, taxon.rank, taxon.common_name, taxon.family
        photo_count = sum(len(entry.photos) for entry in group)
        counts = len(group), person_count, len(group) - person_count, photo_count
        table.append([*names, *counts, dates[0], dates[-1]])
    return table


def encode_xlsx(sheets: dict[str, Table]) -> bytes:
    """Return a workbook in which text is never a formula or a link, and days are dates."""
    from xlsxwriter import Workbook

    buffer = io.BytesIO()
    with Workbook(buffer, {"in_memory": True, "default_date_format": "yyyy-mm-dd"}) as workbook:
        workbook.set_properties({"author": GENERATOR})
        bold = workbook.add_format({"bold": True})
        for name, (header, *rows) in sheets.items():
            sheet = workbook.add_worksheet(name)
            sheet.write_row(0, 0, header, bold)
            for column, (title, *cells) in enumerate(zip(header, *rows, strict=True)):
                is_date = str(title).endswith("date")
                for row, cell in enumerate(cells, start=1):
                    if isinstance(cell, int | float):
                        sheet.write_number(row, column, cell)
                    elif cell and is_date and len(cell) == 10 and cell >= "1901":
                        sheet.write_datetime(row, column, date.fromisoformat(cell))
                    elif cell:
                        sheet.write_string(row, column, _replace_surrogates(cell)[:MAX_CELL_LENGTH])
                width = max(len(str(cell or "")) for cell in (title, *cells))
                sheet.set_column(column, column, min(width + 3, 40))
            sheet.freeze_panes(1, 0)
            sheet.autofilter(0, 0, len(rows), len(header) - 1)
    return buffer.getvalue()


def encode_geojson(entries: Sequence[Entry]) -> bytes:
    """Return an RFC 7946 collection of points. A record without a position has no geometry."""
    features = []
    for entry in entries:
        cells = zip(RECORD_COLUMNS, _build_record_row(entry), strict=True)
        point = entry.coordinates and {"type": "Point", "coordinates": entry.coordinates[::-1]}
        properties = {name: None if cell == "" else cell for name, cell in cells}
        feature = {"type": "Feature", "id": entry.uuid, "geometry": point, "properties": properties}
        features.append(feature)
    collection = {"type": "FeatureCollection", "generator": GENERATOR, "features": features}
    return f"{json.dumps(collection, ensure_ascii=False)}\n".encode(errors="replace")


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()
