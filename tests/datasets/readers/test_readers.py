"""Each table format and data set layout that `read_records` detects."""

import json
import shutil
import zipfile
from collections import Counter
from datetime import date

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from tepal import TepalError
from tepal.datasets.records import NO_FILE, PhotoRecord
from tepal.datasets.source import read_records, read_source, select_training_records

HEADER = ["File Name", "Scientific_Name", "Plant ID", "Lat", "Lon", "Date"]
CELLS = [
    ["a/1.jpg", "Rosa canina", 12, 48.5, -3.25, "2024-03-31"],
    ["a/2.jpg", "=007", None, None, None, None],
]


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(
            content if isinstance(content, str) else json.dumps(content), "utf-8"
        )
    return root


def write_workbook(path, *sheets):
    workbook = openpyxl.Workbook()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet", "XLSX"])
def test_table_gives_same_records_in_every_format(tmp_path, suffix):
    path = tmp_path / f"t.{suffix}"
    objects = [dict(zip(HEADER, cells, strict=True)) for cells in CELLS]
    if suffix == "csv":
        path.write_text(
            f"{';'.join(HEADER)}\na\\1.jpg;Rosa canina;12;48,5;-3,25;2024-03-31\na/2.jpg;=007"
        )
    elif suffix == "parquet":
        parquet.write_table(pyarrow.Table.from_pylist(objects), path)
    elif suffix == "XLSX":
        first, second = [*CELLS[0][:-1], date(2024, 3, 31)], ["a/2.jpg", "'=007"]
        write_workbook(path, [["Notes"]], [["Herbarium"], [], HEADER, first, [], second])
    else:
        path.write_text(
            json.dumps(objects) if suffix == "json" else "\n\n".join(map(json.dumps, objects))
        )
    assert read_source(path) == [
        PhotoRecord(
            tmp_path / "a/1.jpg",
            "Rosa canina",
            observation="12",
            latitude=48.5,
            longitude=-3.25,
            date="2024-03-31",
        ),
        PhotoRecord(tmp_path / "a/2.jpg", "=007"),
    ]


def test_columns_override_and_disable_fields(tmp_path):
    table = (
        write_files(tmp_path, {"t.csv": "Foto,Art,species,split\n1.jpg,Eiche,x,2019\n"}) / "t.csv"
    )
    columns = {"path": "foto", "species": "Art", "split": ""}
    assert read_source(table, columns) == [PhotoRecord(tmp_path / "1.jpg", "Eiche")]
    for invalid_columns, message in (
        ({"organ": "Teil"}, "no column is called 'Teil'"),
        ({"art": "x"}, "no field 'art'"),
    ):
        with pytest.raises(TepalError, match=message):
            read_source(table, columns | invalid_columns)


@pytest.mark.parametrize("heading", ["species", "specific epithet,class"])
def test_epithet_column_is_joined_to_genus(tmp_path, heading):
    table = write_files(
        tmp_path,
        {"t.csv": f"path,genus,{heading}\n1.jpg,Salix,alba\n2.jpg,Populus,alba\n3.jpg,Poa,sp.\n"},
    )
    assert [record.species for record in read_source(table / "t.csv")] == [
        "Salix alba",
        "Populus alba",
        "Poa sp.",
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "file,label,class\n1.jpg,a,b\n", "--column 'species=label'"),
        ("t.jsonl", '{"path": "1.jpg", "species": "a"}\n{"path"', "line 2"),
        ("t.json", "[1, 2]", "no header"),
        ("t.xlsx", "path,species", "Cannot read"),
        ("t.parquet", "path,species", "Cannot read"),
        ("t.zip", "path,species", "Darwin Core"),
        ("t.csv", "url,species\nhttps://example.org/1.jpg,a\n", "tepal fetch"),
    ],
)
def test_invalid_file_error_names_cause(tmp_path, name, content, message):
    with pytest.raises(TepalError, match=message):
        read_source(write_files(tmp_path, {name: content}) / name)


def test_xlsx_merged_cell_applies_to_each_row(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [], ["", "path", "species"], ["", "1.jpg", "a"], ["", "2.jpg"], ["", "3.jpg"]:
        workbook.active.append(row)
    workbook.active.merge_cells("C3:C4")
    workbook.save(tmp_path / "t.xlsx")
    assert [record.species for record in read_source(tmp_path / "t.xlsx")] == ["a", "a", ""]


def test_ods_merged_cell_applies_to_each_row(tmp_path):
    def format_cell(text, attributes=""):
        tag = f'<table:table-cell office:value-type="string" {attributes}>'
        return f"{tag}<text:p>{text}</text:p></table:table-cell>"

    rows = [
        format_cell("path") + format_cell("species") + format_cell("split"),
        format_cell("1.jpg")
        + format_cell("a")
        + format_cell("test", 'table:number-rows-spanned="2"'),
        format_cell("2.jpg") + format_cell("a") + "<table:covered-table-cell/>",
        format_cell("3.jpg") + format_cell("a"),
    ]
    empty_cells = '<table:table-cell table:number-columns-repeated="2"/>'
    sheet = (
        f'<table:table-row table:number-rows-repeated="3">{empty_cells}</table:table-row>'
        + "".join(f"<table:table-row>{empty_cells}{row}</table:table-row>" for row in rows)
    )
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as workbook:
        workbook.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        workbook.writestr("META-INF/manifest.xml", "<manifest/>")
        workbook.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="S">{sheet}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert [record.split for record in read_source(tmp_path / "t.ods")] == ["test", "test", "train"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("Salix,alba|Rosa,canina|Galeopsis,tetrahit", "Salix alba|Rosa canina|Galeopsis tetrahit"),
        ("salix,alba|Populus,Alba|Poa,Poa annua", "salix alba|Populus Alba|Poa annua"),
        ("Mentha,x piperita|Poa,annua ssp. exilis", "Mentha x piperita|Poa annua ssp. exilis"),
        ("Rosa,canina L.|Carex,Carex|Poa,annua|,alba", "Rosa canina L.|Carex|Poa annua|alba"),
        ("Carex,AB1|Poa,AB1", "Carex AB1|Poa AB1"),
        ("Salix,cf. alba|Populus,cf. alba|Rosa,a b", "Salix cf. alba|Populus cf. alba|Rosa a b"),
        ("Alnus,alder|Solanum,tomato|Rosa,dog rose", "alder|tomato|dog rose"),
        ("Betula,silver birch|Fraxinus,common ash", "silver birch|common ash"),
        ("Sorbus,Whitebeam|Aria,Whitebeam|Ilex,Box holly", "Whitebeam|Whitebeam|Box holly"),
        ("Malus,Gala|Malus,Fuji", "Gala|Fuji"),
        ("Symphyotrichum,Aster laevis|Aster,Aster laevis", "Aster laevis|Aster laevis"),
    ],
)
def test_prepend_genera_changes_only_epithets(tmp_path, cells, expected):
    text = "path,genus,species\n" + "".join(f"1.jpg,{line}\n" for line in cells.split("|"))
    records = read_source(write_files(tmp_path, {"t.csv": text}) / "t.csv")
    assert [record.species for record in records] == expected.split("|")


def test_workbook_with_two_tables_is_rejected(tmp_path):
    with pytest.raises(TepalError, match="each of the sheets"):
        read_source(write_workbook(tmp_path / "t.xlsx", [HEADER, CELLS[0]], [HEADER, CELLS[0]]))


def test_invalid_coordinates_are_dropped_with_warning(tmp_path, caplog):
    table = write_files(
        tmp_path, {"t.csv": "path,species,latitude,longitude\n1.jpg,a,48°N,3\n2.jpg,a,95,3\n"}
    )
    assert [record.latitude for record in read_source(table / "t.csv")] == [None, None]
    assert "2 rows without coordinates" in caplog.text


@pytest.mark.parametrize("images", ["images/", "images_"])
def test_plantnet_reads_names_splits_and_metadata(tmp_path, images):
    metadata = {"obs_id": 5, "organ": "leaf", "author": "A", "license": "cc-by-sa"}
    files = {f"{images}{stem}.jpg": "" for stem in ("train/1/a", "val/2/b", "test/3/c")}
    files["plantnet300K_species_id_2_name.json"] = {
        "1": "Poa annua L.",
        "2": "Poa annua Mill.",
        "3": "Zea mays L.",
    }
    records = read_source(
        write_files(tmp_path, files | {"plantnet300K_metadata.json": {"c": metadata}})
    )
    assert {record.split: record.species for record in select_training_records(records)} == {
        "train": "Poa annua L. [1]",
        "val": "Poa annua Mill. [2]",
    }
    assert records[0][1:6] == ("Zea mays L.", "test", "leaf", "5", "A")
    assert records[0].licence == "cc-by-sa"


def test_plantclef_xml_gives_labels_splits_and_organs(tmp_path):
    text = """<Image><ObservationId>9</ObservationId><Content>{}</Content><ClassId>{}</ClassId>
    <Family>Poaceae</Family><Genus>Poa</Genus><Species>{}</Species><Latitude>1.5</Latitude>
    <Longitude>2</Longitude><LearnTag>{}</LearnTag></Image>"""
    photos = (
        ("Flower", 1, "Poa annua L.", "Train"),
        ("LeafScan", 2, "Poa alpina L.", "Test"),
        ("", 3, "Poa alpina", ""),
    )
    for index, fields in enumerate(photos):
        write_files(tmp_path, {f"{index}.jpg": "", f"{index}.xml": text.format(*fields)})
    records = read_source(tmp_path)
    assert [record[1:4] for record in records] == [
        ("Poa annua L.", "train", "flower"),
        ("Poa alpina L. [2]", "test", "sheet"),
        ("Poa alpina [3]", "train", ""),
    ]
    assert (records[0].observation, records[0].family, records[0].latitude) == ("9", "Poaceae", 1.5)


def test_plantclef_table_resolves_files_and_fallback_urls(tmp_path):
    table = """image_name;organ;species_id;obs_id;license;author;latitude;longitude;species;genus;family;url;learn_tag;image_backup_url
a.jpg;leaf;1;7;cc-by;A;43.5;3.5;Poa annua L.;Poa;Poaceae;https://example.org/a;val;
b.jpg;bark;2;8;cc-by;B;;;Zea mays L.;Zea;Poaceae;https://example.org/b;train;https://example.org/c
"""  # noqa: E501
    first, second = read_records(
        write_files(tmp_path, {"t.csv": table, "set/val/1/a.jpg": ""}) / "t.csv"
    )
    assert first[:6] == (tmp_path / "set/val/1/a.jpg", "Poa annua L.", "val", "leaf", "7", "A")
    assert (second.path, first.url[-1], second.url[-1]) == (NO_FILE, "a", "c")


def test_inaturalist_competition_reads_file_or_directory(tmp_path):
    def create_content(name):
        return {
            "images": [
                {"id": 4, "file_name": name, "latitude": 1, "longitude": None, "date": "2020"}
            ],
            "categories": [{"id": 0, "name": "Poa annua", "genus": "Poa", "family": "Poaceae"}],
            "annotations": [{"image_id": 4, "category_id": 0}],
        }

    write_files(
        tmp_path,
        {"train.json": create_content("train/a.jpg"), "val.json": create_content("val/b.jpg")},
    )
    record = PhotoRecord(
        tmp_path / "train/a.jpg", "Poa annua", genus="Poa", family="Poaceae", date="2020"
    )
    assert read_source(tmp_path / "train.json") == [record]
    assert read_source(tmp_path) == [
        record,
        record._replace(path=tmp_path / "val/b.jpg", split="val"),
    ]


def test_inaturalist_open_data_joins_tables(tmp_path):
    files = {
        "taxa.csv": "taxon_id ancestry rank_level rank name\n"
        "1  30 family Poaceae\n2 1 10 species Poa_annua",
        "observations.csv": "observation_uuid latitude longitude taxon_id observed_on\n"
        "u 1 2 2 2020\nv   1 2021",
        "photos.csv": "photo_id observation_uuid observer_id extension license\n"
        "7 u 5 png CC0\n8 v 5 jpg CC0",
    }
    write_files(tmp_path, {name: text.replace(" ", "\t") for name, text in files.items()})
    first, second = read_records(tmp_path)
    assert (first.species, first.family, second.species) == ("Poa_annua", "Poaceae", "")
    assert first.url.endswith("/photos/7/medium.png")


def test_image_folder_reads_every_split_and_reports_unlisted_photos(tmp_path, caplog):
    photos = {"data/train/1.jpg": "", "data/train/3.jpg": "", "data/test/b/2.jpg": ""}
    root_table = {"metadata.csv": "file_name,label\ndata/test/b/2.jpg,b\ndata/train/1.jpg,a"}
    for name, files in enumerate(
        [root_table, {"data/train/metadata.csv": "file_name,label\n1.jpg,a"}]
    ):
        caplog.clear()
        records = read_source(write_files(tmp_path / str(name), photos | files))
        assert [record[1:3] for record in records] == [("b", "test"), ("a", "train")]
        assert "3.jpg" in caplog.text


def test_image_folder_reads_metadata_at_root_or_in_splits(tmp_path):
    photos = {"train/1.jpg": "", "test/2.jpg": ""}
    split_tables = {
        "train/metadata.jsonl": {"file_name": "1.jpg", "label": 0},
        "test/metadata.csv": "file_name,label\n2.jpg,1",
    }
    root_table = {"metadata.csv": "file_name,label\ntest/2.jpg,1\ntrain/1.jpg,0"}
    for name, files in ("inside", split_tables), ("above", root_table):
        root = write_files(tmp_path / name, photos | files)
        assert read_source(root) == [
            PhotoRecord(root / "test/2.jpg", "1", "test"),
            PhotoRecord(root / "train/1.jpg", "0"),
        ]


@pytest.mark.parametrize("text", ["file_name,caption\na/1.jpg,x", "file,label\n1.jpg,x"])
def test_unrelated_metadata_does_not_override_class_directories(tmp_path, text):
    root = write_files(tmp_path, {"a/1.jpg": "", "metadata.csv": text})
    assert read_source(root) == [PhotoRecord(root / "a/1.jpg", "a")]


def test_real_gbif_archive_gives_same_records_zipped_or_unzipped(data_directory, tmp_path):
    directory = data_directory / "formats/gbif-dwca"
    records = read_records(directory)
    assert records == read_records(shutil.make_archive(tmp_path / "a", "zip", directory))
    assert records == read_records(directory / "occurrence.txt")
    assert sum(bool(record.url) for record in records) == 1362
    assert len({record.observation for record in records}) == 1310
    assert {(record.species, record.family) for record in records} == {
        ("Amblyomma americanum", "Ixodidae")
    }
    [record] = (record for record in records if "80735201" in record.url)
    assert (record.observation, record.author) == ("2803144270", "brybrysciguy")
    assert "by-nc" in record.licence


def test_real_inaturalist_files_give_expected_records(data_directory):
    directory = data_directory / "formats/inaturalist"
    export = read_records(directory / "observations_export.csv")
    assert Counter(record.species for record in export).most_common(1) == [
        ("Calopteryx maculata", 9)
    ]
    assert (len(export), sum(not record.species for record in export)) == (47, 4)
    assert export[0][4:11] == ("30790051", "jkcook", "", "", 41.621928, -93.732823, "2019-08-13")
    assert (export[0].author, export[0].licence) == ("jkcook", "CC-BY-NC")
    assert "photos/48124507" in export[0].url
    open_data = read_records(directory / "open-data")
    assert len(open_data) == 50
    assert (open_data[0].observer, open_data[0].latitude) == ("dloarie", 38.60974)
    occurrences = read_records(directory / "observations_dwca.csv")
    assert (len(occurrences), sum(bool(record.species) for record in occurrences)) == (50, 43)
    with pytest.raises(TepalError, match="no links to photos"):
        read_source(directory / "observations_dwca.csv")


def test_epithets_and_observations_are_normalised_across_tables(tmp_path):
    header = "file_name,genus,species,observation\n"
    files = {
        "train/metadata.csv": header + "1.jpg,Rosa,canina,T 1\n1.jpg,Poa,annua,t 1\n",
        "test/metadata.csv": header + "1.jpg,Galeopsis,tetrahit,t 1\n",
    }
    records = read_source(write_files(tmp_path, files | {"train/1.jpg": "", "test/1.jpg": ""}))
    assert {record.species for record in records} == {
        "Rosa canina",
        "Poa annua",
        "Galeopsis tetrahit",
    }
    assert {record.observation for record in records} == {"T 1"}


def test_fill_missing_does_not_copy_licence_of_other_author():
    unlicensed = PhotoRecord(NO_FILE, "a", author="Ann")
    licensed = PhotoRecord(NO_FILE, "a", author="Bob", licence="CC0")
    assert unlicensed.fill_missing(licensed) == unlicensed
    assert PhotoRecord(NO_FILE, "a").fill_missing(licensed) == licensed
