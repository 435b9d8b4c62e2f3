"""Read Roboflow's `_classes.csv` with one column of 0 or 1 for each class."""

from collections import Counter
from pathlib import Path

from tepal.datasets.readers.cells import read_cells
from tepal.datasets.readers.columns import normalize_heading
from tepal.datasets.readers.photo_paths import resolve_path
from tepal.datasets.readers.placeholders import warn_unlabelled
from tepal.datasets.records import PhotoRecord, Split

CLASSES_FILE = "_classes.csv"


def read_one_hot_table(file: Path, split: Split = "train") -> list[PhotoRecord]:
    """Return no records if `file` is not one-hot. A photo with several classes has no label."""
    table = read_cells(
        file, lambda header: header[2:] and normalize_heading(header[0]) == "filename"
    )
    if table is None:
        return []
    _, header, rows = table
    records = []
    multi_label_counts: Counter[str] = Counter()
    for _, cells in rows:
        path = cells.pop(0, "")
        if not set(cells.values()) <= {"0", "1", ""}:
            return []
        labels = [header[index] for index, value in cells.items() if value == "1"]
        if len(labels) > 1:
            multi_label_counts[" + ".join(labels)] += 1
        if path:
            label = labels[0] if len(labels) == 1 else ""
            records.append(PhotoRecord(resolve_path(file.parent, path), label, split))
    warn_unlabelled(multi_label_counts, "the photo has several classes")
    return records
