"""Time the reading and splitting of large tables.

    python benchmarks/split_speed.py

The tables are generated. The thumbnails are smooth noise, with as much contrast as photos.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from long_tail import SPECIES_COUNT
from records import write_csv
from reporting import print_header, print_row

from tepal.datasets.labels import encode_labels
from tepal.datasets.source import read_source, select_training_records
from tepal.datasets.split_groups import assign_groups
from tepal.datasets.splits import assign_folds


def generate_table(path, row_count, rng):
    """Write Zipf-distributed species, with 2 photos per observation and 60 per observer."""
    weights = 1 / np.arange(1, SPECIES_COUNT + 1)
    labels = rng.choice(SPECIES_COUNT, row_count // 2, p=weights / weights.sum()).repeat(2)
    rows = (
        (f"{index}.jpg", f"Genus species{label}", index // 2, index // 60, 48.5, 3.25)
        for index, label in enumerate(labels)
    )
    return write_csv(path, rows, "path species observation observer latitude longitude".split())


def generate_thumbnails(count, rng):
    blocks = rng.normal(rng.normal(110, 20, (count, 1, 1, 1)), 30, (count, 4, 4, 1))
    images = blocks.clip(0, 255).astype(np.uint8).repeat(4, 1).repeat(4, 2).repeat(3, 3)
    return [image.tobytes() for image in images]


def measure_table(path, row_count, rng):
    generate_table(path, row_count, rng)
    noise_thumbnails, empty_thumbnails = generate_thumbnails(row_count, rng), [b""] * row_count
    start = time.perf_counter()
    records = select_training_records(read_source(path))
    durations = [time.perf_counter() - start]
    for thumbnails, split_by in (
        (empty_thumbnails, "observation"),
        (empty_thumbnails, "observer"),
        (noise_thumbnails, "observation"),
    ):
        start = time.perf_counter()
        groups = assign_groups(records, thumbnails, split_by)
        labels = encode_labels(record.species for record in records)
        assign_folds(labels, groups, fold_count=5, rng=rng)
        durations.append(time.perf_counter() - start)
    print_row(f"{row_count:,}", *(f"{seconds:.1f} s" for seconds in durations))


if __name__ == "__main__":
    print_header(
        "Rows", "Reading", "Split by observation", "By observer", "By observation and copies"
    )
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        for row_count in 30_000, 300_000:
            measure_table(Path(directory, "labels.csv"), row_count, rng)
