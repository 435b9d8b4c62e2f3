"""Measure how often groups of test photos get a name, with and without the disagreement rule.

python benchmarks/disagreement.py DATA
"""

import logging
import sys
import tempfile
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
from records import group_records, read_split, write_records
from reporting import print_header, print_row

import tepal
from tepal.calibration.decisions import DecisionPolicy, PhotoPrediction
from tepal.datasets.source import read_source

GROUP_COUNT = 500
# The number of photos of one species, and of another.
GROUP_SIZES = ((1, 1), (2, 1), (4, 1), (2, 0), (3, 0), (5, 0))


def iterate_datasets(wild_directory):
    """Yield each name, its training records and its test records."""
    for name in "look-alikes", "bark":
        table = wild_directory / name / "labels.csv"
        yield name, read_split(table, "train"), read_split(table, "test")
    folds = [read_split(wild_directory / f"woody/fold-{fold}.csv", "test") for fold in range(1, 6)]
    train_records = [record._replace(split="train") for fold in folds[:3] for record in fold]
    yield "woody, folds 4 and 5", train_records, folds[3] + folds[4]


def sample_records(records, count, rng):
    return [records[index] for index in rng.choice(len(records), count, replace=False)]


def sample_groups(records, count, other_count, rng):
    """Yield groups of `count` records of one species, and `other_count` of other species."""
    eligible = [group for group in group_records(records, "species") if len(group) >= count]
    for _ in range(GROUP_COUNT if eligible else 0):
        [group] = sample_records(eligible, 1, rng)
        others = [record for record in records if record.species != group[0].species]
        yield sample_records(group, count, rng) + sample_records(others, other_count, rng)


def sample_organ_pairs(records, organ_records, rng):
    """Yield one of `records` with a field guide's photo of any organ of the same species."""
    by_species = {group[0].species: group for group in group_records(records, "species")}
    shared_records = [record for record in organ_records if record.species in by_species]
    for _ in range(GROUP_COUNT):
        [record] = sample_records(shared_records, 1, rng)
        yield [*sample_records(by_species[record.species], 1, rng), record]


def measure_dataset(name, model, groups_by_title):
    policy = DecisionPolicy(model.parts.calibration, model.parts.taxonomy)

    @cache
    def predict_photo(path):
        vectors = model.embed(path)
        return PhotoPrediction(model.log_probabilities(vectors)[0], vectors[0])

    for title, groups in groups_by_title.items():
        outcomes = []
        for group in groups:
            photos = [predict_photo(record.path) for record in group]
            decision = without_rule = policy.decide(photos)
            if is_flagged := decision.outlier_index is not None:
                with patch("tepal.calibration.decisions.find_outlier", return_value=None):
                    without_rule = policy.decide(photos)
            ranks = without_rule.answer.rank, decision.answer.rank
            outcomes.append([*(rank == "species" for rank in ranks), is_flagged])
        if outcomes:
            print_row(name, title, *(f"{rate:.0%}" for rate in np.mean(outcomes, axis=0)))


def run_benchmark(wild_directory, work_directory):
    print_header("Set", "Photos", "Species named without the rule", "With it", "Disagreement")
    for name, train_records, test_records in iterate_datasets(wild_directory):
        model = tepal.train(write_records(work_directory / "t.csv", train_records), quality="fast")
        rng, groups_by_title = np.random.default_rng(0), {}
        for count, other_count in GROUP_SIZES:
            title = f"{count} + {other_count}" if other_count else f"{count} of one species"
            groups_by_title[title] = sample_groups(test_records, count, other_count, rng)
        if name == "look-alikes":
            organ_records = read_source(wild_directory / "woody/fold-1.csv")
            groups_by_title["1 and another organ, from woody"] = sample_organ_pairs(
                test_records, organ_records, rng
            )
        measure_dataset(name, model, groups_by_title)


if __name__ == "__main__":
    logging.getLogger("tepal").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as directory:
        run_benchmark(Path(sys.argv[1]) / "wild", Path(directory))
