"""`tepal identify`"""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

import tepal
from tepal.cli import options, writers
from tepal.cli.output import print_json
from tepal.datasets.domains import DOMAINS
from tepal.images.coordinates import require_coordinates
from tepal.utils.logging import logger, track_progress
from tepal.utils.text import format_count, format_list


def identify(
    model: options.ModelDirectory,
    photos: Annotated[
        list[Path],
        Argument(
            metavar="PHOTO_OR_FOLDER...",
            help="What to identify. In a table, the photos of an observation get one answer.",
            readable=False,
        ),
    ],
    together: Annotated[bool, Option("--together", help="All the photos show one plant.")] = False,
    top: Annotated[
        int | None,
        Option(min=1, help="How many candidates to list.", show_default="5; in a run file, all"),
    ] = None,
    organ: Annotated[
        list[str] | None,
        Option(help=f"What all photos show or, repeated, each: {', '.join(DOMAINS)}."),
    ] = None,
    reject: Annotated[
        bool, Option(help="In doubt, answer with a genus, a family or unknown.")
    ] = True,
    precision: Annotated[
        float | None,
        Option(
            help="The target for the share of answers that are right.", show_default="the model's"
        ),
    ] = None,
    coverage: options.Coverage = None,
    checklist: options.Checklist = None,
    at: Annotated[
        str | None,
        Option(metavar="LAT,LON", help="Where the plants grow.", show_default="their GPS"),
    ] = None,
    why: Annotated[
        bool, Option("--why", help="Name the matching look and the nearest training photos.")
    ] = False,
    pictures: Annotated[
        Path | None,
        Option(metavar="DIR", help="Save those photos there, and a heat map of each new one."),
    ] = None,
    column: options.ColumnNames = None,
    as_json: Annotated[bool, Option("--json", help="One JSON object a line.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="One CSV row for each answer.")] = False,
    as_run_file: Annotated[bool, Option("--run-file", help="ImageCLEF 2013's format.")] = False,
    device: options.Device = "auto",
    float32: options.Float32 = False,
) -> None:
    """Name the species in photos, or in folders or tables of photos."""
    if as_json + as_csv + as_run_file > 1:
        raise BadParameter("give only one of --json, --csv and --run-file.")
    coordinates = None if at is None else _parse_coordinates(at)
    if not any(map(os.path.lexists, photos)):
        raise tepal.TepalError(f"No such photo or folder: {format_list(photos)}.")
    loaded_model = tepal.load(model, device=device, float32=float32)
    results = loaded_model.identify_each(
        photos,
        top=top or (len(loaded_model.species) if as_run_file else 5),
        organ=organ[0] if organ and len(organ) == 1 else organ,
        together=together,
        reject=reject,
        precision=precision,
        coverage=coverage,
        checklist=checklist,
        at=coordinates,
        why=why or pictures is not None,
        columns=options.parse_columns(column),
    )
    write_result: writers.Writer | None = print_json if as_json else None
    if as_run_file:
        write_result = writers.create_run_file_writer()
    identified_count = skipped_count = 0
    show_progress = sys.stderr.isatty() and not sys.stdout.isatty()  # otherwise the results show it
    for result in track_progress(results, total=None, enabled=show_progress):
        for name, reason in result.skipped or ():
            logger.warning("Skipped %s: %s.", name, reason)
            skipped_count += 1
        if result.error:
            continue
        if write_result is None and as_csv:  # a header is printed only once there is a result
            write_result = writers.create_csv_writer(result, loaded_model)
        write_result = write_result or writers.create_table_writer(loaded_model)
        if pictures is not None:
            writers.save_pictures(loaded_model, result, pictures)
        write_result(result)
        sys.stdout.flush()
        identified_count += len(result.photos)
    if not identified_count:
        raise tepal.TepalError(f"No readable photo in {format_list(photos)}.")
    if skipped_count:
        photo_count = format_count(identified_count, "photo")
        logger.warning("Identified %s and skipped %d.", photo_count, skipped_count)


def _parse_coordinates(text: str) -> tuple[float, float]:
    components = text.split(";") if ";" in text else text.replace(",", " ").split()
    try:
        return require_coordinates(components)
    except tepal.TepalError as error:
        raise BadParameter(str(error), param_hint="--at") from error
