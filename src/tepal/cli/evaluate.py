"""`tepal evaluate`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

import tepal
from tepal.cli import options
from tepal.cli.output import print_result
from tepal.utils.text import format_count


def evaluate(
    model: options.ModelDirectory,
    source: options.Source,
    k: Annotated[int, Option("--k", min=1, help="The list length for average-k.")] = 5,
    coverage: options.Coverage = None,
    report: Annotated[
        Path | None, Option(metavar="DIR", help="Write a page about the results there.")
    ] = None,
    labels: options.Labels = None,
    column: options.ColumnNames = None,
    as_json: options.AsJson = False,
    device: options.Device = "auto",
    float32: options.Float32 = False,
) -> None:
    """Score a model on the test split, or on photos it was not trained on."""
    result = tepal.evaluate(
        tepal.load(model, device=device, float32=float32),
        source,
        k=k,
        coverage=coverage,
        report=report,
        labels=labels,
        columns=options.parse_columns(column),
        progress=True,
    )
    print_result(result, _format_evaluation(result), as_json=as_json)


def _format_evaluation(result: "tepal.Evaluation") -> Iterator[str]:
    def format_metric(name: str) -> str:
        low, high = result.intervals[name]
        return f"{getattr(result, name):7.2%} ({100 * low:.1f} to {100 * high:.1f})"

    photo_count = format_count(result.photos, "photo")
    yield f"{photo_count} of {result.species:,} species, with 95% intervals"
    yield ""
    yield f"{'':19}{'of all photos':26}for the average species (macro)"
    for title, name in ("Top-1", "top1"), ("Top-5", "top5"), (f"Average-{result.k}", "average_k"):
        yield f"{title:18}{format_metric(name):26}{format_metric(f'macro_{name}')}"
    yield f"{'ImageCLEF score':18}{format_metric('imageclef_score')}"
    yield f"{'Calibration error':18}{result.ece:7.2%}"
    if fused := result.by_observation:  # with the photos of each plant combined
        yield (
            f"{'By observation':18}{fused.top1:7.2%} of {fused.observations:,} "
            f"(macro {fused.macro_top1:.2%}, calibration error {fused.ece:.2%})"
        )
    if short_lists := result.short_lists:
        length = f"{short_lists.mean_length:.2f} on average"
        yield f"{'Short lists':18}{short_lists.covered:7.2%} hold the species, among {length}"
    yield ""
    yield f"{'Answer':18}  photos   right"
    for rank, rate in result.answers.items():
        if rate.share:
            precision = "" if rate.right is None else f"{rate.right:8.1%}"
            yield f"{rank:18}{rate.share:8.1%}{precision}"
    for title, subsets in (
        ("Training photos", result.by_frequency),
        ("Organ", result.by_organ),
        ("Background", result.by_background),
    ):
        if subsets:
            yield ""
            yield f"{title:18} species  photos   top-1   top-5  macro top-1  ImageCLEF"
        for name, subset in subsets.items():
            counts = f"{subset.species:8,}{subset.photos:8,}"
            accuracies = f"{subset.top1:8.1%}{subset.top5:8.1%}{subset.macro_top1:13.1%}"
            yield f"{name:18}{counts}{accuracies}{subset.imageclef_score:11.1%}"
    if result.missing_species:
        yield ""
        yield f"Not scored: {len(result.missing_species):,} species that the model lacks."
        yield f"With their photos counted as wrong, top-1 is {result.top1_with_missing:.2%}."
        for name, count in result.missing_species.items():
            yield f"  {name} ({format_count(count, 'photo')})"
