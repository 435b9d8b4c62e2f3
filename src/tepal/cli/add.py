"""`tepal add`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tepal
from tepal.cli import options
from tepal.cli.output import print_lines
from tepal.cli.summary import format_model_summary
from tepal.utils.logging import logger
from tepal.utils.text import format_count

MAX_LISTED_SPECIES = 20


def add(
    model: options.ModelDirectory,
    source: Annotated[
        Path,
        Argument(
            metavar="SOURCE",
            help="Labelled photos as for train, or a survey's confirmed records.",
            readable=False,
        ),
    ],
    output: options.OutputModel,
    labels: options.Labels = None,
    column: options.ColumnNames = None,
    examples: Annotated[
        bool | None,
        Option(
            help=options.EXAMPLES_HELP,
            show_default="those with an open licence, unless MODEL has --no-examples",
        ),
    ] = None,
    force: options.Force = False,
    device: options.Device = "auto",
    float32: options.Float32 = False,
) -> None:
    """Add photos or species to a frozen model, without its old photos."""
    from tepal.cli.saving import load_for_update, save_with_fallback_directory
    from tepal.model.overwrite import check_species_overlap
    from tepal.training.add import add_records, read_new_records

    with load_for_update(model, output, device=device, float32=float32) as (base_model, revision):
        records = read_new_records(base_model, source, options.parse_columns(column), labels)
        if not force:
            check_species_overlap(
                output, {*base_model.species, *(record.species for record in records)}
            )
        new_model = add_records(base_model, records, source, examples=examples, progress=True)
        save_with_fallback_directory(new_model, output, revision, force=force)
        if examples is None:
            _log_omitted_pictures(base_model, output)
    print_lines([*_format_changes(base_model, new_model), *format_model_summary(new_model, output)])


def _format_changes(base_model: "tepal.Model", new_model: "tepal.Model") -> Iterator[str]:
    """Yield the species whose number of photos changed, and the earlier accuracy."""
    old_counts, new_counts = base_model.parts.photo_counts, new_model.parts.photo_counts
    changes = {
        name: new_counts.get(name, 0) - old_counts.get(name, 0) for name in old_counts | new_counts
    }
    names = sorted(
        filter(changes.get, changes),
        key=lambda name: (name in old_counts, -abs(changes[name]), name),
    )
    yield f"Changed the photos of {format_count(len(names), 'species')}{':' if names else '.'}"
    for name in names[:MAX_LISTED_SPECIES]:
        status = "" if name in old_counts else " (new)"
        yield f"{changes[name]:+7,} {name}{status if name in new_counts else ' (removed)'}"
    if len(names) > MAX_LISTED_SPECIES:
        yield f"        and {len(names) - MAX_LISTED_SPECIES:,} more"
    if base_model.estimate:
        yield f"Estimated accuracy before: {base_model.estimate.top1:.1%} of photos."


def _log_omitted_pictures(base_model: "tepal.Model", output: Path) -> None:
    """Log how many of `base_model`'s training JPEGs `output` omits for their licence."""
    from tepal.model.serialization import read_model

    saved_parts = read_model(output)  # its exemplars are the training photos that it stores
    retained_ids = base_model.parts.stored_pictures.keys() & saved_parts.exemplar_ids
    if omitted_ids := retained_ids - saved_parts.stored_pictures.keys():
        logger.info(
            "The model no longer holds %s without an open licence. --examples keeps them.",
            format_count(len(omitted_ids), "picture"),
        )
