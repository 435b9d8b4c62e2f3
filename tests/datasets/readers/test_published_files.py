"""Layouts and encodings in which data sets and tables are published."""

import gzip
import json
import unicodedata

import pytest
from source_files import write_archive, write_files

from tepal import TepalError
from tepal.datasets.checklist import match_checklist
from tepal.datasets.records import PhotoRecord
from tepal.datasets.source import read_records, select_training_records
from tepal.datasets.taxonomy.names import extract_genus


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_tables_and_checklists_decode_excel_encodings(tmp_path, encoding):
    labels = ["Isoëtes lacustris", "Mentha × piperita"]
    objects = [{"path": "1.jpg", "species": label} for label in labels]
    texts = {
        "t.txt": "path\tspecies\r\n" + "".join(f"1.jpg\t{label}\r\n" for label in labels),
        "t.json": json.dumps(objects, ensure_ascii=False),
        "t.jsonl": "\n".join(json.dumps(row, ensure_ascii=False) for row in objects),
    }
    for name, text in texts.items():
        (tmp_path / name).write_bytes(text.encode(encoding))
        assert [record.species for record in read_records(tmp_path / name)] == labels
    (checklist := tmp_path / "flora.txt").write_bytes("\r\n".join(labels).encode(encoding))
    assert match_checklist(checklist, [*labels, "Poa annua"]).tolist() == [True, True, False]


def test_valid_utf8_is_never_read_as_another_encoding(tmp_path):
    label = "脖惠奋船" * 3
    write_files(tmp_path, {"t.csv": f"path,species\n1.jpg,{label}\n2.jpg,Rhus glabra\n"})
    assert read_records(tmp_path / "t.csv")[0].species == label


@pytest.mark.parametrize(
    "text",
    [
        "```csv\n{}```\n",
        "~~~\n{}~~~\n",
        "{}Total,1\n",
        "{}Total no. of photos,1\n",
        "{},Grand total: 1\n",
        "| path | species |\n|---|---|\n| 1.jpg | Sumac |\n",
    ],
)
def test_totals_and_markdown_are_not_photos(tmp_path, text):
    write_files(tmp_path, {"t.csv": text.format("path,species\n1.jpg,Sumac\n")})
    assert read_records(tmp_path / "t.csv") == [PhotoRecord(tmp_path / "1.jpg", "Sumac")]


@pytest.mark.parametrize(("table_form", "disk_form"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_paths_match_in_either_unicode_form(tmp_path, table_form, disk_form):
    name = "Érable/소나무.jpg"
    text = f"path,species\n{unicodedata.normalize(table_form, name)},a"
    write_files(tmp_path, {"t.csv": text, unicodedata.normalize(disk_form, name): ""})
    assert read_records(tmp_path / "t.csv")[0].path.is_file()


@pytest.mark.parametrize("directory", ["images", "labels/images", "labels/train", "."])
def test_photos_are_found_near_their_table(tmp_path, directory):
    contents = {"labels/train.csv": "file,label\n1.jpg,a", f"{directory}/1.jpg": ""}
    write_files(tmp_path, contents | {"unrelated/1.jpg": ""})
    [record] = read_records(tmp_path / "labels/train.csv")
    assert record.path.samefile(tmp_path / directory / "1.jpg")


def test_photos_outside_the_data_set_are_not_used(tmp_path):
    write_files(tmp_path, {"Downloads/t.csv": "file,label\n1.jpg,a", "Pictures/1.jpg": ""})
    assert read_records(tmp_path / "Downloads/t.csv")[0].path == tmp_path / "Downloads/1.jpg"


def test_two_candidate_image_directories_are_ambiguous(tmp_path):
    table = "file,label\n1.jpg,a"
    photos = {"train_images/1.jpg": "", "test_images/1.jpg": ""}
    write_files(tmp_path, {"train.csv": table, "labels.csv": table} | photos)
    assert read_records(tmp_path / "train.csv")[0].path == tmp_path / "train_images/1.jpg"
    with pytest.raises(TepalError, match="could be those in"):
        read_records(tmp_path / "labels.csv")


def test_img_path_has_priority_over_name_and_url(tmp_path):
    text = (
        "img_name,img_path,scientific_name,image_url,taxon_family_name\n"
        "1.jpg,pics/1.jpg,Poa annua,https://example.org/1,Poaceae"
    )
    [record] = read_records(write_files(tmp_path, {"t.csv": text}) / "t.csv")
    assert (record.path, record.family) == (tmp_path / "pics/1.jpg", "Poaceae")


def test_roboflow_reads_label_and_one_hot_columns(tmp_path):
    tables = {
        "train/_classes.csv": "filename, daisy, sedge, Unlabeled\n"
        "1.jpg, 0, 1, 0\n2.jpg, 1, 1, 0\n3.jpg, 0, 0, 1",
        "valid/_classes.csv": "filename,label\n4.jpg,daisy",
    }
    write_files(tmp_path, tables | {"train/1.jpg": "", "valid/4.jpg": ""})
    expected = [("sedge", "train"), ("", "train"), ("", "train"), ("daisy", "val")]
    assert [(record.species, record.split) for record in read_records(tmp_path)] == expected


def test_herbarium_competition_reads_alternative_id_keys(tmp_path):
    content = {
        "images": [{"image_id": "x", "file_name": "0/x.jpg"}],
        "annotations": [{"image_id": "x", "category_id": 0}],
        "categories": [{"category_id": 0, "scientificName": "Poa annua L.", "genus": "Poa"}],
    }
    write_files(tmp_path, {"train_metadata.json": json.dumps(content), "train_images/0/x.jpg": ""})
    expected = PhotoRecord(tmp_path / "train_images/0/x.jpg", "Poa annua L.", genus="Poa")
    assert read_records(tmp_path) == [expected]


def test_plantnet_version_2_reads_csv_metadata(tmp_path):
    contents = {
        "species_metadata.csv": "species_id,full_species,family\n0,Poa annua L.,Poaceae",
        "plantnet300K_metadata.csv": "species_id,organ,author,license,PN_hash\n0,leaf,A,cc-by,0f",
        "images/val/0000/0f.jpg": "",
    }
    [record] = read_records(write_files(tmp_path, contents))
    assert read_records(tmp_path / "images") == [record]
    assert record[1:4] == ("Poa annua L.", "val", "leaf")
    assert (record.family, record.author, record.licence) == ("Poaceae", "A", "cc-by")


def test_inaturalist_export_drops_higher_taxa_and_inapplicable_fields(tmp_path):
    text = """id,scientific_name,taxon_species_name,coordinates_obscured,lat,lon,license,image_url
1,Poa annua,Poa annua,false,1,2,CC0,https://inaturalist-open-data.s3.amazonaws.com/1
2,Mentha × piperita,,true,1,2,CC0,https://static.inaturalist.org/2
3,Rubus fruticosus,,,,,,https://example.org/3
4,× Triticosecale,,,,,,https://example.org/4"""
    records = read_records(write_files(tmp_path, {"t.csv": text}) / "t.csv")
    assert [record.species for record in records] == ["Poa annua", "Mentha × piperita", "", ""]
    assert [(record.latitude, record.licence) for record in records[:2]] == [(1, "CC0"), (None, "")]


def test_inaturalist_open_data_reads_gzip_up_to_limit(tmp_path):
    tables = {
        "taxa": "taxon_id ancestry rank_level rank name\n2  10 species Poa_annua",
        "observations": "observation_uuid latitude longitude taxon_id observed_on\nu 1 2 2 2020",
        "photos": "photo_id observation_uuid observer_id extension license\n7 u 5 png CC0",
        "observers": "observer_id login\n5 ann",
    }
    for name, text in tables.items():
        (tmp_path / f"{name}.csv.gz").write_bytes(gzip.compress(text.replace(" ", "\t").encode()))
    assert [(record.species, record.observer) for record in read_records(tmp_path)] == [
        ("Poa_annua", "ann")
    ]
    (tmp_path / "taxa.csv.gz").write_bytes(gzip.compress((b"a" * 10**5 + b"\n") * 300))
    with pytest.raises(TepalError, match="expands to over 20 MB"):
        read_records(tmp_path)


@pytest.mark.parametrize("term", ["datasetKey", "datasetName"])
def test_organism_id_is_local_to_its_dataset(tmp_path, term):
    text = f"id,scientificName,organismID,{term}\n1,Poa annua,7,a\n2,Poa annua,7,b\n3,Poa annua,7,a"
    records = read_records(write_archive(tmp_path, {"Occurrence": text}))
    assert [record.observation for record in records] == ["a:7", "b:7", "a:7"]


def test_event_core_archive_joins_occurrences_and_media(tmp_path):
    tables = {
        "Event": "id,eventDate\ne1,2024-05-01\ne2,2024-06-01",
        "Occurrence": "coreid,occurrenceID,scientificName\n"
        "e1,o1,Poa annua\ne1,o2,Rosa canina\ne2,o3,Salix alba",
        "Multimedia": "coreid,occurrenceID,identifier\n"
        "e1,o2,https://example.org/1\ne1,,https://example.org/plot\ne2,,https://example.org/2",
    }
    assert [
        (record.species, record.date, record.url)
        for record in read_records(write_archive(tmp_path, tables))
    ] == [
        ("Poa annua", "2024-05-01", ""),
        ("Rosa canina", "2024-05-01", "https://example.org/1"),
        ("Salix alba", "2024-06-01", "https://example.org/2"),
    ]


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("Carex cf. nigra", "Carex"),
        ("Geranium molle", "Geranium"),
        ("Lamium amplexicaule", "Lamium"),
        ("Sedum acre", "Sedum"),
        ("Lolium perenne", "Lolium"),
        ("Taraxacum agg.", "Taraxacum"),
        ("Taraxacum sect. Ruderalia", "Taraxacum"),
        ("Tilia sp2", "Tilia"),
        ("Bellis Perennis (Daisy)", "Bellis"),
        ("Black Sedge (Carex nigra)", "Carex"),
        ("Box elder (Acer negundo)", "Acer"),
        ("Acer negundo (Box elder)", "Acer"),
        ("Picea abies (L.)", "Picea"),
        ("Taraxacum gr. officinale", "Taraxacum"),
        ("Daisy - Bellis perennis", "Bellis"),
        ("Tomato - Late blight", ""),
        ("Virginia creeper, autumn", ""),
        ("Tomato (Spider mites)", ""),
        ("Virginia Creeper (autumn)", ""),
        ("Norway spruce", ""),
    ],
)
def test_extract_genus_parses_published_names(label, expected):
    assert extract_genus(label) == expected


def test_checklist_matches_labels_with_common_names():
    species = ["Bellis Perennis (Daisy)", "Black Sedge (Carex nigra)", "Carex cf. flava"]
    checklist = ["Bellis perennis L.", "Carex nigra", "Carex cf. elata"]
    assert match_checklist(checklist, species).tolist() == [True, True, False]


@pytest.mark.parametrize(
    "label",
    [
        "Daisy - Bellis perennis",
        "Bellis perennis, daisy",
        "Daisy [Bellis perennis]",
        "Daisy (Bellis Perennis)",
        "bellis perennis (daisy)",
        "01_Bellis_perennis",
    ],
)
def test_checklist_matches_a_scientific_name_within_a_label(label):
    species = [label, "Bellis annua"]
    assert match_checklist(["Bellis perennis"], species).tolist() == [True, False]
    assert extract_genus(label) == "Bellis"


def test_unusual_epithet_gets_the_genus_of_another_label(tmp_path):
    labels = ["Prunus mume", "Prunus avium", "Prunus", "Poison sumac", "Poison ivy"]
    records = select_training_records([PhotoRecord(tmp_path, label) for label in labels])
    assert [record.genus for record in records] == ["Prunus", "Prunus", "", "", ""]


@pytest.mark.parametrize(
    ("cell", "path"),
    [
        ("1.jpg", "data/1.jpg"),
        ("1.jpg", "images/Poa annua/1.jpg"),
        ("1.jpg", "test/1.jpg"),
        ("1.jpg", "images/test/Poa annua/1.jpg"),
        ("1", "images/1.jpg"),
    ],
)
def test_table_may_omit_class_split_and_suffix_from_paths(tmp_path, cell, path):
    text = f"local_path,label,split,url\n{cell},Poa annua,test,https://example.org/1"
    write_files(tmp_path, {"t.csv": text, path: "", "Rosa canina/1.jpg": "", "train/1.jpg": ""})
    assert read_records(tmp_path / "t.csv")[0].path == tmp_path / path


def test_compressed_table_is_named_as_such(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"path,species\n1.jpg,a"))
    with pytest.raises(TepalError, match="compressed with gzip"):
        read_records(tmp_path / "t.csv.gz")


def test_herbarium_competition_reads_metadata_in_its_split(tmp_path):
    content = {
        "images": [{"id": 1, "file_name": "images/1.jpg"}],
        "annotations": [{"image_id": 1, "category_id": 0}],
        "categories": [{"id": 0, "name": "Poa annua"}],
    }
    write_files(tmp_path, {"train/metadata.json": json.dumps(content), "train/images/1.jpg": ""})
    assert read_records(tmp_path) == [PhotoRecord(tmp_path / "train/images/1.jpg", "Poa annua")]


def test_inaturalist_export_drops_disputed_labels_and_counts_unconfirmed_ones(tmp_path, caplog):
    grades = ["research,1", "needs_id,0", "casual,0", "needs_id,1"]
    text = "id,scientific_name,image_url,quality_grade,num_identification_disagreements\n"
    text += "".join(f"{i},Poa annua,https://example.org/{i},{g}\n" for i, g in enumerate(grades))
    records = read_records(write_files(tmp_path, {"t.csv": text}) / "t.csv")
    assert [record.species for record in records] == ["Poa annua"] * 3 + [""]
    assert "quality_grade is needs_id (1) or casual (1)" in caplog.text


def test_media_extensions_are_merged_and_one_may_be_missing(tmp_path, caplog):
    tables = {
        "Occurrence": "id,scientificName\n1,Poa annua",
        "Image": "coreid,identifier,creator\n1,https://example.org/1,Ann",
        "Multimedia": "coreid,accessURI,UsageTerms\n1,https://example.org/1,CC0",
    }
    [record] = read_records(write_archive(tmp_path, tables))
    assert (record.author, record.licence) == ("Ann", "CC0")
    (tmp_path / "Image").unlink()
    assert read_records(tmp_path) == [record._replace(author="")]
    assert "lacks its media file Image" in caplog.text
    (tmp_path / "Multimedia").unlink()
    with pytest.raises(TepalError, match="it has no file"):
        read_records(tmp_path)
