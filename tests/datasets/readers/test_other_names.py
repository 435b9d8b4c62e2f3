"""The common names and synonyms that a source gives for its species."""

import json

import pytest
from source_files import write_archive, write_files

from tepal import TepalError
from tepal.datasets.source import read_records
from tepal.datasets.taxonomy.names import split_synonyms


def read_table_text(directory, text, columns=None):
    return read_records(write_files(directory, {"t.csv": text}) / "t.csv", columns)


@pytest.mark.parametrize("heading", ["common_name", "Common Name", "dwc:vernacularName"])
def test_table_reads_common_name_and_synonyms(tmp_path, heading):
    text = (
        f"path,{heading},species,Synonyms\n"
        "1.jpg,poison ivy,Toxicodendron radicans,Rhus radicans; Rhus toxicarium\n"
        "2.jpg,NA,Poa annua,-\n"
        ",a note below the table,,\n"
    )
    assert [
        (record.species, record.common_name, record.synonyms)
        for record in read_table_text(tmp_path, text)
    ] == [
        ("Toxicodendron radicans", "poison ivy", "Rhus radicans|Rhus toxicarium"),
        ("Poa annua", "", ""),
    ]


def test_common_name_is_the_label_only_on_request(tmp_path):
    text = "path,common_name\n1.jpg,daisy\n"
    with pytest.raises(TepalError, match="--column species="):
        read_table_text(tmp_path, text)
    [record] = read_table_text(tmp_path, text, {"species": "common_name"})
    assert (record.species, record.common_name) == ("daisy", "")


def test_corrected_identify_output_has_no_stale_common_name(tmp_path):
    (tmp_path / "1.jpg").touch()
    text = "photo,answer,rank,common_name\n1.jpg,Poa annua,species,daisy\n"
    [record] = read_table_text(tmp_path, text)
    assert (record.species, record.common_name) == ("Poa annua", "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Rhus radicans | Rhus radicans|", ["Rhus radicans"]),
        ("Rhus radicans L., R. toxicarium", ["Rhus radicans L.", "R. toxicarium"]),
        (
            "Poa supina,Poa × nannfeldtii\nPoa ovalis",
            ["Poa supina", "Poa × nannfeldtii", "Poa ovalis"],
        ),
        ("Poa annua Linnaeus, 1753", None),
        ("Pinus rigida Britton, Sterns and Poggenb.", None),
        ("Poa mulalensis Humb., Bonpl. & Kunth", None),
    ],
)
def test_split_synonyms_keeps_authorship_whole(text, expected):
    assert list(split_synonyms(text)) == (expected or [text])


def test_exports_give_common_names(tmp_path):
    occurrences = "id,scientificName,vernacularName\n1,Bellis perennis,daisy\n2,Poa annua,NA"
    archive = write_archive(tmp_path / "archive", {"Occurrence": occurrences})
    assert [record.common_name for record in read_records(archive)] == ["daisy", ""]

    export = (
        "id,scientific_name,common_name,image_url\n1,Bellis perennis,daisy,https://example.org/1"
    )
    assert read_table_text(tmp_path, export)[0].common_name == "daisy"

    competition = {
        "images": [{"id": 1, "file_name": "1.jpg"}],
        "annotations": [{"image_id": 1, "category_id": 0}],
        "categories": [{"id": 0, "name": "Bellis perennis", "common_name": "daisy"}],
    }
    write_files(tmp_path, {"train.json": json.dumps(competition)})
    assert read_records(tmp_path / "train.json")[0].common_name == "daisy"
