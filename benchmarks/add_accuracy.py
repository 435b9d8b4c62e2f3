"""Compare the test macro top-1 after `tepal.add` with that of training on all photos at once.

    python benchmarks/add_accuracy.py DATA

The added photos are those of a third of the species, and a third of the others.
"""

import logging
import sys
import tempfile
from pathlib import Path

from records import read_split, write_records

import tepal

SOURCES = "flowers102/long-tail.csv", "flowers102/mixed-long-tail.csv", "seedlings"


def score_models(source, work_directory):
    """Return the macro top-1 of the extended model and of the retrained model."""
    records = read_split(source, "train")
    added_species = set(sorted({record.species for record in records})[::3])
    added_records = {record for record in records if record.species in added_species}
    added_records.update(records[::3])
    initial_records = [record for record in records if record not in added_records]
    initial_model = tepal.train(
        write_records(work_directory / "initial.csv", initial_records), quality="fast"
    )
    added_table = write_records(work_directory / "added.csv", sorted(added_records))
    models = tepal.add(initial_model, added_table), tepal.train(source, quality="fast")
    return [tepal.evaluate(model, source).macro_top1 for model in models]


if __name__ == "__main__":
    logging.getLogger("tepal").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as directory:
        for name in SOURCES:
            added_score, retrained_score = score_models(Path(sys.argv[1], name), Path(directory))
            print(f"{name}: {added_score:.2%} after add, {retrained_score:.2%} after retraining")
