"""Train and score each variant (named configuration) with each seed, and cache the results."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tepal import __version__
from tepal.evaluation.comparison_split import ComparisonSplit
from tepal.evaluation.predictions import predict_records
from tepal.methods.options import TrainingOptions
from tepal.methods.registry import get_method
from tepal.methods.resolution import resolve_options
from tepal.training.train import train_on_records
from tepal.utils.directories import write_directory
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.stored_files import compute_digest
from tepal.utils.text import format_count

RESULT_NAME = "result.json"


class RunResult(NamedTuple):
    """The lists have one entry for each scored photo."""

    subclass_count: int  # of clusters within species, over all species
    is_fine_tuned: bool
    labels: list[int]
    observations: list[int]  # equal for the photos of one plant
    is_correct: list[bool]


def run_variants(
    variants: dict[str, TrainingOptions], split: ComparisonSplit, seed_count: int, directory: Path
) -> dict[str, list[RunResult]]:
    """Return each variant's results by seed. Only the runs that `directory` lacks are trained."""
    cache_keys = {name: _compute_cache_key(name, variants[name], split) for name in variants}
    results: dict[str, list[RunResult]] = {name: [] for name in variants}
    for seed in range(seed_count):
        for name, options in variants.items():
            safe_name = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:40]
            run_directory = directory / f"{safe_name}-seed{seed}-{cache_keys[name]}"
            logger.info("%s, seed %d: %s", name, seed, run_directory)
            results[name].append(_load_or_run(replace(options, seed=seed), split, run_directory))
    return results


def _compute_cache_key(name: str, options: TrainingOptions, split: ComparisonSplit) -> str:
    """Validate `options`, and return a digest of all but the seed that could change a result."""
    try:
        method, config = resolve_options(options)
        inputs = [__version__, split.digest, method.name, method.describe_run(options, config)]
    except TepalError as error:
        raise TepalError(f"Variant {name} (method {options.method}): {error}") from error
    return compute_digest(json.dumps(inputs).encode())


def _load_or_run(options: TrainingOptions, split: ComparisonSplit, directory: Path) -> RunResult:
    with suppress(OSError, ValueError, KeyError, TypeError):  # a missing or damaged file
        return RunResult(**json.loads((directory / RESULT_NAME).read_bytes()))
    method = get_method(options.method)
    run_directory = directory if "run_folder" in method.supported_options else None
    # Scoring needs none of the small JPEGs of training photos that `examples` would store.
    options = replace(options, run_folder=run_directory, examples=False)
    model = train_on_records(split.train_records, options, create_pictures=False)
    predictions = predict_records(
        model,
        split.scored_records,
        options.source,
        is_test=False,
        progress=options.progress,
        exclude_training_observations=False,
    )
    result = RunResult(
        len(model.parts.classifier.head.subclass_species),
        bool(model.parts.settings.get("fine_tuned")),
        predictions.labels.tolist(),
        predictions.observations.tolist(),
        predictions.is_correct.tolist(),
    )
    write_directory(directory, manifest_name=RESULT_NAME, manifest=result._asdict(), files=[])
    method.clean_up_run(directory)
    photos = format_count(len(result.labels), "photo")
    logger.info("Top-1 on %s: %.1f%%.", photos, 100 * predictions.is_correct.mean())
    return result
