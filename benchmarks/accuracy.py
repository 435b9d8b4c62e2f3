"""Compare the test accuracy of `--quality fast` with three baselines, and int8 with float32.

    python benchmarks/accuracy.py DATA [SOURCE...]

Each SOURCE is relative to DATA and has a test split. Embeddings are cached in build/benchmarks.
"""

import argparse
from functools import partial
from pathlib import Path

import baseline
import numpy as np
from records import read_split
from reporting import print_header, print_row
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from timing import set_cache_directory

import tepal

WORK_DIRECTORY = Path("build/benchmarks")
DEFAULT_SOURCES = [
    "flowers102/official.csv",
    "flowers102/long-tail.csv",
    "flowers102/mixed.csv",
    "flowers102/mixed-long-tail.csv",
    "seedlings",
]


def embed_with_baseline(records):
    cache_path = WORK_DIRECTORY / "baseline.npz"
    cache = dict(zip(*np.load(cache_path).values(), strict=True)) if cache_path.exists() else {}
    paths = [str(record.path.resolve()) for record in records]
    if missing_paths := sorted(set(paths) - set(cache)):
        vectors = baseline.embed_files(baseline.load_network(), missing_paths)
        cache |= zip(missing_paths, vectors, strict=True)
        np.savez(cache_path, list(cache), list(cache.values()))
    return np.array([cache[path] for path in paths])


def score_baselines(train_records, test_records):
    train_vectors, test_vectors = map(embed_with_baseline, (train_records, test_records))
    svm, scores = SVC(C=30, class_weight="balanced"), []
    for classifier in baseline.create_classifier(), KNeighborsClassifier(1), svm:
        classifier.fit(train_vectors, [record.species for record in train_records])
        true_species = [record.species for record in test_records]
        scores.append(balanced_accuracy_score(true_species, classifier.predict(test_vectors)))
    return scores


def measure_int8_agreement(float32_model, paths):
    """Return the fraction of answers that stay equal if `float32_model` runs in int8."""
    float32_model.save(WORK_DIRECTORY / "float32", force=True)  # replaces another source's model
    int8_model = tepal.load(WORK_DIRECTORY / "float32", device="cpu")
    results = (model.identify(paths, reject=False) for model in (float32_model, int8_model))
    return np.mean([first.answer == second.answer for first, second in zip(*results, strict=True)])


def measure_source(source):
    test_records = read_split(source, "test")
    scores = score_baselines(read_split(source, "train"), test_records)
    train = partial(tepal.train, source, quality="fast")
    float32_model = train(device="cpu", float32=True)
    models = train(), train(subclasses="off"), float32_model
    results = [tepal.evaluate(model, source) for model in models]
    scores += [result.macro_top1 for result in results]
    scores.append(measure_int8_agreement(float32_model, [record.path for record in test_records]))
    cells = [f"{100 * score:.2f}" for score in scores]
    return [*cells[:-2], f"{results[0].ece:.3f}", *cells[-2:]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("sources", nargs="*", default=DEFAULT_SOURCES)
    options = parser.parse_args()
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    set_cache_directory(WORK_DIRECTORY / "cache")
    print_header("Set", "Logistic", "1-NN", "SVM", "Tepal", "No looks", "ECE", "Float32", "Agree")
    for name in options.sources:
        print_row(name, *measure_source(options.data_directory / name))
