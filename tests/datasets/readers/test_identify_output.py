"""`tepal identify --csv` output as a source."""

import csv
import io

import pytest

import tepal
from tepal import TepalError
from tepal.datasets.source import read_source

HEADER = "photo answer rank species_1 probability_1 species_2 probability_2 observation".split()
BINOMIALS = ("Toxicodendron radicans", "Rhus glabra")


def write_answers(table, rows, candidates=BINOMIALS, header=HEADER):
    """Write a table with one line for each (photo, answer, rank) in `rows`."""
    table.parent.mkdir(parents=True, exist_ok=True)
    with table.open("w", encoding="utf-8", newline="") as stream:
        lines = [(*row, candidates[0], 0.6, candidates[1], 0.4, "") for row in rows]
        csv.writer(stream).writerows([header, *lines])
    return table


def create_photos(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(str(directory / name), "utf-8")


@pytest.mark.parametrize(
    ("candidates", "answer", "rank", "is_species"),
    [
        (BINOMIALS, "Rhus glabra", "species", True),
        (BINOMIALS, "Toxicodendron", "genus", False),
        (BINOMIALS, "Anacardiaceae", "family", False),
        (BINOMIALS, "unknown", "unknown", False),
        (BINOMIALS, "Rhus glabra", "genus", True),
        (BINOMIALS, "Acer negundo", "unknown", True),
        (BINOMIALS, "Box Elder", "family", True),
        (BINOMIALS, "Acer", "unknown", False),
        (BINOMIALS, "rhus", "species", False),
        (BINOMIALS, "Rhus sp.", "species", False),
        (BINOMIALS, "?", "species", False),
        (("Daisy", "Sedge"), "Daisy", "genus", True),
        (("Daisy", "Sedge"), "Nettle", "unknown", True),
        (("Daisy", "Sedge"), "nettle", "genus", True),
        (("Daisy", "Sedge"), "Bellis", "genus", False),
        (("Daisy", "Sedge"), "Asteraceae", "species", False),
        (("3", "14"), "15", "unknown", True),
    ],
)
def test_only_species_answers_are_labels(tmp_path, candidates, answer, rank, is_species):
    create_photos(tmp_path, "1.jpg")
    table = write_answers(tmp_path / "t.csv", [("1.jpg", answer, rank)], candidates)
    expected = [answer if is_species else ""]
    for columns in None, {"species": "answer"}:
        assert [record.species for record in read_source(table, columns)] == expected
    renamed_header = ["path", "species", *HEADER[2:]]
    write_answers(table, [("1.jpg", answer, rank)], candidates, renamed_header)
    assert [record.species for record in read_source(table)] == expected


def test_photos_of_one_row_are_one_observation(tmp_path):
    names = ["=1.jpg", "a | b.jpg", "3.jpg", "4.jpg", "5.jpg", "6.jpg"]
    create_photos(tmp_path, *names)
    cells = ["'=1.jpg | a | b.jpg | 3.jpg", "4.jpg | 5.jpg", "6.jpg"]
    table = write_answers(tmp_path / "t.csv", [(cell, "Rhus glabra", "species") for cell in cells])
    records = read_source(table)
    assert [record.path for record in records] == [tmp_path / name for name in names]
    observations = [record.observation for record in records]
    assert [observations.index(value) for value in observations] == [0, 0, 0, 3, 3, 5]
    assert all(observations[:5]) and not observations[5]


@pytest.mark.parametrize(
    ("table_directory", "working_directory"),
    [("run", "other"), ("other", "run"), ("run/results", "other"), ("run", "run")],
)
def test_paths_are_relative_to_where_identify_ran(
    tmp_path, monkeypatch, table_directory, working_directory
):
    create_photos(tmp_path, "run/new/1.jpg", "other/2.jpg")
    monkeypatch.chdir(tmp_path / working_directory)
    rows = [("new/1.jpg", "Rhus glabra", "species")]
    [record] = read_source(write_answers(tmp_path / table_directory / "t.csv", rows))
    assert record.path.samefile(tmp_path / "run/new/1.jpg")


def test_missing_or_ambiguous_base_directory_is_an_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = write_answers(tmp_path / "results/t.csv", [("1.jpg", "Rhus glabra", "species")])
    with pytest.raises(TepalError, match="Run this command in that directory"):
        read_source(table)
    create_photos(tmp_path, "1.jpg", "results/1.jpg")
    with pytest.raises(TepalError, match="could be"):
        read_source(table)


def test_add_reads_corrected_identify_output(run_cli, model, model_directory, leaves, tmp_path):
    directory = next((leaves / "test").iterdir())
    result = run_cli("identify", model_directory, ".", "--together", "--csv", cwd=directory)
    header, cells = csv.reader(io.StringIO(result.stdout))
    cells[1:3] = "Acer negundo", "unknown"
    with (tmp_path / "t.csv").open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([header, cells])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        assert len(read_source(tmp_path / "t.csv")) == 3
        updated = tepal.add(model, tmp_path / "t.csv")
    assert set(updated.species) == {*model.species, "Acer negundo"}
