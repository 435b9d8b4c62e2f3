"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from tepal.backbones.quality import Quality
from tepal.backbones.registry import DEFAULT_BACKBONE, SHORT_NAMES
from tepal.datasets.source_types import LabelLocation
from tepal.images.limits import IMAGE_SIZES

EXAMPLES_HELP = "Store small pictures and credits of all training photos in the model, or of none."

ModelDirectory = Annotated[
    Path, Argument(metavar="MODEL", help="The folder that train wrote.", readable=False)
]
Source = Annotated[
    Path,
    Argument(
        metavar="SOURCE",
        help="A folder for each species in a folder, a table with path and species, or an export.",
        readable=False,
    ),
]
QualityName = Annotated[
    Quality | None,
    Option(
        help="fast takes seconds; best is the most accurate; auto fits the number of photos.",
        show_default="auto",
    ),
]
BackboneName = Annotated[
    str | None,
    Option(
        "--backbone",
        help=f"{', '.join(SHORT_NAMES)}, a timm name, or local weights.",
        show_default=f"{DEFAULT_BACKBONE}, unless --quality chooses another",
    ),
]
Weights = Annotated[Path | None, Option(help="A checkpoint to use in place of the backbone's own.")]
ImageSize = Annotated[
    int | None,
    Option(
        min=IMAGE_SIZES[0],
        max=IMAGE_SIZES[-1],
        help="The size at which photos are read, in pixels.",
    ),
]
Labels = Annotated[
    LabelLocation | None,
    Option(help="Where a folder of photos names their species.", show_default="folders"),
]
ColumnNames = Annotated[
    list[str] | None,
    Option("--column", metavar="FIELD=NAME", help="What a table calls a field, as in path=Foto."),
]
SplitBy = Annotated[
    Literal["observation", "observer", "date"],
    Option(help="What must stay on one side of a split, beside duplicates."),
]
Coverage = Annotated[
    float | None, Option(help="Make short lists that hold the true species this often, as in 0.95.")
]
Checklist = Annotated[
    Path | None, Option(metavar="FILE", help="Only the species of this local flora.")
]
OutputModel = Annotated[
    Path, Option("--output", "-o", metavar="MODEL", help="The model folder to write.")
]
Force = Annotated[
    bool, Option("--force", help="Replace a model even if most of its species would be lost.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Float32 = Annotated[
    bool, Option("--float32", help="Run the backbone in full precision: several times slower.")
]


def parse_columns(assignments: list[str] | None) -> dict[str, str]:
    """Return the column names by field, from the FIELD=NAME values of `--column`."""
    columns = {}
    for assignment in assignments or []:
        field, separator, name = assignment.partition("=")
        if not separator:
            raise BadParameter(f"--column takes FIELD=NAME, not {assignment!r}.")
        columns[field.lower()] = name
    return columns
