import shutil
from datetime import datetime
from unittest.mock import patch

import pytest
from helpers import read_files, run_command, save_vit, write_table

import tepal
from tepal import TepalError
from tepal.surveys.labelled_photos import read_confirmed_photos
from tepal.surveys.updating import RecordUpdater


def list_file_groups(survey):
    records = survey.list_records()
    return [[photo.path.name for photo in survey.get_photos(item.photo_ids)] for item in records]


def test_records_have_time_position_and_the_answer_of_identify(card, model_directory, tmp_path):
    contents, model = read_files(card), tepal.load(model_directory)
    with tepal.survey(model_directory, card, tmp_path / "survey") as survey:
        groups, records = list_file_groups(survey), survey.list_records()
    assert groups == [[f"IMG_{plant}{view}.jpg" for view in range(3)] for plant in range(6)]
    assert records[0].time.isoformat() == "2026-06-14T09:17:23+02:00"
    assert records[0].coordinates == pytest.approx((43.04321, -89.43765))
    assert records[0].uncertainty == 8
    for record, names in zip(records, groups, strict=True):
        [expected] = model.identify([card / name for name in names], together=True)
        assert record.answer.taxon.name == expected.answer.name
        assert record.answer.candidates[0].species == expected.candidates[0].species
    assert read_files(card) == contents
    assert (tmp_path / "survey/survey.sqlite").stat().st_mode & 0o077 == 0


def test_second_run_reads_no_photo_and_changes_nothing(survey, card, model_directory):
    expected = survey.list_records()
    with patch("tepal.features.encoder.read_photo", side_effect=AssertionError):
        tepal.survey(model_directory, card, survey.path).close()
    assert survey.list_records() == expected


def test_later_run_keeps_checklist_and_precision(survey, card, model_directory):
    def list_candidate_species():
        return {
            item.species for record in survey.list_records() for item in record.answer.candidates
        }

    checklist = ["round leaf", "star leaf"]
    tepal.survey(model_directory, card, survey.path, checklist=checklist, precision=0.6).close()
    expected = survey.list_records()
    tepal.survey(model_directory, card, survey.path).close()
    assert survey.list_records() == expected
    assert list_candidate_species() == set(checklist)
    tepal.survey(model_directory, card, survey.path, checklist=False).close()
    assert len(list_candidate_species()) == 6
    assert survey.get_answer_options() == (0.6, None)


def test_moved_photos_are_followed_and_duplicates_left_out(survey, card, model_directory, tmp_path):
    expected = survey.list_records()
    shutil.move(card, tmp_path / "laptop")
    shutil.copy(tmp_path / "laptop/IMG_00.jpg", tmp_path / "laptop/copy.jpg")
    with tepal.survey(model_directory, tmp_path / "laptop", survey.path) as result:
        update = result.update
    assert (update.new_photo_count, update.moved_count, update.copy_count) == (0, 18, 1)
    assert survey.list_records() == expected
    assert survey.get_photo(expected[0].photo_ids[0]).path == tmp_path / "laptop/IMG_00.jpg"


def test_new_photo_joins_only_an_unreviewed_record(card, model_directory, tmp_path):
    first_photos = [path for path in sorted(card.iterdir()) if not path.stem.endswith("2")]
    with tepal.survey(model_directory, first_photos, tmp_path / "survey") as survey:
        first, second, *_ = survey.list_records()
        [confirmed] = survey.confirm(first.id, first.version, "Poa annua").records
        tepal.survey(model_directory, card, survey.path).close()
        assert survey.get_record(first.id) == confirmed
        assert len(survey.get_record(second.id).photo_ids) == 3
        assert len(survey.list_records()) == 7


def test_interrupted_run_is_completed(card, model_directory, tmp_path, survey):
    with (
        patch.object(RecordUpdater, "group_new_photos", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        tepal.survey(model_directory, card, tmp_path / "interrupted")
    with tepal.survey(model_directory, card, tmp_path / "interrupted") as resumed:
        assert list_file_groups(resumed) == list_file_groups(survey)


def test_other_encoder_identifies_again_and_keeps_decisions(survey, card, leaves, tmp_path):
    first, *_ = old_records = survey.list_records()
    survey.confirm(first.id, first.version, "Poa annua")
    tepal.train(leaves, backbone=save_vit(tmp_path / "vit", seed=1)).save(tmp_path / "newer")
    for path in card.glob("IMG_5*"):
        path.unlink()
    tepal.survey(tmp_path / "newer", card / "IMG_00.jpg", survey.path).close()
    *records, missing = survey.list_records()
    assert first.answer.model_version not in {record.answer.model_version for record in records}
    assert (records[0].taxon.name, records[0].state) == ("Poa annua", "confirmed")
    assert missing == old_records[-1]


def test_missing_metadata_is_marked_and_filled_later(
    plants, write_photo, model_directory, tmp_path, capsys
):
    card, output = tmp_path / "card", tmp_path / "survey"
    write_photo(card / "untimed.jpg", plants[0][0])
    write_photo(card / "camera.jpg", plants[1][0], 0, offset=None)
    write_photo(card / "phone.jpg", plants[2][0], 9000, (1.5, 2.5))
    (card / "broken.jpg").write_text("no image")
    run_command("survey", model_directory, card, "-o", output)
    text = capsys.readouterr().out
    for line in ("1 unreadable", "1 without a time\n", "1 without a time zone", "2 without a pos"):
        assert line in text
    write_photo(card / "camera.jpg", plants[1][0], 0, (-33.9, 18.4), offset=None)  # geotagged
    for zone, expected_offset in ("+1", "+01:00"), ("America/Chicago", "-05:00"):
        with tepal.survey(model_directory, card, output, time_zone=zone) as survey:
            camera, phone, untimed = survey.list_records()
        assert camera.time == datetime.fromisoformat(f"2026-06-14T09:17:23{expected_offset}")
        assert phone.time.isoformat().endswith("+02:00")
    assert camera.coordinates == pytest.approx((-33.9, 18.4))
    assert untimed.time is None


def test_invalid_input_writes_nothing(card, model_directory, tmp_path):
    output = tmp_path / "survey"
    for arguments, options, message in [
        (([card, tmp_path / "typo"], output), {}, "No such photo or folder"),
        ((card, card), {}, "not a Tepal survey"),
        ((card, output), {"time_zone": "../Mars"}, "not a time zone"),
    ]:
        with pytest.raises(TepalError, match=message):
            tepal.survey(model_directory, *arguments, **options)
    assert not output.exists()


def test_add_learns_only_from_confirmed_species(survey, card, model_directory, tmp_path, capsys):
    with pytest.raises(TepalError, match="no record that is confirmed"):
        tepal.add(model_directory, survey)
    known, new, genus, rejected, *_ = survey.list_records()
    base_counts = tepal.load(model_directory).parts.photo_counts
    species = next(iter(base_counts))
    for record, name in (known, species), (new, "Poa annua"), (genus, "Carex"):
        survey.confirm(record.id, record.version, name)
    survey.reject(rejected.id, rejected.version)
    shutil.copy(card / "IMG_50.jpg", card / "IMG_10.jpg")  # the camera reused a file name
    run_command("add", model_directory, survey.path, "-o", tmp_path / "extended")
    expected = base_counts | {species: base_counts[species] + 3, "Poa annua": 2}
    assert tepal.load(tmp_path / "extended").parts.photo_counts == expected
    assert f"+2 Poa annua (new)\n     +3 {species}\n" in capsys.readouterr().out


def test_merged_record_has_the_time_of_the_camera_with_gps(
    plants, write_photo, model_directory, tmp_path
):
    write_photo(tmp_path / "card/a.jpg", plants[0][0], -3600, camera="Camera", offset=None)
    write_photo(tmp_path / "card/b.jpg", plants[0][1], 0, (1.5, 2.5))
    with tepal.survey(model_directory, tmp_path / "card", tmp_path / "survey") as survey:
        [merged] = survey.merge({item.id: item.version for item in survey.list_records()}).records
    assert merged.time.isoformat() == "2026-06-14T09:17:23+02:00"


def test_add_omits_uncertain_names(survey):
    names = "Poa annua", "Poa cf. annua", "Poa annua?", "Poa indet."
    for record, name in zip(survey.list_records(), names, strict=False):
        survey.confirm(record.id, record.version, name)
    assert [photo.species for photo in read_confirmed_photos(survey.path)] == ["Poa annua"] * 3


def test_reused_file_name_is_reported(survey, card, model_directory, write_photo, leaves, caplog):
    expected = survey.list_records()
    (card / "IMG_01.jpg").rename(card / "renamed.jpg")
    sources = sorted(leaves.glob("train/*/*"))
    for index, name in enumerate(["IMG_00.jpg", "IMG_01.jpg"]):
        write_photo(card / name, sources[index], 900_000)
    with tepal.survey(model_directory, card, survey.path) as result:
        assert result.update.new_photo_count == 2
    assert f"replaced 1 photo of the survey: {card / 'IMG_00.jpg'}." in caplog.text
    assert survey.list_records()[:6] == expected


@pytest.mark.parametrize("change", ["longitude", "orientation"])
def test_corrected_photo_is_identified_again(
    survey, card, plants, write_photo, model_directory, change
):
    longitude = -80 if change == "longitude" else -89.43765
    orientation = 6 if change == "orientation" else None
    position = 43.04321, longitude
    write_photo(card / "IMG_00.jpg", plants[0][0], 0, position, orientation=orientation)
    (card / "IMG_10.jpg").rename(card / "renamed.jpg")
    with tepal.survey(model_directory, card, survey.path) as result:
        assert (result.update.new_photo_count, result.update.identified_count) == (0, 1)


@pytest.mark.parametrize("time_zone", [None, "-05:00"])
def test_record_has_the_offset_that_a_later_photo_recorded(
    plants, write_photo, model_directory, tmp_path, time_zone
):
    write_photo(tmp_path / "card/a.jpg", plants[0][0], 0, offset=None)
    write_photo(tmp_path / "card/b.jpg", plants[0][1], 2, (1.5, 2.5))
    output = tmp_path / "survey"
    with tepal.survey(model_directory, tmp_path / "card", output, time_zone=time_zone) as survey:
        [record] = survey.list_records()
    assert record.time.isoformat() == "2026-06-14T09:17:23+02:00"


def test_add_again_follows_changed_decisions(survey, card, model):
    def confirm(record_id, name):
        survey.confirm(record_id, survey.get_record(record_id).version, name)

    def get_versions(*record_ids):
        return {record.id: record.version for record in survey.get_records(record_ids)}

    for record_id, name in enumerate(["Poa annua"] * 5 + ["Poa alpina"], start=1):
        confirm(record_id, name)
    extended = tepal.add(model, survey)
    confirm(1, "Carex nigra")
    for path in card.glob("IMG_0*"):
        path.unlink()
    survey.split(2, get_versions(2)[2], survey.get_record(2).photo_ids[:1])
    [merged] = survey.merge(get_versions(3, 4)).records
    survey.reject(merged.id, merged.version)
    survey.reset(5, get_versions(5)[5])
    confirm(6, "Poa")
    corrected = tepal.add(extended, survey)
    base_counts = model.parts.photo_counts
    assert corrected.parts.photo_counts == base_counts | {"Carex nigra": 3, "Poa annua": 2}
    for record_id, version in get_versions(1, 2).items():
        survey.reject(record_id, version)
    assert tepal.add(corrected, survey).parts.photo_counts == base_counts


def test_add_keeps_training_photos_that_the_survey_rejects(leaves, card, tiny_vit, tmp_path):
    paths = [*sorted(leaves.glob("train/*/*"))[:16], card / "IMG_00.jpg"]
    rows = [(path, "ab"[index // 8 % 2], index) for index, path in enumerate(paths)]
    table = write_table(tmp_path / "labels.csv", "path species observation", rows)
    tepal.train(table, backbone=tiny_vit).save(directory := tmp_path / "model")
    with tepal.survey(directory, card, tmp_path / "survey") as survey:
        first, *_, last = survey.list_records()
        survey.reject(first.id, first.version)
        survey.confirm(last.id, last.version, "Poa annua")
        assert tepal.add(directory, survey).parts.photo_counts["a"] == 9
