import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tepal import TepalError
from tepal.surveys.database import FORMAT_VERSION
from tepal.surveys.records import ConflictError, RecordFilter, Species, Taxon
from tepal.surveys.store import open_survey
from tepal.surveys.taxa import TaxonResolver


def get_versions(records):
    return {record.id: record.version for record in records}


def test_correction_is_stored_apart_from_answer(survey):
    record = survey.list_records()[0]
    [corrected] = survey.confirm(record.id, record.version, "carex  nigra").records
    assert corrected.taxon == Taxon("Carex nigra", "species", "Carex")
    assert (corrected.identified_by, corrected.answer) == ("person", record.answer)
    assert survey.list_records(RecordFilter(name="Carex nigra", state="confirmed")) == [corrected]
    assert survey.count_by_state() == {"unreviewed": 5, "confirmed": 1, "rejected": 0}


def test_stale_version_is_refused_and_nothing_is_written(survey):
    first, second, *_ = survey.list_records()
    with open_survey(survey.path) as other_tab:
        other_tab.reject(second.id, second.version)
    expected = survey.list_records()
    for action in (survey.confirm_all, survey.merge):
        with pytest.raises(ConflictError, match=f"Record {second.id} has changed"):
            action(get_versions([first, second]))
    assert survey.list_records() == expected


def test_decision_survives_kill(survey):
    record = survey.list_records()[0]
    script = (
        "import os, sys; from tepal.surveys.store import open_survey\n"
        f"open_survey(sys.argv[1]).annotate({record.id}, {record.version}, 'by the gate')\n"
        "os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, survey.path]).returncode == 9
    assert survey.get_record(record.id).note == "by the gate"


def test_merge_and_split_give_the_answers_of_identify(survey, model):
    first, second, *_ = survey.list_records()
    [merged] = survey.merge(get_versions([first, second])).records
    parts = survey.split(merged.id, merged.version, second.photo_ids[1:]).records
    assert parts[1].photo_ids == second.photo_ids[1:]
    assert parts[1].coordinates == second.coordinates
    assert parts[0].uncertainty > 100  # its fixes are 111 m apart
    for record in (merged, *parts):
        paths = [photo.path for photo in survey.get_photos(record.photo_ids)]
        [expected] = model.identify(paths, together=True)
        assert record.answer.taxon.name == expected.answer.name
        assert record.answer.confidence == pytest.approx(expected.confidence, abs=1e-3)


def test_split_without_model_leaves_answers_pending(survey, tmp_path):
    with survey.database.begin(write=True) as connection:
        connection.execute("UPDATE models SET path = ?", [bytes(tmp_path / "missing")])
    record = survey.list_records()[0]
    parts = survey.split(record.id, record.version, record.photo_ids[:1]).records
    assert [part.answer.unknown_reason for part in parts] == ["pending", "pending"]
    assert survey.list_summaries(order="certainty")[0].id == record.id
    with pytest.raises(TepalError, match="no taxon to confirm"):
        survey.confirm(parts[0].id, parts[0].version)


def test_merge_keeps_decision_and_notes_and_refuses_disagreement(survey):
    first, second, third, *_ = survey.list_records()
    [first] = survey.annotate(first.id, first.version, "in shade").records
    [second] = survey.confirm(second.id, second.version, "Poa annua").records
    [merged] = survey.merge(get_versions([first, second])).records
    assert (merged.uuid, merged.taxon.name, merged.note) == (second.uuid, "Poa annua", "in shade")
    [third] = survey.reject(third.id, third.version).records
    with pytest.raises(TepalError, match="different decisions: Poa annua, rejected"):
        survey.merge(get_versions([merged, third]))


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 20)), min_size=3, max_size=8))
def test_undo_restores_every_earlier_state(survey, steps):
    states = []
    for action_index, record_index in steps:
        records = survey.list_records()
        record, other = (records[(record_index + step) % len(records)] for step in (0, 1))
        action, *arguments = [
            (survey.confirm, record.id, record.version, "Poa annua"),
            (survey.reset, record.id, record.version),
            (survey.annotate, record.id, record.version, str(record_index)),
            (survey.split, record.id, record.version, record.photo_ids[1:]),
            (survey.merge, get_versions([record, other])),
        ][action_index]
        if arguments[-1] != () and record != other:
            action(*arguments)
            states.append(records)
    for expected in reversed(states):
        survey.undo()
        assert survey.list_records() == expected
    assert survey.get_last_action_id() is None


def test_undo_is_refused_after_later_change(survey):
    record = survey.list_records()[0]
    change = survey.reject(record.id, record.version)
    survey.confirm(record.id, change.records[0].version, "Poa annua")
    with pytest.raises(ConflictError, match="changed since"):
        survey.undo(change.action_id)


def test_day_filter_matches_local_dates(survey):
    records, counts = survey.list_records(), survey.count_by_day()
    assert len(counts) > 1
    for day, count in counts.items():
        expected = [record for record in records if record.time.date() == day]
        assert survey.list_records(RecordFilter(day=day)) == expected
        assert count == len(expected)


def test_newer_or_damaged_database_is_refused(survey):
    with closing(sqlite3.connect(survey.database.path)) as connection:
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(TepalError, match="newer Tepal"):
        open_survey(survey.path)
    survey.database.path.write_bytes(b"text" * 100)
    with pytest.raises(TepalError, match="not a database"):
        open_survey(survey.path)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("quercus ALBA", Taxon("Quercus alba", "species", "Quercus", "Fagaceae", "white oak")),
        ("White Oak", Taxon("Quercus alba", "species", "Quercus", "Fagaceae", "white oak")),
        ("Quercus candida", Taxon("Quercus alba", "species", "Quercus", "Fagaceae", "white oak")),
        ("Quercus robur", Taxon("Quercus robur", "species", "Quercus", "Fagaceae")),
        ("quercus sp.", Taxon("Quercus", "genus", "Quercus", "Fagaceae")),
        ("poaceae", Taxon("Poaceae", "family", family="Poaceae")),
    ],
)
def test_resolve_name(name, expected):
    species = [Species("Quercus alba", "Quercus", "Fagaceae", "white oak", ("Quercus candida",))]
    assert TaxonResolver(species).resolve_name(name) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Ophrys spec.", ("Ophrys", "genus")),
        ("Ophrys indet.", ("Ophrys", "genus")),
        ("Ophrys L.", ("Ophrys", "genus")),
        ("Orchidaceae indet.", ("Orchidaceae", "family")),
        ("compositae", ("Compositae", "family")),
        ("Ophrys sp. 1", ("Ophrys sp. 1", "species")),
    ],
)
def test_resolve_name_infers_rank(name, expected):
    assert TaxonResolver([]).resolve_name(name)[:2] == expected
