"""`tepal check`"""

from collections.abc import Iterator
from typing import Annotated

from typer import Option

import tepal
from tepal.cli import options
from tepal.cli.output import print_result
from tepal.utils.text import format_count, format_list

MAX_LISTED_FINDINGS = 20


def check(
    source: options.Source,
    quick: Annotated[bool, Option("--quick", help="Do not look for mislabelled photos.")] = False,
    split_by: options.SplitBy = "observation",
    labels: options.Labels = None,
    column: options.ColumnNames = None,
    backbone: options.BackboneName = None,
    as_json: options.AsJson = False,
    device: options.Device = "auto",
) -> None:
    """Find broken files, duplicates, leaks, typos and wrong labels in a collection."""
    result = tepal.check(
        source,
        quick=quick,
        split_by=split_by,
        labels=labels,
        columns=options.parse_columns(column),
        backbone=backbone,
        device=device,
        progress=True,
    )
    print_result(result, _format_audit(result), as_json=as_json)


def _format_audit(result: "tepal.Audit") -> Iterator[str]:
    splits = ", ".join(f"{count:,} {split}" for split, count in result.splits.items())
    yield f"{format_count(result.photos, 'photo')} of {len(result.species):,} species ({splits})"
    if result.unlabelled:
        yield f"With no species: {result.unlabelled:,}"
    if result.without_file:
        yield f"With no file, and so not looked at: {result.without_file:,}. See tepal fetch."
    yield ""
    yield "Training photos  species"
    yield from (f"{count_range:15}{count:9,}" for count_range, count in result.tail.items())

    counts = result.species
    duplicate_lines: dict[bool, list[str]] = {True: [], False: []}  # by whether the labels conflict
    for group in result.duplicates:
        photos = _format_photos(group.photos, group.species)
        duplicate_lines[group.conflicting].append(f"{'exact' if group.exact else 'near':6}{photos}")
    findings = {
        "Unreadable files": [f"{name}: {reason}" for name, reason in result.unreadable.items()],
        "Species only in the test split": result.untrained_species,
        "Names read as one": [
            f"{name}: {', '.join(variants)}" for name, variants in result.merged_names.items()
        ],
        "Names that look alike": [
            " and ".join(f"{name} ({format_count(counts[name], 'photo')})" for name in pair)
            for pair in result.look_alike_names
        ],
        "Duplicates with conflicting labels": duplicate_lines[True],
        "Other duplicates": duplicate_lines[False],
        "Leaks between splits": [
            f"{leak.reason:12}{_format_photos(leak.photos, leak.splits)}" for leak in result.leaks
        ],
        "Probably mislabelled": [
            f"{suspect.photo}: {suspect.species}, "
            f"but looks like {suspect.suggested} ({suspect.probability:.0%})"
            for suspect in result.mislabelled or []
        ],
    }
    yield ""
    for title, lines in findings.items():
        is_skipped = title == "Probably mislabelled" and result.mislabelled is None
        yield f"{title}: {'not checked' if is_skipped else f'{len(lines):,}' if lines else 'none'}"
        yield from (f"  {line}" for line in lines[:MAX_LISTED_FINDINGS])
        if len(lines) > MAX_LISTED_FINDINGS:
            yield f"  and {len(lines) - MAX_LISTED_FINDINGS:,} more, which --json lists"


def _format_photos(paths: list[str], labels: list[str]) -> str:
    """List `paths` with their species or split `labels`, starting with one photo of each label."""
    first_indices = {labels.index(label) for label in set(labels)}
    order = sorted(range(len(paths)), key=lambda index: index not in first_indices)
    return format_list([f"{paths[index]} ({labels[index]})" for index in order])
