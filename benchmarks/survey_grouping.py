"""Measure how `tepal survey` groups simulated field days, and how fast it is.

    python benchmarks/survey_grouping.py DATA WORK [--backbone NAME] [--sources NAME...]
        [--seeds N] [--tuning] [--long-series] [--run]

`field_days.py` describes the days. Each model lacks 30% of the day's species, and was trained on
none of its photos. `--tuning` uses the photos and seeds on which the weights of the grouping were
chosen: training photos, or the other half of the woody species. `--run` writes one day with EXIF,
and times the commands `survey` and `identify` on it without cached embeddings. WORK keeps the
models and the frames of bursts between runs.
"""

import argparse
import shutil
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from field_days import LONG_SERIES_RATES, PHOTO_COUNT_RATES, SCENARIOS, simulate_day, write_day
from inferred_observations import count_pairs, create_frame
from PIL import Image
from records import write_csv
from reporting import print_header, print_row
from timing import TEPAL_COMMAND, measure_command, set_cache_directory

import tepal
from tepal.datasets.source import read_source
from tepal.images.exif import CaptureMetadata
from tepal.surveys.appearance import SimilarityScale
from tepal.surveys.grouping import group_photos
from tepal.surveys.identifier import RecordIdentifier
from tepal.utils.cache import get_cache_directory

SOURCES = {
    "look-alikes": "wild/look-alikes/labels.csv",
    "woody": "wild/woody/fold-1.csv",
    "bark": "wild/bark/labels.csv",
}
KNOWN_FRACTION, BURST_RATE, MAX_VIEWS = 0.7, 0.15, 600
BASELINE_GAP_SECONDS = 15  # the best on the tuning days
COLUMNS = (
    "Days",
    "Photos",
    "Precision",
    "Recall",
    "F1",
    "F1 outside bursts",
    "Neighbours apart",
    "Plants hidden",
    "Records a plant",
    "F1, time only",
    "F1, true species",
)


class Pool(NamedTuple):
    """A model, and photos that it has not seen."""

    model: tepal.Model
    model_directory: Path
    views_by_species: dict[str, list[list[Path]]]
    vectors: dict[Path, np.ndarray]


def split_records(records, name, is_tuning, rng):
    """Return the records for the model, and those for the field."""
    if name == "woody":  # a fold's test part has too few photos of a species to make a plant
        species = sorted({record.species for record in records})[is_tuning::2]
        records = [record for record in records if record.species in species]
    elif is_tuning:
        records = [record for record in records if record.split == "train"]
    else:
        return ([item for item in records if item.split == split] for split in ("train", "test"))
    records = sorted(
        (records[index] for index in rng.permutation(len(records))), key=lambda item: item.species
    )
    return records[::2], records[1::2]


def prepare_pool(data_directory, name, is_tuning, work_directory, backbone):
    rng = np.random.default_rng(0)
    directory = work_directory / f"{name}-{'tuning' if is_tuning else 'test'}"
    directory.mkdir(parents=True, exist_ok=True)
    records = read_source(data_directory / SOURCES[name])
    model_records, field_records = split_records(records, name, is_tuning, rng)
    species = rng.permutation(sorted({record.species for record in model_records}))
    known_species = set(species[: round(KNOWN_FRACTION * len(species))])
    if not (model_directory := directory / Path(backbone).name).exists():
        rows = [(item.path.absolute(), item.species, item.family) for item in model_records]
        rows = [row for row in rows if row[1] in known_species]
        table = write_csv(directory / "labels.csv", rows, ("path", "species", "family"))
        tepal.train(table, backbone=backbone).save(model_directory)
    views_by_species = defaultdict(list)
    for index in rng.permutation(len(field_records))[:MAX_VIEWS]:
        record = field_records[index]
        view = [record.path]
        for frame in range(rng.integers(1, 5) if rng.random() < BURST_RATE else 0):
            view.append(path := directory / f"{index}-{frame}.jpg")
            if not path.exists():
                image = Image.open(record.path).convert("RGB")
                create_frame(image, np.random.default_rng([index, frame])).save(path, quality=90)
        views_by_species[record.species].append(view)
    model = tepal.load(model_directory)
    paths = [path for views in views_by_species.values() for view in views for path in view]
    vectors = dict(zip(paths, model.embed(paths).astype(np.float16), strict=True))
    return Pool(model, model_directory, views_by_species, vectors)


def count_grouping_pairs(photos, groups):
    """Return the (correct, grouped, true) pairs of photos, and those that are not in one burst."""
    labels = {index: label for label, group in enumerate(groups) for index in group}
    keys = [(labels[index], photo.plant, photo.view) for index, photo in enumerate(photos)]
    correct, grouped, true, correct_bursts, bursts = (
        count_pairs(key[fields] for key in keys)
        for fields in (slice(2), slice(1), slice(1, 2), slice(3), slice(1, 3))
    )
    counts = np.array([correct, grouped, true])
    return np.array([counts, counts - [correct_bursts, correct_bursts, bursts]])


def compute_scores(counts):
    """Return the precision, the recall and the F1 of (correct, grouped, true) pair counts."""
    correct, grouped, true = counts
    return correct / max(grouped, 1), correct / true, 2 * correct / (grouped + true)


def count_separated_neighbours(photos, groups):
    """Return the (separated, all) pairs of plants of two species within 20 s on one camera."""
    groups_by_plant = defaultdict(set)
    for label, group in enumerate(groups):
        for index in group:
            groups_by_plant[photos[index].plant].add(label)
    pairs = {
        (first.plant, second.plant)
        for first, second in pairwise(photos)
        if first.camera == second.camera and first.time and second.time - first.time <= 20
        if first.species != second.species and second.plant == first.plant + 1
    }
    separated = [not groups_by_plant[first] & groups_by_plant[second] for first, second in pairs]
    return np.array([sum(separated), len(separated)])


def count_hidden_plants(photos, groups):
    """Return the (hidden, all) plants. One is hidden if another species leads all its groups."""
    visible_plants = set()
    for group in groups:
        [(species, _)] = Counter(photos[index].species for index in group).most_common(1)
        visible_plants |= {photos[i].plant for i in group if photos[i].species == species}
    plant_count = len({photo.plant for photo in photos})
    return np.array([plant_count - len(visible_plants), plant_count])


def group_by_time(photos):
    """The baseline: start a group at each pause of one camera over BASELINE_GAP_SECONDS."""
    groups = [[0]]
    for index, (first, second) in enumerate(pairwise(photos), start=1):
        is_timed = first.camera == second.camera and first.time
        if is_timed and second.time - first.time <= BASELINE_GAP_SECONDS:
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups


def predict_day(pool, identifier, photos):
    """Return the first three arguments of `group_photos`."""
    vectors = np.array([pool.vectors[photo.path] for photo in photos])
    metadata = [
        CaptureMetadata(photo.time, photo.coordinates, photo.camera, None, photo.accuracy)
        for photo in photos
    ]
    predictions = identifier.predict_photos(vectors, [photo.coordinates for photo in photos])
    return metadata, predictions, list(map(identifier.compute_lineage, predictions))


def group_by_true_species(photos, metadata, predictions, scale):
    """The limit of a better model: group as if each photo's species were known."""
    names = np.array(sorted({photo.species for photo in photos}))
    exact_predictions = [
        prediction._replace(log_probabilities=np.where(names == photo.species, 0, -30.0))
        for photo, prediction in zip(photos, predictions, strict=True)
    ]
    lineages = [(photo.species,) for photo in photos]
    return group_photos(metadata, exact_predictions, lineages, replace(scale, slope=0))


def measure_grouping(pools, seeds, view_rates):
    totals = defaultdict(lambda: defaultdict(int))
    for pool_index, (name, pool) in enumerate(pools.items()):
        identifier = RecordIdentifier(pool.model.parts, None, "")
        scale = SimilarityScale.from_exemplars(pool.model.parts.calibration.exemplars)
        for scenario, seed in product(SCENARIOS, seeds):
            photos = simulate_day(
                pool.views_by_species, scenario, seed + 100 * pool_index, view_rates=view_rates
            )
            metadata, predictions, lineages = predict_day(pool, identifier, photos)
            groups = group_photos(metadata, predictions, lineages, scale)
            exact_groups = group_by_true_species(photos, metadata, predictions, scale)
            counts = {
                "photos": len(photos),
                "pairs": count_grouping_pairs(photos, groups),
                "neighbours": count_separated_neighbours(photos, groups),
                "hidden": count_hidden_plants(photos, groups),
                "records": len(groups),
                "baseline": count_grouping_pairs(photos, group_by_time(photos))[0],
                "exact": count_grouping_pairs(photos, exact_groups)[0],
            }
            for title, (key, count) in product((name, scenario, "all"), counts.items()):
                totals[title][key] += count
    print_header(*COLUMNS)
    for title in (*pools, *SCENARIOS, "all"):
        total = totals[title]
        scores = (
            *compute_scores(total["pairs"][0]),
            compute_scores(total["pairs"][1])[2],
            np.divide(*total["neighbours"]),
            np.divide(*total["hidden"]),
            total["records"] / total["hidden"][1],
            compute_scores(total["baseline"])[2],
            compute_scores(total["exact"])[2],
        )
        print_row(title, f"{total['photos']:,}", *(f"{score:.3f}" for score in scores))


def measure_commands(pool, directory, round_count=3):
    """Write a day with EXIF, and run the commands on it in turn, each with no cached embedding."""
    photos = simulate_day(pool.views_by_species, "phone and camera", 0)
    paths = write_day(photos, card := directory / "card")
    backbones = get_cache_directory() / "backbones"
    set_cache_directory(cache := directory / "cache")
    cache.mkdir()
    (cache / "backbones").symlink_to(backbones)
    seconds = defaultdict(list)
    for round_index, command in product(range(round_count), ("identify", "survey")):
        shutil.rmtree(cache / "embeddings", ignore_errors=True)
        output = ["-o", directory / str(round_index)] if command == "survey" else []
        usage = measure_command(*TEPAL_COMMAND, command, pool.model_directory, card, *output)
        seconds[command].append(usage.seconds)
    with tepal.open_survey(directory / "0") as survey:
        groups = [
            [paths.index(photo.path) for photo in survey.get_photos(record.photo_ids)]
            for record in survey.list_records()
        ]
    identify_seconds, survey_seconds = map(min, seconds.values())
    print_header("Photos", "identify", "survey", "Share of the rate", "Pair F1")
    print_row(
        len(photos),
        f"{identify_seconds:.2f} s",
        f"{survey_seconds:.2f} s",
        f"{identify_seconds / survey_seconds:.0%}",
        f"{compute_scores(count_grouping_pairs(photos, groups)[0])[2]:.3f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--backbone", default="dinov2-small")
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--long-series", action="store_true", help="4 to 12 views of each plant")
    parser.add_argument("--run", action="store_true")
    options = parser.parse_args()
    pools = {
        name: prepare_pool(
            options.data_directory, name, options.tuning, options.work_directory, options.backbone
        )
        for name in options.sources[: 1 if options.run else None]
    }
    if options.run:
        with tempfile.TemporaryDirectory() as temporary_directory:
            measure_commands(*pools.values(), Path(temporary_directory).resolve())
    else:
        first_seed = 1000 if options.tuning else 0
        view_rates = LONG_SERIES_RATES if options.long_series else PHOTO_COUNT_RATES
        measure_grouping(pools, range(first_seed, first_seed + options.seeds), view_rates)
