"""Measure the precision of answers on real photos when some species are not in the model.

python benchmarks/answer_precision.py DATA [omitted other_plants flowers labels] [OPTIONS]
"""

import argparse
import logging
import tempfile
from collections import Counter
from itertools import batched
from pathlib import Path

import numpy as np
from records import group_records, read_split, select_split, write_records
from reporting import print_header, print_row

import tepal
from tepal.datasets.records import RANKS
from tepal.datasets.source import read_source
from tepal.evaluation.metrics import compute_calibration_error

REPEAT_COUNT = 5
TABLES_BY_DATASET = {
    "look-alikes": ["wild/look-alikes/labels.csv"],
    "bark": ["wild/bark/labels.csv"],
    "woody": [f"wild/woody/fold-{fold}.csv" for fold in range(1, 6)],
}


def train_model(source, options, background=None):
    network = {"backbone": options.backbone, "quality": options.quality}
    network = {} if options.method == "fisher" else network
    return tepal.train(source, method=options.method, background=background, **network)


def is_correct(answer, record):
    return answer.rank in RANKS and answer.name == getattr(record, answer.rank)


def compute_species_answer_rate(model, records):
    results = model.identify([record.path for record in records])
    return np.mean([result.answer.rank == "species" for result in results])


def identify_records(model, records, observation_size):
    """Yield (result, record) pairs. `observation_size` photos of a species form an observation."""
    if observation_size <= 1:
        yield from zip(model.identify([record.path for record in records]), records, strict=True)
        return
    for species_records in group_records(records, "species"):
        for observation in batched(species_records, observation_size):
            if len(observation) == observation_size:
                [result] = model.identify([record.path for record in observation], together=True)
                yield result, observation[0]


def format_answer_metrics(answers):
    """Return each rank's precision and the calibration error of (rank, correct, confidence)."""
    answer_counts = Counter(rank for rank, _, _ in answers)
    correct_counts = Counter(rank for rank, correct, _ in answers if correct)
    precisions = [
        f"{correct_counts[rank] / count:.1%} of {count:,}" if count else "none"
        for rank, count in ((rank, answer_counts[rank]) for rank in RANKS)
    ]
    pairs = [(confidence, correct) for rank, correct, confidence in answers if rank in RANKS]
    error = f"{compute_calibration_error(*np.array(pairs, float).T):.3f}" if pairs else ""
    return *precisions, error


def measure_omitted_species(options, work_directory):
    """Omit a random fifth of the species from training, and identify all test photos."""
    print_header(
        "Set", "Species", "Coverage", "Genus", "Family", "Calibration error", "Printed precision"
    )
    for name in options.sets:
        rng, tables = np.random.default_rng(options.seed), TABLES_BY_DATASET[name]
        answers, is_covered, estimates = [], [], []
        for repeat in range(REPEAT_COUNT):
            records = read_source(options.data_directory / tables[repeat % len(tables)])
            species = sorted({record.species for record in records})
            omitted_species = set(rng.choice(species, round(len(species) / 5), replace=False))
            known_records = [record for record in records if record.species not in omitted_species]
            table = write_records(work_directory / "t.csv", select_split(known_records, "train"))
            model = train_model(table, options)
            if (estimate := model.answer_rates["species"].right) is not None:
                estimates.append(estimate)
            test_records = select_split(records, "test")
            for result, record in identify_records(model, test_records, options.together):
                answer = result.answer
                answers.append((answer.rank, is_correct(answer, record), result.confidence))
                if record.species in model.species:
                    is_covered.append(answer.rank == "species")
        species_precision, *other_metrics = format_answer_metrics(answers)
        mean_estimate = f"{np.mean(estimates):.1%}" if estimates else "none"
        coverage = f"{np.mean(is_covered):.1%}"
        print_row(name, species_precision, coverage, *other_metrics, mean_estimate)


def measure_other_plants(options, work_directory):
    """Identify woody's other species with a look-alikes model, with and without a background set.

    The background set has half of their genera, and the other half is scored.
    """
    source = options.data_directory / TABLES_BY_DATASET["look-alikes"][0]
    records = read_source(source)
    species, test_records = {record.species for record in records}, select_split(records, "test")
    unknown_records = [
        record._replace(split="train")
        for record in read_source(options.data_directory / TABLES_BY_DATASET["woody"][0])
        if record.species not in species
    ]
    model = train_model(source, options)
    print(
        f"No background: {compute_species_answer_rate(model, unknown_records):.1%} of "
        f"{len(unknown_records)} other plants named, and "
        f"{compute_species_answer_rate(model, test_records):.1%} of known ones"
    )
    genera = sorted({record.genus for record in unknown_records})
    answer_count, known_rates = 0, []
    for background_genera in set(genera[::2]), set(genera[1::2]):
        background = [record for record in unknown_records if record.genus in background_genera]
        unseen = [record for record in unknown_records if record.genus not in background_genera]
        model = train_model(source, options, write_records(work_directory / "t.csv", background))
        answer_count += compute_species_answer_rate(model, unseen) * len(unseen)
        known_rates.append(compute_species_answer_rate(model, test_records))
    print(
        f"With a background: {answer_count / len(unknown_records):.1%} of other plants named, "
        f"and {np.mean(known_rates):.1%} of known ones"
    )


def measure_unknown_flowers(options, _):
    source = options.data_directory / "flowers102/known-80.csv"
    model = train_model(source, options)
    known_rate = compute_species_answer_rate(model, read_split(source, "test"))
    unknown_records = read_source(source.with_name("unknown-22.csv"))
    unknown_rate = compute_species_answer_rate(model, unknown_records)
    print(f"known-80.csv: {known_rate:.1%} named; unknown-22.csv: {unknown_rate:.1%} named")


def measure_mislabel_detection(options, work_directory):
    """Count what `check` lists as mislabelled, with the given labels and with 5% changed."""
    for name in options.sets:
        records = read_source(source := options.data_directory / TABLES_BY_DATASET[name][0])
        species = sorted({record.species for record in records})
        rng, changed_paths = np.random.default_rng(options.seed), set()
        for index in rng.choice(len(records), len(records) // 20, replace=False):
            wrong_label = rng.choice(
                [label for label in species if label != records[index].species]
            )
            records[index] = records[index]._replace(species=str(wrong_label), genus="", family="")
            changed_paths.add(str(records[index].path.resolve()))
        suspects = tepal.check(write_records(work_directory / "t.csv", records)).mislabelled
        detected_count = sum(suspect.photo in changed_paths for suspect in suspects)
        print(
            f"{name}: {len(tepal.check(source).mislabelled)} listed as given; of "
            f"{len(changed_paths)} changed, {detected_count} among {len(suspects)} listed"
        )


BENCHMARKS = {
    "omitted": measure_omitted_species,
    "other_plants": measure_other_plants,
    "flowers": measure_unknown_flowers,
    "labels": measure_mislabel_detection,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("benchmarks", nargs="*", choices=BENCHMARKS)
    parser.add_argument("--sets", nargs="+", choices=TABLES_BY_DATASET, default=TABLES_BY_DATASET)
    parser.add_argument("--method", default="frozen")
    parser.add_argument("--quality", default="fast")
    parser.add_argument("--backbone")
    parser.add_argument("--together", type=int, default=1, help="photos per observation")
    parser.add_argument("--seed", type=int, default=0, help="for omitted species and wrong labels")
    options = parser.parse_args()
    logging.getLogger("tepal").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as directory:
        for name in options.benchmarks or BENCHMARKS:
            BENCHMARKS[name](options, Path(directory))
