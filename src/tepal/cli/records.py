"""`tepal records`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tepal.cli.output import print_lines
from tepal.surveys.exporters.formats import Licence, RecordFormat
from tepal.utils.text import format_count


def records(
    survey: Annotated[
        Path, Argument(metavar="SURVEY", help="The folder that survey wrote.", readable=False)
    ],
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="FILE", help="The file, or for inaturalist a new folder."),
    ],
    format: Annotated[
        RecordFormat | None,
        Option(help="dwca is a Darwin Core archive.", show_default="by the suffix of FILE"),
    ] = None,
    confirmed: Annotated[
        bool | None,
        Option(
            "--confirmed/--unconfirmed",
            help="Write only confirmed records, or unreviewed ones too.",
            show_default="confirmed for dwca and inaturalist",
        ),
    ] = None,
    obscure: Annotated[
        Path | None,
        Option(metavar="LIST", help="Coarsen the positions and dates of the taxa in this file."),
    ] = None,
    observer: Annotated[
        str, Option(metavar="NAME", help="Who made and confirmed the records, for dwca.")
    ] = "",
    title: Annotated[str, Option(help="The title of the data set, for dwca.")] = "",
    licence: Annotated[Licence | None, Option(help="That of the data set, for dwca.")] = None,
) -> None:
    """Write a survey's records as a table, a map, an archive or an upload."""
    from tepal.surveys.exporters import export

    result = export.records(
        survey,
        output,
        format=format,
        confirmed=confirmed,
        obscure=obscure,
        observer=observer,
        title=title,
        licence=licence,
        progress=True,
    )
    model_count = result.record_count - result.confirmed_count
    line = (
        f"Wrote {output}: {format_count(result.record_count, 'record')}, "
        f"{result.confirmed_count:,} identified by a person and {model_count:,} by the model"
    )
    print_lines([f"{line}; {result.obscured_count:,} obscured." if obscure else f"{line}."])
