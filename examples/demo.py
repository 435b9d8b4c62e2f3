"""Train, evaluate and identify, showing each command. `make demo` runs this.

python examples/demo.py OUTPUT_DIRECTORY [SOURCE]
"""

import csv
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from leaves import draw_dataset

from tepal import TepalError
from tepal.datasets.labels import encode_labels
from tepal.datasets.records import PhotoRecord
from tepal.datasets.source import read_source
from tepal.datasets.splits import assign_folds


def run_tepal(*arguments: object) -> None:
    command_arguments = [str(argument) for argument in arguments]
    print(f"\n$ tepal {shlex.join(command_arguments)}", flush=True)
    if exit_code := subprocess.run([sys.executable, "-m", "tepal", *command_arguments]).returncode:
        sys.exit(exit_code)


def write_test_split(records: list[PhotoRecord], table: Path) -> list[PhotoRecord]:
    """Assign a fifth of the observations to the test split, and write all records to `table`."""
    labels = encode_labels(record.species for record in records)
    groups = encode_labels(record.observation or record.path for record in records)
    folds = assign_folds(labels, groups, fold_count=5, rng=np.random.default_rng(0))
    records = [
        record._replace(path=record.path.absolute(), split="test" if fold == 0 else "train")
        for record, fold in zip(records, folds, strict=True)
    ]
    with table.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([PhotoRecord._fields, *records])
    return records


def run_demo(output_directory: Path, source: Path | None) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    if source is None:
        source = output_directory / "leaves"
        print(f"No PHOTOS given, so the demo draws its own leaves in {source}.")
        print("They are drawings of synthetic species: the scores say nothing about real plants.")
        draw_dataset(source)
    labelled_records = [record for record in read_source(source) if record.species]
    if labelled_records and all(record.split == "train" for record in labelled_records):
        source = output_directory / "split.csv"
        print(f"The photos have no test split, so the demo holds out a fifth: see {source}.")
        labelled_records = write_test_split(labelled_records, source)

    model_directory, report_directory = output_directory / "model", output_directory / "report"
    run_tepal("train", source, "-o", model_directory)
    test_paths = [record.path for record in labelled_records if record.split != "train"]
    if test_paths:
        run_tepal("evaluate", model_directory, source, "--report", report_directory)
    photos = test_paths or [record.path for record in labelled_records]
    run_tepal("identify", model_directory, *photos[:: max(len(photos) // 3, 1)][:3], "--top", 3)


if __name__ == "__main__":
    source_argument = sys.argv[2] if len(sys.argv) > 2 else ""
    source = Path(source_argument).expanduser() if source_argument else None
    try:
        run_demo(Path(sys.argv[1]), source)
    except TepalError as error:
        sys.exit(f"Error: {error}")
