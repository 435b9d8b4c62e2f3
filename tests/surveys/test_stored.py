"""Surveys of every format open whole. The files in `stored` are never regenerated."""

import csv
import shutil
from pathlib import Path

import pytest

import tepal
from tepal.surveys.database import FORMAT_VERSION
from tepal.surveys.photo_files import read_survey_photo

STORED = Path(__file__).with_name("stored")
# By format: the counts of unreviewed, confirmed and rejected records, the actions from the
# latest, and the counts after undoing those.
EXPECTED = {
    "format-1": ((4, 2, 1), ["split", "reject", "annotate", "confirm", "confirm"], (6, 0, 0)),
    "format-2": ((5, 3, 2), ["annotate", "reject"], (6, 3, 1)),
}


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored_survey(request, tmp_path):
    name = f"format-{request.param}"
    with tepal.open_survey(shutil.copytree(STORED / name, tmp_path / name)) as survey:
        yield survey


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_stored_survey_exports_its_original_values(stored_survey, tmp_path):
    tepal.records(stored_survey, tmp_path / "out.csv")
    expected_rows = read_rows(STORED / f"{stored_survey.path.name}.csv")
    for row, expected in zip(read_rows(tmp_path / "out.csv"), expected_rows, strict=True):
        assert expected.items() <= row.items()
    assert tuple(stored_survey.count_by_state().values()) == EXPECTED[stored_survey.path.name][0]


def test_stored_history_can_be_undone(stored_survey):
    _, kinds, counts = EXPECTED[stored_survey.path.name]
    stored_survey.database.migrate()
    assert [stored_survey.undo().kind for _ in kinds] == kinds
    assert tuple(stored_survey.count_by_state().values()) == counts


def test_stored_survey_takes_new_photos(stored_survey, plants, model_directory):
    def list_decisions():  # the answers may change, because the model is another
        records = stored_survey.list_records(tepal.RecordFilter(state="confirmed"))
        return [(item.uuid, item.confirmed_taxon, item.note, item.photo_ids) for item in records]

    expected = list_decisions()
    tepal.survey(model_directory, plants[0][0], stored_survey.path).close()
    assert len(stored_survey.list_records()) == sum(EXPECTED[stored_survey.path.name][0]) + 1
    assert list_decisions() == expected


def test_stored_survey_has_each_plant_of_a_notebook_once(stored_survey, model_directory):
    tepal.survey(model_directory, STORED / "notebook-1.zip", stored_survey.path).close()
    assert len(stored_survey.list_records()) == 10
    [record] = stored_survey.list_records(tepal.RecordFilter(name="Poa annua"))
    assert (record.note, record.coordinates) == ("près du ruisseau", (48.5, 2.25))
    assert all(map(read_survey_photo, stored_survey.get_photos(record.photo_ids)))
