"""Oversized and pathological sources are refused, or read in linear time."""

import json
import os
import tracemalloc
import zipfile

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from tepal import TepalError
from tepal.datasets.readers import cells, limits, spreadsheet_limits
from tepal.datasets.source import read_records
from tepal.images.files import MAX_LINK_VISITS, find_photos

TERMS = "http://rs.tdwg.org/dwc/terms/"
XLSX_CELL = "<c><v>1</v></c>"
ODS_NAMESPACES = " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for name in ("office", "table", "text")
)


def describe_table(tag, row_type, location, terms):
    fields = "".join(f'<field index="{i}" term="{term}"/>' for i, term in enumerate(terms, 1))
    key = "id" if tag == "core" else "coreid"
    return (
        f'<{tag} encoding="UTF-8" rowType="{row_type}"><files><location>{location}</location>'
        f'</files><{key} index="0"/>{fields}</{tag}>'
    )


def create_descriptor(*extensions):
    core = describe_table("core", "Occurrence", "occurrence.txt", [f"{TERMS}scientificName"])
    return f'<archive xmlns="http://rs.tdwg.org/dwc/text/">{core}{"".join(extensions)}</archive>'


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def write_xlsx(path, sheet_data):
    """Write a workbook whose only sheet has the XML `sheet_data`."""
    openpyxl.Workbook().save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    sheet = f"<worksheet><sheetData>{sheet_data}</sheetData></worksheet>"
    return write_zip(path, members | {"xl/worksheets/sheet1.xml": sheet})


def write_ods(path, rows):
    content = (
        f"<office:document-content {ODS_NAMESPACES}><office:body><office:spreadsheet>"
        f'<table:table table:name="S">{rows}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest/>",
        "content.xml": content,
    }
    return write_zip(path, members)


def create_ods_row(text, row_repeats=1, column_repeats=1):
    value_type = 'office:value-type="string"' if text else ""
    return (
        f'<table:table-row table:number-rows-repeated="{row_repeats}"><table:table-cell '
        f'{value_type} table:number-columns-repeated="{column_repeats}"><text:p>{text}</text:p>'
        "</table:table-cell></table:table-row>"
    )


@pytest.mark.parametrize(
    ("length", "message"), [(15 * 10**6, "line 2: longer than"), (30 * 10**6, "expands to 30 MB")]
)
def test_darwin_core_zip_with_huge_line_is_refused_unread(tmp_path, length, message):
    members = {"meta.xml": create_descriptor(), "occurrence.txt": "1\tPoa annua\n" + "a" * length}
    archive = write_zip(tmp_path / "a.zip", members)
    tracemalloc.start()
    try:
        with pytest.raises(TepalError, match=message):
            read_records(archive)
        assert tracemalloc.get_traced_memory()[1] < 8 * 10**6
    finally:
        tracemalloc.stop()


def test_darwin_core_reads_only_core_and_media(tmp_path):
    creators = ["http://purl.org/dc/elements/1.1/creator", "http://purl.org/dc/terms/creator"]
    descriptor = create_descriptor(
        describe_table("extension", "Multimedia", "media.txt", ["identifier", *creators]),
        describe_table("extension", "Multimedia", "verbatim/media.txt", ["identifier"]),
        describe_table("extension", "MaterialSample", "missing.txt", []),
    )
    members = {
        "a/meta.xml": descriptor,
        "a/occurrence.txt": "1\tPoa annua\n1\tPoa annua\n",
        "a/media.txt": "1\thttps://example.org/1\tAnn\t\n",
        "a/verbatim/media.txt": "1\thttps://example.org/1\n",
        "a/dataset/unused.xml": "<" * 30 * 10**6,
    }
    records = read_records(write_zip(tmp_path / "a.zip", members))
    assert [(record.url, record.author) for record in records] == [
        ("https://example.org/1", "Ann"),
        ("", ""),
    ]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet", "zip"])
def test_table_over_row_limit_is_refused(tmp_path, monkeypatch, suffix):
    path, objects = tmp_path / f"t.{suffix}", [{"path": "1.jpg", "species": "a"}] * 11
    if suffix == "parquet":
        parquet.write_table(pyarrow.Table.from_pylist(objects), path)
    elif suffix == "zip":
        write_zip(path, {"meta.xml": create_descriptor(), "occurrence.txt": "1\tPoa annua\n" * 11})
    else:
        texts = {"csv": "path,species" + "\n1.jpg,a" * 11, "json": json.dumps(objects)}
        path.write_text(texts.get(suffix) or "\n".join(map(json.dumps, objects)))
    assert len(read_records(path)) == 11
    monkeypatch.setattr(limits, "MAX_ROW_COUNT", 10)
    with pytest.raises(TepalError, match="more than 10 rows"):
        read_records(path)


def test_parquet_is_limited_by_decoded_size(tmp_path, monkeypatch):
    objects = [{"path": "1.jpg", "species": "a", "notes": "a" * 1000}] * 1000
    parquet.write_table(pyarrow.Table.from_pylist(objects), tmp_path / "t.parquet")
    monkeypatch.setattr(cells, "MAX_TABLE_BYTES", 500_000)
    with pytest.raises(TepalError, match="expands to over"):
        read_records(tmp_path / "t.parquet")


@pytest.mark.parametrize(
    ("sheet_data", "message"),
    [
        ('<row><c r="A1"><v>1</v></c><c r="XFD1048576"><v>1</v></c></row>', "column 16,384"),
        (f"<row>{XLSX_CELL * 5000}</row>" + f"<row>{XLSX_CELL}</row>" * 5000, "20,000,000 cells"),
        ('<row><c t="inlineStr"><is><t>' + "a" * 2 * 10**6 + "</t></is></c></row>", "has a cell"),
        (" " * 30 * 10**6, "expands to 30 MB"),
        ("<a>" * 1000 + "</a>" * 1000, "nested too deeply"),
    ],
    ids=["distant cell", "wide row", "long cell", "compression ratio", "nesting"],
)
def test_oversized_xlsx_is_refused(tmp_path, sheet_data, message):
    with pytest.raises(TepalError, match=message):
        read_records(write_xlsx(tmp_path / "t.xlsx", sheet_data))


def test_shared_string_counts_for_each_cell(tmp_path, monkeypatch):
    path = write_xlsx(tmp_path / "t.xlsx", '<row><c t="s"><v>0</v></c></row>' * 100)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    write_zip(path, members | {"xl/sharedStrings.xml": f"<sst><si><t>{'a' * 1000}</t></si></sst>"})
    monkeypatch.setattr(spreadsheet_limits, "MAX_TEXT_LENGTH", 50_000)
    with pytest.raises(TepalError, match="at row 51"):
        read_records(path)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (create_ods_row("a", 10**6, 10**4), "20,000,000 cells"),
        (create_ods_row("a" * 10**4, 10**6), "500,000,000 characters"),
        (create_ods_row('<text:s text:c="2000000000"/>'), "has a cell"),
    ],
    ids=["repeated cells", "repeated text", "repeated spaces"],
)
def test_oversized_ods_is_refused(tmp_path, rows, message):
    with pytest.raises(TepalError, match=message):
        read_records(write_ods(tmp_path / "t.ods", rows))


def test_empty_formatted_cells_do_not_count(tmp_path):
    workbook = openpyxl.Workbook()
    for row in ("path", "species"), ("1.jpg", "a"):
        workbook.active.append(row)
    workbook.active["XFD1048576"].number_format = "0.00"
    workbook.save(tmp_path / "t.xlsx")
    assert [record.species for record in read_records(tmp_path / "t.xlsx")] == ["a"]
    rows = create_ods_row("a") + create_ods_row("", 1_048_575, 16_384)
    assert spreadsheet_limits.scan_workbook(write_ods(tmp_path / "t.ods", rows)) == {}


def test_json_rows_omit_missing_keys(tmp_path):
    objects = [{"path": "1.jpg", "species": "a", f"key{index}": 1} for index in range(8000)]
    (table := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, objects)))
    _, header, rows = cells.read_cells(table, lambda header: True)
    assert (len(header), sum(len(row) for _, row in rows)) == (8002, 3 * 8000)
    assert len(read_records(table)) == 8000


@pytest.mark.parametrize("name", ["t.json", "t.jsonl", "plantnet300K_species_names.json"])
def test_deeply_nested_json_is_refused(tmp_path, name):
    (tmp_path / name).write_text('{"a":' + "[" * 400_000 + "]" * 400_000 + "}")
    with pytest.raises(TepalError, match="nested too deeply"):
        read_records(tmp_path / name)


def test_deeply_nested_xml_is_read(tmp_path):
    (tmp_path / "1.jpg").touch()
    nested = "<a>" * 100_000 + "</a>" * 100_000
    (tmp_path / "1.xml").write_text(f"<Image><ClassId>Poa annua</ClassId>{nested}</Image>")
    assert [record.species for record in read_records(tmp_path)] == ["Poa annua"]


@pytest.mark.skipif(os.name == "nt" or os.uname().sysname == "Darwin", reason="path length")
def test_deeply_nested_directories_are_read(tmp_path):
    directory = tmp_path
    for _ in range(1100):
        (directory := directory / "a").mkdir()
    (directory / "1.jpg").touch()
    assert [(record.path, record.species) for record in read_records(tmp_path)] == [
        (directory / "1.jpg", "a")
    ]


def test_find_photos_limits_link_visits(tmp_path, caplog):
    for level in range(30):
        (tmp_path / str(level)).mkdir()
        for name in "ab":
            (tmp_path / str(level) / name).symlink_to(tmp_path / str(level + 1))
    (tmp_path / "29/1.jpg").touch()
    assert len(list(find_photos(tmp_path / "0"))) == MAX_LINK_VISITS
    assert "Skipped links" in caplog.text
