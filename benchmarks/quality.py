"""Measure each `--quality` level on the wild photos against its peers, and plot accuracy and time.

    python benchmarks/quality.py DATA [script accuracy speed] [--levels N...] [--sets NAME...]

A set is scored up to the level that `auto` selects for it, or with --all at every level. Results
accumulate in build/benchmarks/quality.json, from which the table and docs/quality.svg are made.
"""

import argparse
import json
import logging
from functools import partial
from pathlib import Path

import baseline
import numpy as np
import torch
from accuracy import WORK_DIRECTORY, embed_with_baseline
from answer_precision import TABLES_BY_DATASET
from matplotlib.figure import Figure
from records import read_split
from reporting import print_header, print_row
from sklearn.metrics import balanced_accuracy_score
from timing import time_implementations

import tepal
from tepal.backbones.encoder import BackboneEncoder
from tepal.backbones.preparation import prepare_backbone
from tepal.backbones.quality import QUALITY_LEVELS, select_affordable_level
from tepal.backbones.registry import BUILTIN_BACKBONES

RESULTS_PATH = WORK_DIRECTORY / "quality.json"
PLOT_PATH = Path(__file__).parents[1] / "docs/quality.svg"
SCRIPT_NAME = "timm + logistic regression"


def format_level(level):
    return f"{level.backbone}, {level.size} px"


def score_logistic_regression(embed_records, table):
    train_records, test_records = read_split(table, "train"), read_split(table, "test")
    classifier = baseline.create_classifier()
    classifier.fit(embed_records(train_records), [record.species for record in train_records])
    predictions = classifier.predict(embed_records(test_records))
    return balanced_accuracy_score([record.species for record in test_records], predictions)


def embed_class_tokens(model, records):
    width = len(model.encoder.state.spec.covariance.projection)
    tokens = model.embed([record.path for record in records])[:, :width]
    return tokens / np.linalg.norm(tokens, axis=1, keepdims=True)


def measure_accuracy(level, tables):
    """Return Tepal's macro top-1, its estimate, and logistic regression's on its class token."""
    scores = []
    for table in tables:
        model = tepal.train(table, backbone=level.backbone, size=level.size)
        peer_score = score_logistic_regression(partial(embed_class_tokens, model), table)
        scores.append(
            (tepal.evaluate(model, table).macro_top1, model.estimate.macro_top1, peer_score)
        )
    return (100 * np.mean(scores, axis=0)).tolist()


def measure_speed(level, data_directory):
    """Return Tepal's and timm's seconds per JPEG file, and the class tokens' mean cosine."""
    photo_count = 8 * max(round(12 / level.cost), 1)
    paths = sorted(data_directory.glob("wild/look-alikes/photos/*"))[:photo_count]
    encoder = BackboneEncoder(prepare_backbone(level.backbone, size=level.size), device="cpu")
    encoder.cache = None
    network = baseline.load_network(BUILTIN_BACKBONES[level.backbone].source, level.size)
    implementations = {
        "Tepal": lambda: list(encoder.encode(paths)),
        "timm": partial(baseline.embed_files, network, paths),
    }
    durations = time_implementations(implementations, 3)
    pixels = np.stack([encoder.decode_photo(path.read_bytes()) for path in paths[:4]])
    spec = encoder.state.spec
    with torch.inference_mode():
        images = torch.tensor((pixels / 255 - spec.mean) / spec.std).permute(0, 3, 1, 2)
        expected = network(images.float())
    cosines = torch.cosine_similarity(torch.tensor(encoder.engine.run(pixels)[:, 0]), expected)
    return [*(seconds / photo_count for seconds in durations.values()), cosines.mean().item()]


def print_results(results):
    print_header("Network", "Photos a second", "Against timm", "Cosine", *TABLES_BY_DATASET)
    for name, row in results.items():
        speed_cells = ["", "", ""]
        if "speed" in row:
            seconds, timm_seconds, cosine = row["speed"]
            speed_cells = [f"{1 / seconds:.3g}", f"{timm_seconds / seconds:.1f}×", f"{cosine:.4f}"]
        accuracy_cells = (
            " / ".join(f"{score:.1f}" for score in row.get(dataset, ()))
            for dataset in TABLES_BY_DATASET
        )
        print_row(name, *speed_cells, *accuracy_cells)


def plot_results(results):
    timed_levels = [level for level in QUALITY_LEVELS if "speed" in results[format_level(level)]]
    figure = Figure(figsize=(9, 3), layout="constrained")
    for axes, dataset in zip(figure.subplots(1, 3, sharex=True), TABLES_BY_DATASET, strict=True):
        rows = {level: results[format_level(level)] for level in timed_levels}
        rows = {level: row for level, row in rows.items() if dataset in row}
        for label, speed_index, score_index in ("Tepal", 0, 0), ("Logistic regression", 1, 2):
            points = [
                (row["speed"][speed_index], row[dataset][score_index]) for row in rows.values()
            ]
            axes.plot(*np.reshape(points, (-1, 2)).T, "o-", label=label)
        for level, row in rows.items():
            name = f"{level.backbone.partition('-')[2][0].upper()} {level.size}"
            point = row["speed"][0], row[dataset][0]
            axes.annotate(name, point, (-4, 6), textcoords="offset points", ha="right", size=8)
        axes.set(title=dataset, xscale="log", xlabel="Seconds a photo")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.margins(x=0.2, y=0.15)
    figure.axes[0].set_ylabel("Macro top-1 (%)")
    figure.axes[0].legend(fontsize=8, loc="lower right")
    figure.savefig(PLOT_PATH, metadata={"Date": None})


def iterate_measurements(options):
    """Yield the name of a row, the name of a cell, and its values."""
    levels = [QUALITY_LEVELS[index] for index in options.levels]
    for dataset in options.sets:
        tables = [options.data_directory / name for name in TABLES_BY_DATASET[dataset]]
        if "script" in options.benchmarks:
            scores = [score_logistic_regression(embed_with_baseline, table) for table in tables]
            yield SCRIPT_NAME, dataset, [100 * np.mean(scores)]
        max_cost = select_affordable_level(len(read_split(tables[0], "train"))).cost
        for level in levels if "accuracy" in options.benchmarks else ():
            if options.all or level.cost <= max_cost:
                yield format_level(level), dataset, measure_accuracy(level, tables)
    for level in levels if "speed" in options.benchmarks else ():
        yield format_level(level), "speed", measure_speed(level, options.data_directory)


def main():
    parser, benchmarks = (
        argparse.ArgumentParser(description=__doc__),
        ["script", "accuracy", "speed"],
    )
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("benchmarks", nargs="*", choices=benchmarks)
    parser.add_argument("--levels", nargs="+", type=int, default=range(len(QUALITY_LEVELS)))
    parser.add_argument("--sets", nargs="+", choices=TABLES_BY_DATASET, default=TABLES_BY_DATASET)
    parser.add_argument("--all", action="store_true")
    options = parser.parse_args()
    options.benchmarks = options.benchmarks or benchmarks
    logging.getLogger("tepal").setLevel(logging.ERROR)
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    results = {name: {} for name in (SCRIPT_NAME, *map(format_level, QUALITY_LEVELS))}
    if RESULTS_PATH.exists():
        results |= json.loads(RESULTS_PATH.read_text())
    for row_name, cell_name, values in iterate_measurements(options):
        results[row_name][cell_name] = values
        RESULTS_PATH.write_text(json.dumps(results))
    print_results(results)
    plot_results(results)


if __name__ == "__main__":
    main()
