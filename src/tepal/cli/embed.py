"""`tepal embed`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tepal
from tepal.cli import options
from tepal.cli.output import print_lines
from tepal.utils.text import format_count


def embed(
    model: options.ModelDirectory,
    photos: Annotated[
        list[Path],
        Argument(metavar="PHOTO_OR_FOLDER...", help="Photos, folders or tables.", readable=False),
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE.npz", help="The file to write.")
    ],
    column: options.ColumnNames = None,
    device: options.Device = "auto",
    float32: options.Float32 = False,
) -> None:
    """Write the vectors of photos, with their file names, for NumPy."""
    from tepal.model import embedding

    embeddings = embedding.embed(
        tepal.load(model, device=device, float32=float32),
        photos,
        output,
        columns=options.parse_columns(column),
        progress=True,
    )
    photo_count, width = embeddings.vectors.shape
    print_lines([f"Saved {output}: {format_count(photo_count, 'vector')} of {width:,} values."])
