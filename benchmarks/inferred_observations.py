"""Measure short-list coverage and the accuracy estimate when observations are inferred.

    python benchmarks/inferred_observations.py DATA [--seeds N] [--method frozen|fisher]

Bursts are simulated from DATA/wild/look-alikes: 5 training photos a species, each made into 4
shifted, cropped and re-exposed frames. DATA/imageclef2013 is copied to species directories without
its XML, in its own split and in twice N random halves of its 43 plants. Each model is scored on
other plants. Pair precision and recall compare the groups of cross-validation with the true plants.
"""

import argparse
import shutil
import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import ExifTags, Image, ImageEnhance
from records import read_split, select_split
from reporting import print_header, print_row

import tepal
from tepal.datasets.labels import encode_labels
from tepal.datasets.source import read_source
from tepal.training import train as train_module

OBSERVATIONS_PER_SPECIES, FRAMES_PER_OBSERVATION = 5, 4
COVERAGE = 0.9
COLUMNS = (
    "Training photos",
    "Plants",
    "Groups",
    "Pair precision",
    "Pair recall",
    "Estimate",
    "Test top-1",
    "Coverage",
)


def create_frame(image, rng):
    """Return 80 to 100% of each side of `image`, rotated by ±3° and re-exposed by ±25%."""
    size = np.array(image.size)
    crop_size = size * rng.uniform(0.8, 1)
    corner = (size - crop_size) * rng.random(2)
    rotated = image.rotate(rng.uniform(-3, 3), Image.Resampling.BICUBIC)
    frame = rotated.resize(image.size, box=(*corner, *(corner + crop_size)))
    return ImageEnhance.Brightness(frame).enhance(rng.uniform(0.75, 1.25))


def write_bursts(records, directory, *, seed, with_exif):
    """Write bursts to `directory`/SPECIES and return the observation of each path."""
    rng, observations = np.random.default_rng(seed), {}
    timestamp = datetime(2026, 6, 1, 9)
    for species in sorted({record.species for record in records}):
        paths = sorted(record.path for record in records if record.species == species)
        (directory / species).mkdir(parents=True)
        for source in rng.choice(paths, OBSERVATIONS_PER_SPECIES, replace=False):
            image = Image.open(source).convert("RGB")
            timestamp += timedelta(seconds=rng.uniform(60, 600))
            for _ in range(FRAMES_PER_OBSERVATION):
                timestamp += timedelta(seconds=rng.uniform(0.3, 4))
                exif = Image.Exif()
                if with_exif:
                    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = (
                        f"{timestamp:%Y:%m:%d %H:%M:%S}"
                    )
                path = directory / species / f"{len(observations):04}.jpg"
                create_frame(image, rng).save(path, quality=90, exif=exif)
                observations[path] = source
    return observations


def copy_to_directories(records, directory):
    """Copy the photos to `directory`/SPECIES and return the observation of each path."""
    observations = {}
    for record in records:
        (directory / record.species).mkdir(parents=True, exist_ok=True)
        path = Path(shutil.copy(record.path, directory / record.species))
        observations[path] = record.species, record.observation
    return observations


def split_observations(records, seed):
    """Return the training and test records, each with half of every species' observations."""
    rng, test_observations = np.random.default_rng(seed), set()
    for species in sorted({record.species for record in records}):
        names = sorted({record.observation for record in records if record.species == species})
        test_observations |= {(species, name) for name in rng.permutation(names)[: len(names) // 2]}
    train_records, test_records = [], []
    for record in records:
        is_test = (record.species, record.observation) in test_observations
        (test_records if is_test else train_records).append(record)
    return train_records, test_records


def count_pairs(keys):
    sizes = np.bincount(encode_labels(keys))
    return (sizes * (sizes - 1) // 2).sum()


def measure_model(directory, observations, test_source, **options):
    """Train on `directory` and return the numeric `COLUMNS`. `observations` has the true ids."""
    if options.get("method") != "fisher":
        options["quality"] = "fast"
    with patch.object(train_module, "assemble_model", wraps=train_module.assemble_model) as spy:
        model = tepal.train(directory, **options)
    training_set = spy.call_args.args[0].training_set
    true_observations = [observations[record.path] for record in training_set.records]
    groups = training_set.groups.tolist()
    correct_pairs = count_pairs(zip(true_observations, groups, strict=True))
    result = tepal.evaluate(model, test_source, coverage=COVERAGE)
    rates = (
        correct_pairs / max(count_pairs(groups), 1),
        correct_pairs / count_pairs(true_observations),
        model.estimate.top1,
        result.top1,
        result.short_lists.covered,
    )
    return len(set(true_observations)), len(set(groups)), *(100 * rate for rate in rates)


def print_means(name, measurements):
    means = np.mean(measurements, axis=0)
    cells = [name, *(f"{mean:.0f}" for mean in means[:2]), *(f"{mean:.1f}" for mean in means[2:])]
    if len(measurements) > 1:
        coverages = np.array(measurements)[:, -1]
        cells[-1] += f" ({coverages.min():.1f} to {coverages.max():.1f})"
    print_row(*cells)


def run_benchmark(data_directory, work_directory, seed_count, method):
    print_header(*COLUMNS)
    source = data_directory / "wild/look-alikes/labels.csv"
    records = read_split(source, "train")
    for name, with_exif in ("Bursts with EXIF", True), ("Bursts without EXIF", False):
        measurements = []
        for seed in range(seed_count):
            directory = work_directory / f"{name} {seed}"
            observations = write_bursts(records, directory, seed=seed, with_exif=with_exif)
            measurements.append(
                measure_model(directory, observations, source, method=method, seed=seed)
            )
        print_means(name, measurements)
    records, measurements = read_source(data_directory / "imageclef2013"), []
    for seed in range(2 * seed_count):
        directory = work_directory / f"imageclef {seed}"
        train_records, test_records = split_observations(records, seed)
        observations = copy_to_directories(train_records, directory / "train")
        copy_to_directories(test_records, directory / "test")
        measurements.append(
            measure_model(directory, observations, directory, method=method, seed=seed)
        )
    print_means("ImageCLEF, half of the plants", measurements)
    directory, source = work_directory / "imageclef", data_directory / "imageclef2013"
    observations = copy_to_directories(select_split(records, "train"), directory)
    print_means(
        "ImageCLEF, official split", [measure_model(directory, observations, source, method=method)]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--method", choices=["frozen", "fisher"], default="frozen")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        run_benchmark(options.data_directory, Path(directory), options.seeds, options.method)
