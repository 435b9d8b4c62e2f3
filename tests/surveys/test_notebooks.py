import json
import shutil
import zipfile
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import pytest
from helpers import read_csv, run_command, save_vit

import tepal
from tepal import TepalError
from tepal.images.exif import CaptureMetadata
from tepal.surveys.labelled_photos import read_confirmed_photos
from tepal.surveys.notebooks.importing import PlantImporter
from tepal.surveys.notebooks.metadata import combine_metadata
from tepal.surveys.notebooks.schema import parse_plants

STORED_NOTEBOOK = Path(__file__).with_name("stored") / "notebook-1.zip"  # never regenerated
TIME = "2026-06-14T09:17:23+02:00"
LOCAL_TIME = datetime.fromisoformat(TIME).replace(tzinfo=UTC).timestamp()
HERE, FAR = (48.5, 2.25), (48.6, 2.25)


def create_plant(plant_id, photo_ids, **fields):
    """Return an entry of notebook.json. The photo id "21" is drawing 1 of species 2."""
    photos = [{"id": id_, "file": f"photos/{id_}.jpg", "name": "image.jpg"} for id_ in photo_ids]
    position = {"latitude": HERE[0], "longitude": HERE[1], "accuracy": 6}
    entry = {"id": plant_id, "time": TIME, "modified": "2026-06-14T07:18:00.125Z", **position}
    return entry | {"photos": photos, "answer": None, "correction": None, "note": ""} | fields


def modify_plant(plant, day, **fields):
    return plant | {"modified": f"2026-07-{day:02}T10:00:00Z"} | fields


def encode_index(entries, **fields):
    return json.dumps({"format": "tepal-notebook", "version": 1, "plants": entries} | fields)


@pytest.fixture
def write_notebook(tmp_path, plants):
    def write_archive(*entries):
        with zipfile.ZipFile(path := tmp_path / "tepal-notebook-2026-06-14.zip", "w") as archive:
            archive.writestr("notebook.json", encode_index(entries))
            for id_ in {photo["id"] for entry in entries for photo in entry["photos"]}:
                if id_.isdecimal():
                    archive.write(plants[int(id_[0])][int(id_[1])], f"photos/{id_}.jpg")
        return path

    return write_archive


@pytest.fixture
def import_plants(tmp_path, write_notebook, model_directory):
    """A function that imports entries into one survey, and returns it."""
    surveys = []

    def import_entries(*entries):
        surveys.append(tepal.survey(model_directory, write_notebook(*entries), tmp_path / "out"))
        return surveys[-1]

    yield import_entries
    for survey in surveys:
        survey.close()


def summarize_records(survey):
    return [
        (len(record.photo_ids), record.confirmed_taxon and record.taxon.name, record.note)
        for record in survey.get_records(sorted(item.id for item in survey.list_summaries()))
    ]


def test_stored_notebook_is_imported(model_directory, tmp_path, capsys):
    run_command("survey", model_directory, STORED_NOTEBOOK, "-o", tmp_path / "out")
    assert "Added 4 photos and 3 records." in capsys.readouterr().out
    with tepal.open_survey(tmp_path / "out") as survey:
        assert summarize_records(survey) == [
            (2, "Poa annua", "près du ruisseau"), (1, None, ""), (1, None, "from the gallery"),
        ]  # fmt: skip
        gallery, first, second = survey.list_records()
    assert (first.time.isoformat(), first.coordinates, first.uncertainty) == (TIME, HERE, 6)
    assert (first.identified_by, second.identified_by) == ("person", "model")
    assert (gallery.time.year, gallery.coordinates, second.coordinates) == (2025, None, None)


def test_plants_stay_whole_beside_ordinary_photos(write_notebook, card, model_directory, tmp_path):
    path = write_notebook(create_plant("a", ["00", "10"]), create_plant("b", ["01"]))
    shutil.move(path, card)
    with tepal.survey(model_directory, card, tmp_path / "out") as survey:
        assert [count for count, _, _ in summarize_records(survey)] == [2, 1] + 6 * [3]


def test_photos_outlive_the_archive_and_move_with_the_survey(
    write_notebook, model_directory, leaves, plants, tmp_path
):
    path = write_notebook(create_plant("a", ["00", "01"], correction="Poa annua"))
    tepal.survey(model_directory, path, tmp_path / "out").close()
    path.unlink()
    moved = shutil.copytree(tmp_path / "out", tmp_path / "moved", copy_function=shutil.copy)
    shutil.rmtree(tmp_path / "out")
    tepal.train(leaves, backbone=save_vit(tmp_path / "vit", seed=1)).save(tmp_path / "newer")
    with tepal.survey(tmp_path / "newer", plants[0][0], moved) as survey:
        assert (survey.update.identified_count, survey.update.copy_count) == (1, 1)
    paths = [photo.path for photo in read_confirmed_photos(moved)]
    assert [path.read_bytes() for path in paths] == [path.read_bytes() for path in plants[0][:2]]
    assert {(path.parent, path.stat().st_mode & 0o077) for path in paths} == {(moved / "photos", 0)}


@pytest.mark.parametrize("form", ["directory", "parent", "index", "compressed again"])
def test_unpacked_notebook_is_imported(write_notebook, model_directory, tmp_path, form):
    directory = tmp_path / "Downloads/tepal-notebook-2026-06-14 2"
    shutil.unpack_archive(write_notebook(create_plant("a", ["00", "10"], note="wet")), directory)
    (directory / "photos/._00.jpg").write_text("resource fork")
    source = {
        "directory": directory,
        "parent": directory.parent,
        "index": directory / "notebook.json",
        "compressed again": shutil.make_archive(tmp_path / "Archive", "zip", directory.parent),
    }[form]
    with tepal.survey(model_directory, source, tmp_path / "out") as survey:
        assert summarize_records(survey) == [(2, None, "wet")]
        assert survey.update.copy_count == 0


def test_later_export_applies_only_its_changes(import_plants):
    first, second = create_plant("a", ["00"], correction="Poa annua"), create_plant("b", ["10"])
    expected = import_plants(first, second).list_records()
    with patch("tepal.surveys.notebooks.extraction.hash_image_data", side_effect=AssertionError):
        assert import_plants(first, second).list_records() == expected
    changed = create_plant("a", ["00", "01"], correction="Poa nemoralis", note="wet", accuracy=3)
    survey = import_plants(modify_plant(changed, 1), second, create_plant("c", ["20"]))
    update = survey.update
    assert (update.new_photo_count, update.new_record_count, update.updated_count) == (2, 1, 1)
    assert summarize_records(survey) == [(2, "Poa nemoralis", "wet"), (1, None, ""), (1, None, "")]
    records = survey.list_records()
    assert (records[0].uuid, records[0].uncertainty, records[1]) == (
        expected[0].uuid,
        3,
        expected[1],
    )
    assert import_plants(first).list_records() == records  # an earlier export
    survey = import_plants(modify_plant(changed, 2, correction=None, note=""))
    assert summarize_records(survey)[0] == (2, None, "")


def test_review_outranks_the_notebook(import_plants, caplog):
    entries = [
        create_plant(str(i), [f"{i}0"], correction="Poa annua", note="wet") for i in range(3)
    ]
    survey = import_plants(*entries)
    corrected, rejected, reset = survey.list_records()
    [corrected] = survey.confirm(corrected.id, corrected.version, "Carex nigra").records
    survey.annotate(corrected.id, corrected.version, "dry")
    survey.reject(rejected.id, rejected.version)
    survey.reset(reset.id, reset.version)
    changes = {
        "correction": "Poa nemoralis",
        "note": "wet shade",
        "modified": "2999-01-01T00:00:00Z",
    }
    import_plants(entries[0] | changes, entries[1] | changes, modify_plant(entries[2], 1))
    assert summarize_records(survey) == [
        (1, "Carex nigra", "dry\nwet shade"), (1, None, "wet shade"), (1, None, "wet"),
    ]  # fmt: skip
    assert survey.get_record(rejected.id).state == "rejected"
    assert "Record 1 keeps its decision, although the notebook names it 'Poa nem" in caplog.text


def test_name_is_not_confirmed_for_a_later_photo_of_another_plant(import_plants, caplog):
    named = create_plant("a", ["00"], correction="Poa annua")
    agreeing = create_plant("b", ["01", "02"], correction="Poa annua", hasUncheckedPhotos=True)
    import_plants(named)
    mixed = create_plant("a", ["00", "10"], correction="Poa annua", hasUncheckedPhotos=True)
    note = "Name in the notebook: Poa annua"
    survey = import_plants(modify_plant(mixed, 1), agreeing)
    assert summarize_records(survey) == [(2, None, note), (2, "Poa annua", "")]
    assert "Cannot confirm record 1" in caplog.text
    survey = import_plants(modify_plant(named, 2))  # after a split in the app
    assert summarize_records(survey)[0] == (1, "Poa annua", note)


def test_old_file_has_its_original_name_and_no_time(import_plants):
    entry = create_plant("a", ["00", "01"])
    entry["photos"][1] |= {"name": "près.jpg", "isOldFile": True}
    survey = import_plants(entry)
    [record] = survey.list_records()
    assert (record.time, record.coordinates) == (None, None)
    names = map(survey.get_photo_name, survey.get_photos(record.photo_ids))
    assert sorted(names) == ["image.jpg", "près.jpg"]


def test_export_has_original_names_in_the_order_of_the_paths(import_plants, plants, tmp_path):
    entries = [create_plant("a", ["00", "01"]), create_plant("b", ["10"])]
    for photo in (photo for entry in entries for photo in entry["photos"]):
        photo["name"] = f"près {photo['id']}.jpg"
    tepal.records(import_plants(*entries), tmp_path / "out.csv")
    contents = {
        name: Path(path).read_bytes()
        for row in read_csv(tmp_path / "out.csv")
        for name, path in zip(row["photo_names"].split("|"), row["photos"].split("|"), strict=True)
    }
    assert contents == {
        f"près {species}{view}.jpg": plants[species][view].read_bytes()
        for species, view in [(0, 0), (0, 1), (1, 0)]
    }


def test_split_and_merge_survive_a_later_export(import_plants):
    first, second = create_plant("a", ["00", "10"]), create_plant("b", ["11"])
    survey = import_plants(first, second)
    record, other = survey.list_records()
    _, part = survey.split(record.id, record.version, record.photo_ids[1:]).records
    survey.merge({part.id: part.version, other.id: other.version})
    import_plants(modify_plant(first, 1, note="a"), create_plant("b", ["11", "12"], note="b"))
    assert summarize_records(survey) == [(1, None, "a"), (3, None, "b")]


def test_photo_removed_in_the_app_leaves_its_record(import_plants):
    import_plants(create_plant("a", ["00", "10", "20"], correction="Poa annua"))
    remainder = modify_plant(create_plant("a", ["00"], correction="Poa annua"), 1)
    survey = import_plants(create_plant("b", ["10", "11"]), remainder)
    assert summarize_records(survey) == [(1, "Poa annua", ""), (2, None, ""), (1, None, "")]
    assert survey.update.new_photo_count == 1


def test_known_photos_move_only_from_unedited_records(
    import_plants, plants, model_directory, tmp_path
):
    paths = [plants[0][0], plants[1][0], plants[2][0]]
    with tepal.survey(model_directory, paths, tmp_path / "out") as survey:
        survey.confirm(3, survey.get_record(3).version, "Carex nigra")
        decided = create_plant("b", ["20"], correction="Poa annua", note="wet")
        import_plants(create_plant("a", ["00", "10"]), decided)
        assert summarize_records(survey) == [(1, "Carex nigra", "wet"), (2, None, "")]


def test_interrupted_import_is_completed(import_plants):
    entry = create_plant("a", ["00", "10"], correction="Poa annua")
    with (
        patch.object(PlantImporter, "_store_plant", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        import_plants(entry)
    assert summarize_records(import_plants(entry)) == [(2, "Poa annua", "")]


def test_missing_photo_or_invalid_name_loses_nothing_else(import_plants, caplog):
    survey = import_plants(
        create_plant("a", ["00", "absent"], correction="unknown", note="half \ud83c"),
        create_plant("b", []),
    )
    assert summarize_records(survey) == [(1, None, "half ?\nName in the notebook: unknown")]
    assert survey.update.skipped_count == 1
    assert "photos/absent.jpg is missing" in caplog.text
    assert "plant of 2026-06-14 09:17: it has no readable photo" in caplog.text


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (None, "not a zip file"),
        ({"a.jpg": ""}, "has 0 files named notebook.json"),
        ({"notebook.json": "{}"}, "not a notebook"),
        ({"notebook.json": "[" * 100_000}, "invalid notebook.json"),
        ({"notebook.json": encode_index([], version=2)}, "newer Tepal"),
        ({"notebook.json": encode_index([])}, "No photo"),
        ({"notebook.json": encode_index([create_plant("a", [], latitude=91)])}, "latitude"),
        ({"notebook.json": encode_index([create_plant("a", [], time=TIME[:19])])}, "timezone"),
        (
            {"notebook.json": encode_index([create_plant("a", ["0"])]).replace("s/0", "s/../0")},
            "file",
        ),
        ({"notebook.json": 11 * 10**6}, "limit of 10 MB"),
        ({"notebook.json": "{}", "photos/0.jpg": 21 * 10**6}, "expands to 21 MB"),
    ],
)
def test_invalid_archive_is_refused_before_the_model_is_loaded(tmp_path, members, message):
    (path := tmp_path / "notebook.zip").write_text("truncated")
    if members:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, bytes(content) if isinstance(content, int) else content)
    with pytest.raises(TepalError, match=message) as error:
        tepal.survey(tmp_path / "no model", path, tmp_path / "out")
    assert str(path) in str(error.value)
    assert not (tmp_path / "out").exists()


def create_metadata(age=None, coordinates=None, utc_offset=None, accuracy=None):
    time = None if age is None else LOCAL_TIME - age
    return CaptureMetadata(time, coordinates, "", utc_offset, accuracy)


@pytest.mark.parametrize(
    ("photos", "name", "expected"),
    [
        ([()], "17814214431234.jpg", [(0, HERE, 7200, 6)]),
        ([()], "PXL_20260614_071720.jpg", [(0, HERE, 7200, 6)]),
        ([(200,), (20,)], "", [(200, HERE, 7200, 6), (20, HERE, 7200, 6)]),
        ([(7210, None, 0)], "", [(7210, HERE, 0, 6)]),  # a camera that is set to UTC
        ([(5, (48.50001, 2.25), None, 3)], "", [(5, (48.50001, 2.25), 7200, 3)]),
        ([(5, FAR), (3,)], "", [(5, FAR, 7200), (3, None, 7200)]),
        ([(), (-86_400,)], "", [(0, HERE, 7200, 6), (-86_400,)]),
        ([(200,)], "", None),
        ([(86_400,), (), (5,)], "", None),
        ([(None, FAR), ()], "", None),
        ([()], "IMG-20260613-WA0001.jpg", None),
    ],
)
def test_entry_completes_only_photos_taken_there_and_then(photos, name, expected):
    entry = create_plant("a", ["0"])
    entry["photos"][0]["name"] = name
    [plant] = parse_plants(encode_index([entry]).encode(), "test")
    metadata = combine_metadata(plant, [create_metadata(*values) for values in photos])
    assert metadata == [create_metadata(*values) for values in expected or photos]
