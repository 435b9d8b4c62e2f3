"""`tepal compare`"""

from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import Annotated

from typer import Argument, Option

import tepal
from tepal.cli import options
from tepal.cli.output import print_result
from tepal.utils.text import format_count


def compare(
    source: options.Source,
    variants: Annotated[
        list[str] | None,
        Argument(
            metavar="[VARIANT]...",
            help="plain, paper, default, paper-plain, frozen, fisher, run1 to run3, table2, "
            "descriptors such as sift:2, or TOML files.",
            show_default="plain paper default",
        ),
    ] = None,
    seeds: Annotated[int, Option(min=1, help="How many runs each variant gets.")] = 3,
    test: Annotated[
        bool, Option(help="Score on the test split. To choose settings, use --no-test.")
    ] = True,
    split_by: options.SplitBy = "observation",
    labels: options.Labels = None,
    column: options.ColumnNames = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A folder for the runs.", show_default="the cache"),
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Settings for all the variants.")
    ] = None,
    backbone: options.BackboneName = None,
    weights: options.Weights = None,
    size: options.ImageSize = None,
    as_json: options.AsJson = False,
    device: options.Device = "auto",
) -> None:
    """Train several variants on the same photos, and tell which differences are real."""
    result = tepal.compare(
        source,
        *([variants] if variants else []),
        seeds=seeds,
        use_test=test,
        split_by=split_by,
        labels=labels,
        columns=options.parse_columns(column),
        folder=output,
        config=config,
        backbone=backbone,
        weights=weights,
        size=size,
        device=device,
        progress=True,
    )
    print_result(result, _format_comparison(result), as_json=as_json)


def _format_comparison(result: "tepal.Comparison") -> Iterator[str]:
    test_set = f"{format_count(result.photos, 'photo')} of {result.species:,} species"
    yield f"{test_set} ({result.scored_on}), {format_count(result.seeds, 'seed')}"
    width = 2 * max(map(len, result.variants)) + 5
    yield ""
    yield f"{'':{width}}  top-1  macro top-1  fine-tuned    looks  macro top-1 by seed"
    for name, runs in result.variants.items():  # `looks` counts the clusters within species
        means = f"{mean(runs.top1):7.2%}{mean(runs.macro_top1):13.2%}"
        cost = f"{f'{sum(runs.fine_tuned)} of {result.seeds}':>12}{mean(runs.looks):9,.0f}"
        yield f"{name:{width}}{means}{cost}  {' '.join(f'{rate:.2%}' for rate in runs.macro_top1)}"
    yield ""
    yield f"{'':{width}}{'top-1':27}{'macro top-1':27}(points, 95% intervals)"
    for difference in result.differences:
        line = f"{difference.variant} - {difference.baseline}".ljust(width)
        for metric, delta in ("top1", difference.top1), ("macro_top1", difference.macro_top1):
            low, high = difference.intervals[metric]
            line += f"{100 * delta:+.2f} ({100 * low:+.2f} to {100 * high:+.2f})".ljust(27)
        yield line + ("better" if low > 0 else "worse" if high < 0 else "no clear difference")
    if result.seeds == 1:
        yield "With one seed, the intervals leave out the luck of training."
