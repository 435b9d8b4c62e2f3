"""`tepal.compare` and its summary, whose attribute names are also documented JSON keys."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from tepal.backbones.device import select_device
from tepal.datasets.labels import compute_balanced_weights
from tepal.datasets.readers.columns import Columns
from tepal.datasets.source import get_source_name, read_source
from tepal.datasets.source_types import LabelLocation, Source
from tepal.datasets.split_groups import SplitBy
from tepal.evaluation.comparison_runs import RunResult, run_variants
from tepal.evaluation.comparison_split import split_records
from tepal.evaluation.metrics import Interval, estimate_paired_difference
from tepal.methods.options import ConfigSource, TrainingOptions
from tepal.methods.registry import get_method
from tepal.methods.variants import DEFAULT_VARIANTS, read_variants
from tepal.utils.cache import get_cache_directory
from tepal.utils.errors import TepalError
from tepal.utils.extras import require_extra
from tepal.utils.parallel import get_process_rank

MAX_VARIANTS_FOR_ALL_PAIRS = 6


@dataclass(frozen=True)
class VariantScores:
    """Each list has one entry for each seed."""

    top1: list[float]
    macro_top1: list[float]
    fine_tuned: list[bool]  # False where the model keeps the pretrained backbone
    looks: list[int]  # the number of subclasses (clusters within a species)


@dataclass(frozen=True)
class PairedDifference:
    """The `top1` and `macro_top1` of `variant` minus those of `baseline`, with 95% `intervals`."""

    variant: str
    baseline: str
    top1: float
    macro_top1: float
    intervals: dict[str, Interval]


@dataclass(frozen=True)
class Comparison:
    """The result of `tepal.compare`.

    Attributes:
        scored_on: A description of the scored photos, such as "the test split".
        photos: The number of scored photos.
        species: The number of species among them.
        seeds: The number of runs of each variant.
        variants: The scores of each variant by its name.
        differences: One entry for each pair of variants that was compared.
    """

    scored_on: str
    photos: int
    species: int
    seeds: int
    variants: dict[str, VariantScores]
    differences: list[PairedDifference]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def compare(
    source: Source,
    variants: Sequence[str | os.PathLike[str]] = DEFAULT_VARIANTS,
    *,
    seeds: int = 3,
    use_test: bool = True,
    split_by: SplitBy = "observation",
    labels: LabelLocation | None = None,
    columns: Columns | None = None,
    folder: str | os.PathLike[str] | None = None,
    config: ConfigSource | None = None,
    backbone: str | os.PathLike[str] | None = None,
    weights: str | os.PathLike[str] | None = None,
    size: int | None = None,
    device: str = "auto",
    progress: bool = False,
) -> Comparison:
    """Train each variant (named configuration) with each seed, and score all on the same photos.

    Args:
        source: Labelled photos, as in `tepal.train`.
        variants: At least two names, such as "frozen" and "paper", or TOML files of settings.
        seeds: The number of runs of each variant.
        use_test: Whether to score the test split. Pass False when choosing settings.
        split_by: What no held-out split divides: "observation" (one plant), "observer" or "date".
        labels: Where a directory has its species, as in `tepal.train`.
        columns: A table's column name for each field, such as `{"path": "Foto"}`.
        folder: The directory for finished runs, which are not repeated. By default, the cache.
        config: Common settings. Each applies to the variants on which it has an effect, and
            one that has an effect on none is an error.
        backbone: The backbone of the variants that use one and name none, as in `tepal.train`.
        weights: A checkpoint file that replaces that backbone's pretrained weights.
        size: The side length in pixels at which photos are read.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        progress: Whether to show progress bars on standard error.
    """
    if seeds < 1:
        raise TepalError(f"seeds must be at least 1, not {seeds}.")
    if get_process_rank() is not None:
        raise TepalError("compare runs in one process. Start it without torchrun.")
    common_options = TrainingOptions(
        get_source_name(source),
        config=config,
        split_by=split_by,
        backbone=backbone,
        weights=weights,
        size=size,
        device=select_device(device),
        progress=progress,
    )
    variant_options = read_variants(variants, common_options)
    for name, options in variant_options.items():  # before any photo is read
        if extra := get_method(options.method).extra:
            require_extra(extra, f"The variant {name} (method {options.method})")
    records = read_source(source, columns, labels)
    split = split_records(records, common_options.source, use_test=use_test, split_by=split_by)
    directory = get_cache_directory() / "comparisons" if folder is None else Path(folder)
    return _summarize_runs(
        run_variants(variant_options, split, seeds, directory), split.description
    )


def _summarize_runs(results: dict[str, list[RunResult]], scored_on: str) -> Comparison:
    first_runs = next(iter(results.values()))
    if any(run.labels != first_runs[0].labels for runs in results.values() for run in runs):
        raise TepalError(
            "The runs could not all read the same photos. Check the files named above."
        )
    labels, observations = np.array(first_runs[0].labels), np.array(first_runs[0].observations)
    micro_weights, macro_weights = np.ones(len(labels)), compute_balanced_weights(labels)
    outcomes, variants, differences = {}, {}, []
    for name, runs in results.items():
        outcomes[name] = np.array([run.is_correct for run in runs], float)
        variants[name] = VariantScores(
            top1=outcomes[name].mean(axis=1).tolist(),
            macro_top1=(outcomes[name] @ macro_weights / macro_weights.sum()).tolist(),
            fine_tuned=[run.is_fine_tuned for run in runs],
            looks=[run.subclass_count for run in runs],
        )
    for baseline, variant in _select_pairs(list(results)):
        gains = outcomes[variant] - outcomes[baseline]
        top1, interval = estimate_paired_difference(gains, micro_weights, observations)
        macro_top1, macro_interval = estimate_paired_difference(gains, macro_weights, observations)
        intervals = {"top1": interval, "macro_top1": macro_interval}
        differences.append(PairedDifference(variant, baseline, top1, macro_top1, intervals))
    species_count = len(np.unique(labels))
    return Comparison(scored_on, len(labels), species_count, len(first_runs), variants, differences)


def _select_pairs(names: list[str]) -> list[tuple[str, str]]:
    """Return (baseline, variant) pairs. Among many, a baseline is the PCA variant or the first."""
    if len(names) <= MAX_VARIANTS_FOR_ALL_PAIRS:
        return list(combinations(names, 2))
    pca_names = {name: f"{name.partition(':')[0]}:pca" for name in names}
    pairs = [(pca_names[name] if pca_names[name] in names else names[0], name) for name in names]
    return [(baseline, name) for baseline, name in pairs if baseline != name]
