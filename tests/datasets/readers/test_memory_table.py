"""Sources that are Python objects."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tepal import TepalError
from tepal.datasets.records import PhotoRecord
from tepal.datasets.source import read_source

PATHS, SPECIES = ["a/1.jpg", "a/2.jpg", "a/3.jpg"], ["Poa annua", "7", ""]
EXPECTED = [PhotoRecord(Path(path), name) for path, name in zip(PATHS, SPECIES, strict=True)]


class Frame:
    """The part of the interface that pandas and Polars share."""

    def __init__(self, **values_by_column):
        self.columns = list(values_by_column)
        self._values_by_column = values_by_column

    def __getitem__(self, name):
        return np.array(self._values_by_column[name], dtype=object)


@pytest.mark.parametrize(
    "source",
    [
        list(zip(map(Path, PATHS), ["Poa annua", np.int64(7), None], strict=True)),
        zip(PATHS, SPECIES, strict=True),
        np.array([PATHS, SPECIES]).T,
        dict(zip(PATHS, SPECIES, strict=True)),
        {"File name": PATHS, "label": SPECIES},
        [{"path": path, "species": name} for path, name in zip(PATHS, SPECIES, strict=True)],
        Frame(path=PATHS, species=["Poa annua", 7.0, float("nan")]),
    ],
    ids=["pairs", "iterator", "array", "species by path", "columns", "rows", "frame"],
)
def test_objects_give_the_same_records(source):
    assert read_source(source) == EXPECTED


def test_arrow_table_gives_the_same_records():
    pyarrow = pytest.importorskip("pyarrow")
    table = pyarrow.table({"path": PATHS, "species": ["Poa annua", "7", None]})
    assert read_source(table) == EXPECTED


def test_frame_has_the_columns_of_a_table():
    frame = Frame(
        Foto=["1.jpg"], Art=["Poa annua"], split=["test"], lat=[1.5], lon=[2], date=["NaT"]
    )
    [record] = read_source(frame, {"path": "Foto", "species": "Art"})
    assert record == PhotoRecord(Path("1.jpg"), "Poa annua", "test", latitude=1.5, longitude=2)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "holds no photos"),
        (7, "not int"),
        (type("LazyFrame", (Frame,), {"collect": None})(), r"Pass source\.collect\(\)"),
        (["1.jpg", "2.jpg"], r"Item 0 of source is not a \(path, species\) pair: '1.jpg'"),
        ([("1.jpg", "a"), ("2.jpg", "a", "train")], "Item 1"),
        ([("1.jpg", ["a", "b"])], "Item 0"),
        ([(Image.new("L", (1, 1)), "a")], "row 0: the path is of type Image"),
        ([("1.jpg", "a"), (None, "a")], "row 1: no path"),
        (
            Frame(Foto=["1.jpg"], Art=["a"]),
            "needs the columns 'path' and 'species', but has 'Foto'",
        ),
        ({"path": PATHS, "species": ["a"]}, "different lengths"),
    ],
)
def test_invalid_objects_name_the_cause(source, message):
    with pytest.raises(TepalError, match=message):
        read_source(source)
