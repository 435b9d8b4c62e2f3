"""Labels that are not species: placeholders, higher taxa, absences and date directories."""

import csv
import json
import shutil

import openpyxl
import pytest

import tepal
from tepal import TepalError
from tepal.datasets.checklist import match_checklist
from tepal.datasets.source import read_records, read_source

SPREADSHEET_ERRORS = (
    "#REF!|#VALUE!|#DIV/0!|#NAME?|#NUM!|#NULL!|#N/A|#SPILL!|#CALC!|#GETTING_DATA|#ERROR!|#ref!"
    "|#BEZUG!|#NV|#ÜBERLAUF!|#¡REF!|#¿NOMBRE?|#N/D|#N/B|#ССЫЛКА!|#Н/Д|#YOK|#HIÁNYZIK"  # noqa: RUF001
    "|#NENÍ_K_DISPOZICI|#スピル!|Err:502|Fehler:511|#######|Carex #REF!"
).split("|")
PLACEHOLDERS = (
    "None|NONE|null|Null|nan|NAN|na|n.a.|<NA>|(blank)|\\N|?|???|-|indet.|Indet|INDET.|sp.|Sp.|spp."
    "|sp. indet.|gen. et sp. indet.|unknown|Unknown|UNKNOWN|_unknown|unknown_species|Unknown plant"
    "|unidentified|not identified|Not_Identified|unsorted|undetermined|unlabeled|unlabelled|no ID"
    "|TBD|to sort|New folder (2)|unbekannt|Indéterminé|不明|Carex indet.|Carex NA|NA NA|unknown [7]"
).split("|")
LABELS = (
    "0|007|-1|1355868|2025|bark-000|#12|#A1|#oak|SP|ND|Aa|other|Poa sp.|Carex sp. 1|unknown 2|sp1"
    "|Ipomoea nil|Nonea pulla|Nandina|Spirea|Nullarbor daisy|Forget-me-not|Touch me not|Toad flax"
    "|Tomato none|Black-eyed Susan|Poa annua?|桜|🌹"
).split("|")


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return path


def create_files(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(root / name), "utf-8")
    return root


def read_labels(source, columns=None):
    return [record.species for record in read_records(source, columns)]


def test_placeholders_in_table_are_unlabelled_and_class_names_are_kept(tmp_path, caplog):
    labels = [*SPREADSHEET_ERRORS, *PLACEHOLDERS, *LABELS]
    table = write_csv(
        tmp_path / "t.csv", [("path", "species"), *(("1.jpg", label) for label in labels)]
    )
    expected = {label: label if label in LABELS else "" for label in labels}
    assert dict(zip(labels, read_labels(table), strict=True)) == expected
    assert "as unlabelled" in caplog.text and "'#REF!' (1)" in caplog.text


def test_placeholders_in_other_columns_are_empty(tmp_path):
    rows = [
        ("path", "species", "genus", "family", "observation", "observer"),
        ("1.jpg", "daisy", "indet.", "Unknown", "#REF!", "None"),
    ]
    [record] = read_records(write_csv(tmp_path / "t.csv", rows))
    assert (record.genus, record.family, record.observation, record.observer) == ("", "", "", "")


@pytest.mark.parametrize("heading", ["species", "epithet"])
def test_placeholder_is_not_joined_to_genus(tmp_path, heading):
    pairs = "Poa,annua Carex,indet. Rosa,unknown Salix,#REF! Ipomoea,nil Poa,sp. None,sp.".split()
    rows = [("path", "genus", heading), *(("1.jpg", *pair.split(",")) for pair in pairs)]
    expected = ["Poa annua", "", "", "", "Ipomoea nil", "Poa sp.", ""]
    assert read_labels(write_csv(tmp_path / "t.csv", rows)) == expected


def test_placeholders_in_directories_and_exports_are_unlabelled(tmp_path):
    names = ["train/Poa annua/1.jpg", "train/Unknown/2.jpg", "unsorted/3.jpg"]
    assert read_labels(create_files(tmp_path / "photos", names)) == ["Poa annua", "", ""]
    competition = {
        "images": [{"id": index, "file_name": "1.jpg"} for index in range(3)],
        "categories": [
            {"id": i, "name": name} for i, name in enumerate(["unknown", "Unknown", "oak"])
        ],
        "annotations": [{"image_id": index, "category_id": index} for index in range(3)],
    }
    (tmp_path / "train.json").write_text(json.dumps(competition))
    assert read_labels(tmp_path / "train.json") == ["", "", "oak"]


def test_train_add_evaluate_and_check_ignore_placeholders(leaves, model, tiny_vit, tmp_path):
    source = tmp_path / "photos"
    shutil.copytree(leaves, source)
    for split in "train", "test":
        (source / split / model.species[0]).rename(source / split / "indet.")
    assert tepal.train(source, backbone=tiny_vit).species == model.species[1:]
    assert tepal.add(model, source).species == model.species
    assert tepal.evaluate(model, source).photos == 15
    assert tepal.check(source, quick=True).unlabelled == 11


def test_stored_model_with_placeholder_species_still_works(leaves, model, tiny_vit, tmp_path):
    shutil.copytree(leaves / "train", source := tmp_path / "photos")
    (source / model.species[0]).rename(source / "unknown")
    with pytest.MonkeyPatch.context() as patch:  # as earlier versions trained it
        patch.setattr("tepal.datasets.source.clear_placeholders", lambda records: records)
        tepal.train(source, backbone=tiny_vit).save(tmp_path / "model")
    stored = tepal.load(tmp_path / "model")
    assert set(stored.species) == {"unknown", *model.species[1:]}
    assert tepal.add(stored, source).species == stored.species


@pytest.mark.parametrize("heading", ["rank", "taxonRank", "dwc:taxonRank"])
def test_higher_rank_is_unlabelled_unless_name_was_corrected(tmp_path, heading):
    cases = [
        ("Carex", "genus", ""),
        ("Carex L.", "GENUS", ""),
        ("Carex sp.", "Genus", ""),
        ("Poaceae", "family", ""),
        ("Taraxacum sect. Ruderalia", "section", ""),
        ("× Triticosecale", "genushybrid", ""),
        ("Rubus fruticosus", "complex", ""),
        ("Carex nigra", "genus", "Carex nigra"),
        ("dog rose", "family", "dog rose"),
        ("Poa annua var. exilis", "variety", "Poa annua var. exilis"),
        ("Daisy", "species", "Daisy"),
        ("Daisy", "1", "Daisy"),
    ]
    rows = [("path", "species", heading), *(("1.jpg", name, rank) for name, rank, _ in cases)]
    table = write_csv(tmp_path / "t.csv", rows)
    assert read_labels(table) == [expected for *_, expected in cases]
    assert read_labels(table, {"rank": ""}) == [name for name, *_ in cases]


DARWIN_CORE_HEADER = "occurrenceID scientificName taxonRank occurrenceStatus associatedMedia"
DARWIN_CORE_ROWS = [
    ("1", "Poa annua", "species", "PRESENT", "https://example.org/1"),
    ("2", "Poa alpina", "species", "ABSENT", "https://example.org/2"),
    ("3", "Poa nemoralis", "species", "", "https://example.org/3"),
    ("4", "× Triticosecale", "genushybrid", "", "https://example.org/4"),
    ("5", "Culicomorpha", "infraorder", "", "https://example.org/5"),
    ("6", "Indet.", "species", "", "https://example.org/6"),
]


def test_darwin_core_absences_and_higher_taxa_are_unlabelled(tmp_path):
    header, expected = DARWIN_CORE_HEADER.split(), ["Poa annua", "", "Poa nemoralis", "", "", ""]
    assert read_labels(write_csv(tmp_path / "t.csv", [header, *DARWIN_CORE_ROWS])) == expected
    fields = "".join(
        f'<field index="{index}" term="http://rs.tdwg.org/dwc/terms/{term}"/>'
        for index, term in enumerate(header)
    )
    (tmp_path / "meta.xml").write_text(
        '<archive xmlns="http://rs.tdwg.org/dwc/text/"><core encoding="UTF-8" rowType="Occurrence"'
        ' fieldsTerminatedBy="," ignoreHeaderLines="1"><files><location>t.csv</location></files>'
        f'<id index="0"/>{fields}</core></archive>'
    )
    assert read_labels(tmp_path) == expected


@pytest.mark.parametrize(
    "names",
    [
        "2025-06|2025-07", "2024|2025", "June 2025|July 2025", "20250612|20250613", "202506|202507",
        "2025_06_12|2025_06_13", "12.06.2025|13.06.2025", "06-2025|07-2025", "2025 Juni|2025 Juli",
        "2025-06-12 Meadow|2025-06-13 Bog", "May|June", "05 May|06 June", "Spring 2025|Fall 2025",
        "2025年6月|2025年7月", "Photos from 2024|Photos from 2025", "202506__|202507__",
        "2025-06|Poa annua|Rosa canina", "2025|Poa annua|Rosa canina", "train/2025-06|test/2025-07",
        "DCIM/100CANON", "100CANON|101CANON", "100_PANA|101APPLE", "100XYZAB|101XYZAB",
        "Camera Roll|Poa annua",
    ],
)  # fmt: skip
def test_date_and_camera_directories_are_rejected(tmp_path, names):
    create_files(tmp_path, [f"{name}/1.jpg" for name in names.split("|")])
    with pytest.raises(TepalError, match=r"these are (dates|camera).*one directory for each spec"):
        read_source(tmp_path)


def test_month_numbers_are_rejected_only_in_year_directory(tmp_path):
    assert read_labels(create_files(tmp_path / "set", ["05/1.jpg", "06/1.jpg"])) == ["05", "06"]
    with pytest.raises(TepalError, match="dates: 05, 06"):
        read_source((tmp_path / "set").rename(tmp_path / "2025"))


@pytest.mark.parametrize(
    "names",
    [
        "0|1|100", "0000|0001", "1355868|1355920", "1969|2024|2025", "199905|48662", "2040|2041",
        "101_ROSA|102_ACER", "May|Oak", "May", "April|Elm|Oak", "Juniper|Marigold|Mayapple",
        "02012_Plantae_Rosa|02013_Plantae_Acer", "Winter wheat|Spring barley", "1-1|1-2",
    ],
)  # fmt: skip
def test_class_ids_and_names_are_not_dates(tmp_path, names):
    create_files(tmp_path, [f"{name}/2025-06/1.jpg" for name in names.split("|")])
    assert read_labels(tmp_path) == sorted(names.split("|"))


def test_date_directories_are_accepted_if_metadata_has_labels(tmp_path):
    create_files(tmp_path, ["2025-06/1.jpg"])
    write_csv(tmp_path / "metadata.csv", [("file_name", "label"), ("2025-06/1.jpg", "oak")])
    assert read_labels(tmp_path) == ["oak"]


MODEL_SPECIES = ["Poa annua", "Poa alpina", "Rosa canina", "Salix alba"]
STATUSES = [
    ("Poa annua", "present"),
    ("Poa alpina", "ABSENT"),
    ("Rosa canina", "excluded"),
    ("Salix alba", "absent"),
    ("Salix alba", "doubtful"),
]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "json", "jsonl", "parquet"])
@pytest.mark.parametrize("name_heading", ["scientificName", "Name"])
@pytest.mark.parametrize("status_heading", ["occurrenceStatus", "Status"])
def test_checklist_does_not_admit_absent_species(tmp_path, suffix, name_heading, status_heading):
    path, header = tmp_path / f"flora.{suffix}", (name_heading, status_heading)
    objects = [dict(zip(header, row, strict=True)) for row in STATUSES]
    if suffix == "csv":
        write_csv(path, [header, *STATUSES])
    elif suffix == "xlsx":
        workbook = openpyxl.Workbook()
        for row in header, *STATUSES:
            workbook.active.append(row)
        workbook.save(path)
    elif suffix == "parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(objects), path)
    else:
        lines = [json.dumps(objects, indent=1)] if suffix == "json" else map(json.dumps, objects)
        path.write_text("\n".join(lines))
    assert match_checklist(path, MODEL_SPECIES).tolist() == [True, False, False, True]


@pytest.mark.parametrize(
    "text",
    [
        "Poa annua,present\nPoa alpina,absent",
        "Poa annua L.\nPoa alpina L. (extinct)\nRosa canina - not found",
        "species,occurrenceStatus\nPoa annua L., 1753,present\nPoa alpina L., 1753,absent",
        "species,present\nPoa annua,1\nPoa alpina,0",
        "species,status,hairs\nPoa annua,0,absent",
    ],
)
def test_checklist_reads_status_in_irregular_tables(tmp_path, text):
    (path := tmp_path / "flora.txt").write_text(text)
    assert match_checklist(path, MODEL_SPECIES).tolist() == [True, False, False, False]


def test_checklist_with_only_absences_is_rejected(tmp_path):
    table = write_csv(tmp_path / "t.csv", [("species", "occurrenceStatus"), *STATUSES[1:4]])
    with pytest.raises(TepalError, match="marks as absent"):
        match_checklist(table, MODEL_SPECIES)


def test_absent_subspecies_is_not_admitted_through_its_species():
    species = ["Salix alba subsp. vitellina", "Salix alba subsp. caerulea", "Salix alba"]
    checklist = ["Salix alba", "Salix alba subsp. vitellina, absent"]
    assert match_checklist(checklist, species).tolist() == [False, True, True]
