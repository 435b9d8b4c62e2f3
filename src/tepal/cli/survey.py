"""`tepal survey`"""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from tepal.cli import options
from tepal.cli.output import print_lines
from tepal.utils.text import format_count

if TYPE_CHECKING:
    from tepal.surveys.ingest import SurveyUpdate
    from tepal.surveys.records import Record


def survey(
    model: options.ModelDirectory,
    photos: Annotated[
        list[Path],
        Argument(
            metavar="PHOTO_OR_FOLDER...",
            help="The field photos, or a notebook that the app exported.",
            readable=False,
        ),
    ],
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="SURVEY", help="The survey folder to create or update."),
    ],
    time_zone: Annotated[
        str | None,
        Option(metavar="ZONE", help="That of photos that record none: +02:00 or Europe/Paris."),
    ] = None,
    precision: Annotated[
        float | None,
        Option(
            help="The target for the share of answers that are right.",
            show_default="the previous run's, or the model's",
        ),
    ] = None,
    checklist: options.Checklist = None,
    no_checklist: Annotated[
        bool, Option("--no-checklist", help="Drop the checklist of the previous run.")
    ] = False,
    device: options.Device = "auto",
    float32: options.Float32 = False,
) -> None:
    """Group field photos by plant, and store each plant as a record to review."""
    from tepal.surveys import ingest

    if checklist and no_checklist:
        raise BadParameter("Give either --checklist or --no-checklist.")
    with ingest.survey(
        model,
        photos,
        output,
        time_zone=time_zone,
        precision=precision,
        checklist=False if no_checklist else checklist,
        device=device,
        float32=float32,
        progress=True,
    ) as result:
        lines = [*_format_update(result.update), *_format_records(result.list_records(), output)]
    print_lines(lines)


def _format_update(update: "SurveyUpdate") -> Iterator[str]:
    new_photos = format_count(update.new_photo_count, "photo")
    yield f"Added {new_photos} and {format_count(update.new_record_count, 'record')}."
    if update.updated_count:
        yield f"Updated {format_count(update.updated_count, 'record')} from the notebook."
    if update.moved_count:
        yield f"Found {format_count(update.moved_count, 'photo')} at a new path."
    if update.copy_count:
        yield f"Left out {format_count(update.copy_count, 'duplicate')}."
    if update.skipped_count:
        yield f"Skipped {format_count(update.skipped_count, 'unreadable file')}."
    if update.identified_count:
        records = format_count(update.identified_count, "record")
        yield f"Identified {records} again, which changed {update.changed_count:,} of the answers."


def _format_records(records: "list[Record]", output: Path) -> Iterator[str]:
    states = Counter(record.state for record in records)
    yield (
        f"{output} has {format_count(len(records), 'record')}: {states['unreviewed']:,} to review, "
        f"{states['confirmed']:,} confirmed, {states['rejected']:,} rejected."
    )
    records = [record for record in records if record.state != "rejected"]
    ranks = Counter(record.taxon.rank for record in records)
    counts = {
        "named as a species": ranks["species"],
        "named as a genus or family": ranks["genus"] + ranks["family"],
        "unknown": ranks["unknown"],
        "without a time": sum(record.time is None for record in records),
        "without a time zone (see --time-zone)": sum(
            record.time is not None and record.time.tzinfo is None for record in records
        ),
        "without a position": sum(record.coordinates is None for record in records),
    }
    yield from (f"{count:7,} {title}" for title, count in counts.items() if count)
    name = shlex.quote(str(output))
    command = f"review {name}" if states["unreviewed"] else f"records {name} -o records.xlsx"
    yield f"Next: tepal {command}"
