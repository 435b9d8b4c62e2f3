"""Measure the top-1 accuracy and calibration error of fusing an observation's photos.

python benchmarks/fusion_accuracy.py DATA
"""

import logging
import sys
import tempfile
from itertools import batched
from pathlib import Path

import numpy as np
from records import group_records, select_split, write_records
from reporting import print_header, print_row

import tepal
from tepal.datasets.source import read_source
from tepal.evaluation.metrics import compute_calibration_error


def shuffle_copy(sequence, rng):
    return [sequence[index] for index in rng.permutation(len(sequence))]


def sample_one_shot_trial(records, rng):
    """Train on one photo per species, and score up to five photos of each other observation."""
    train_records, test_observations = {}, []
    for observation in shuffle_copy(group_records(records, "observation"), rng):
        if (species := observation[0].species) not in train_records:
            train_records[species] = observation[0]._replace(observation="")
        elif len(observation) > 1:
            test_observations.append(observation[:5])
    return list(train_records.values()), test_observations


def sample_held_out_pair_trial(records, rng):
    """Score two photos of each species as an observation, and train on the others."""
    groups = [shuffle_copy(group, rng) for group in group_records(records, "species")]
    return [record for group in groups for record in group[2:]], [group[:2] for group in groups]


def iterate_experiments(data_directory):
    """Yield each title and its trials. A trial has training records and test observations."""
    rng = np.random.default_rng(0)
    records = read_source(data_directory / "imageclef2013")
    train_records, test_records = select_split(records, "train"), select_split(records, "test")
    yield "imageclef2013", [(train_records, group_records(test_records, "observation"))]
    trials = [sample_one_shot_trial(train_records, rng) for _ in range(10)]
    yield "imageclef2013, one training photo a species", trials

    records = read_source(data_directory / "trees/labels.csv")
    trials = [sample_held_out_pair_trial(records, rng) for _ in range(20)]
    yield "trees, two photos of each kept back", trials

    records = read_source(data_directory / "seedlings")
    groups = group_records(select_split(records, "test"), "species")
    triples = [batch for group in groups for batch in batched(group, 3) if len(batch) == 3]
    yield "seedlings, in threes", [(select_split(records, "train"), triples)]


def format_metrics(predictions):
    """Return the accuracy and the calibration error of (confidence, is_correct) pairs."""
    confidences, is_correct = np.array(predictions).T
    return f"{is_correct.mean():.1%}, {compute_calibration_error(confidences, is_correct):.3f}"


def measure_trials(title, trials, work_directory):
    single_predictions, mean_predictions, fused_predictions = [], [], []
    for train_records, observations in trials:
        model = tepal.train(
            write_records(work_directory / "train.csv", train_records), quality="fast"
        )
        for observation in observations:
            if (species := observation[0].species) not in model.species:
                continue
            paths, label = [record.path for record in observation], model.species.index(species)
            probabilities = np.exp(model.log_probabilities(model.embed(paths)))
            single_predictions += [(row.max(), row.argmax() == label) for row in probabilities]
            mean = probabilities.mean(axis=0)
            mean_predictions.append((mean.max(), mean.argmax() == label))
            organs = [record.organ for record in observation]
            candidate = model.identify(paths, together=True, organ=organs)[0].candidates[0]
            fused_predictions.append((candidate.probability, candidate.species == species))
    metrics = map(format_metrics, (single_predictions, mean_predictions, fused_predictions))
    print_row(title, f"{len(fused_predictions):,}", *metrics)


if __name__ == "__main__":
    logging.getLogger("tepal").setLevel(logging.ERROR)
    print_header("Set", "Plants", "Single photos", "Mean probability", "`--together`")
    with tempfile.TemporaryDirectory() as directory:
        for title, trials in iterate_experiments(Path(sys.argv[1])):
            measure_trials(title, trials, Path(directory))
