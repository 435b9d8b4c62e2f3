"""Class directories and plain tables as sources."""

import unicodedata

import pytest

from tepal import TepalError
from tepal.datasets.records import PhotoRecord
from tepal.datasets.source import read_source, select_evaluation_records, select_training_records

CLEAN_TABLE = "path,species,split\na/1.jpg,Rosa canina,train\na/2.jpg,007,test\n"


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def write_table(directory, content):
    (directory / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return directory / "t.csv"


def test_class_directories_ignore_system_files_and_link_cycles(tmp_path, caplog):
    ignored_files = "a/.DS_Store", "a/._1.JPG", "a/Thumbs.db", "__MACOSX/a/1.jpg", "empty/notes.txt"
    create_files(tmp_path, "a/1.JPG", "桜/deep/2.HeIc", *ignored_files)
    (tmp_path / "a/cycle").symlink_to(tmp_path)
    (tmp_path / "a/self").symlink_to("self")
    assert read_source(tmp_path) == [
        PhotoRecord(tmp_path / "a/1.JPG", "a"),
        PhotoRecord(tmp_path / "桜/deep/2.HeIc", "桜"),
    ]
    assert caplog.messages == [f"No file with a photo's suffix in {tmp_path}/empty."]


def test_working_directory_is_valid_source(tmp_path, monkeypatch):
    monkeypatch.chdir(create_files(tmp_path, "a/1.jpg"))
    assert [record.species for record in read_source(".")] == ["a"]


def test_val_split_is_trained_on_only_if_test_split_exists(tmp_path):
    records = read_source(
        create_files(tmp_path, "Train_images/a/1.jpg", "valid/a/2.jpg", "test/unlabelled.jpg")
    )
    assert [record.path.name for record in select_training_records(records)] == ["1.jpg"]
    records = read_source(create_files(tmp_path, "test/a/3.jpg"))
    assert [record.path.name for record in select_training_records(records)] == ["1.jpg", "2.jpg"]
    assert [record.path.name for record in select_evaluation_records(records)[0]] == ["3.jpg"]


def test_table_reads_r_missing_values_as_empty(tmp_path):
    text = '"","path","species","observation"\n"1","1.jpg","a",NA\n"2","2.jpg",NA,7\n'
    assert select_training_records(read_source(write_table(tmp_path, text))) == [
        PhotoRecord(tmp_path / "1.jpg", "a")
    ]


@pytest.mark.parametrize("split", ["test", "val"])
def test_observation_in_two_splits_is_reported(tmp_path, caplog, split):
    lines = f"1.jpg,a,train,tree  1\n2.jpg,a,{split},Tree 1\n3.jpg,b,{split},y\n"
    select_evaluation_records(
        read_source(write_table(tmp_path, "path,species,split,observation\n" + lines))
    )
    assert f"{split} share the observations Tree 1." in caplog.text


def test_table_reads_dash_and_question_mark_as_empty(tmp_path):
    text = "path,species,observation\n1.jpg,a,-\n2.jpg,?,7\n"
    assert select_training_records(read_source(write_table(tmp_path, text))) == [
        PhotoRecord(tmp_path / "1.jpg", "a")
    ]
    with pytest.raises(TepalError, match="is not train"):
        read_source(write_table(tmp_path, "path,species,split\n-,a,?\n"))


def test_single_photo_is_rejected(tmp_path):
    with pytest.raises(TepalError, match="is one photo"):
        read_source(create_files(tmp_path, "1.JPG") / "1.JPG")


def test_split_directories_mixed_with_classes_are_rejected(tmp_path):
    with pytest.raises(TepalError, match=r"split directories \(test\) beside others \(a\)"):
        read_source(create_files(tmp_path, "test/a/1.jpg", "a/2.jpg"))


def test_training_records_merge_spellings_but_not_codes(tmp_path, caplog):
    decomposed = unicodedata.normalize("NFD", "Isoëtes")
    labels = "Zea mays", "Zea mays", "zea_mays", "Aa", "AA", decomposed, "Isoëtes", ""
    text = "path,species\n" + "".join(f"{i}.jpg,{label}\n" for i, label in enumerate(labels))
    records = select_training_records(read_source(write_table(tmp_path, text)))
    assert [record.species for record in records] == ["Zea mays"] * 3 + ["Aa", "AA"] + [
        "Isoëtes"
    ] * 2
    assert "Read 'zea_mays' as 'Zea mays'" in caplog.text
    assert "7.jpg" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_TABLE,
        "\ufeff" + CLEAN_TABLE.replace("\n", "\r\n"),
        CLEAN_TABLE.replace("\n", "\r"),
        "sep=;\n" + CLEAN_TABLE.replace(",", ";"),
        CLEAN_TABLE.replace(",", "\t"),
        CLEAN_TABLE.replace(",", " , "),
        CLEAN_TABLE.replace("/", "\\"),
        CLEAN_TABLE.replace("path,species,split", "Path,SPECIES,Split").replace("test", "Test"),
        "Herbarium, spring\n\n" + CLEAN_TABLE.replace("train\n", "train\n,,\n\n") + ",,\n",
        CLEAN_TABLE.replace("train\n", "\npath,species,split\n"),
        'notes,split,species,path\n"a;b\nc",train,Rosa canina,a/1.jpg\n,test,007,a/2.jpg,,\n',
    ],
)
def test_table_variants_give_same_records(tmp_path, text):
    assert read_source(write_table(tmp_path, text)) == [
        PhotoRecord(tmp_path / "a/1.jpg", "Rosa canina"),
        PhotoRecord(tmp_path / "a/2.jpg", "007", "test"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("Foto,Art\n1.jpg,a\n", "'path' and 'species'"),
        ("path,species\n", "no photos"),
        ("path,species,Species\n1.jpg,a,b\n", "two columns called 'species'"),
        (b"path,species\n1.jpg,\x81\x8d\x90\n", "CSV UTF-8"),
        ("path,species\n1.jpg,Rosa L., 1753\n", "line 2: more cells"),
        ('path,species\n1.jpg,a\n2.jpg,"b\n3.jpg,c\n', "line 3.*quotes"),
        ('path,species,notes\n1.jpg,a,"\n2.jpg,a,\n3.jpg,b,"\n', "line 2: a stray quote"),
        ("path,species\n\n,a\n", "line 3: no path"),
        (CLEAN_TABLE.replace("test", "holdout"), "line 3: split 'holdout'"),
    ],
)
def test_invalid_table_error_names_cause(tmp_path, text, message):
    with pytest.raises(TepalError, match=message):
        read_source(write_table(tmp_path, text))
