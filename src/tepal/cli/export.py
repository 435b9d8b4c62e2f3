"""`tepal export`"""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

import tepal
from tepal.cli import options
from tepal.cli.output import print_lines
from tepal.utils.text import format_count


def export(
    model: options.ModelDirectory,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE.onnx", help="The ONNX file to write.")
    ] = None,
    app: Annotated[
        Path | None, Option(metavar="DIR", help="The folder of an offline web app to write.")
    ] = None,
    examples: Annotated[
        bool | None,
        Option(
            help="Put every picture of a training photo in the app, or none.",
            show_default="those with an open licence",
        ),
    ] = None,
) -> None:
    """Write a model as an offline web app, or as one ONNX file."""
    if app and not output:
        _write_app(model, app, examples)
    elif output and not app:
        if examples is not None:
            raise BadParameter("--examples and --no-examples need --app: a file has no pictures.")
        _write_onnx_file(model, output)
    else:
        raise BadParameter("Give either --app DIR or -o FILE.onnx.")


def _write_app(model: Path, directory: Path, examples: bool | None) -> None:
    result = tepal.export_app(model, directory, examples=examples)
    species, pictures = (
        format_count(result.species_count, "species"),
        format_count(result.picture_count, "example picture"),
    )
    lines = [f"Saved {directory}: {result.byte_count / 1e6:,.1f} MB, {species}, {pictures}."]
    if examples is None and not result.picture_count:
        lines.append("No picture has an open licence. If you may publish them, add --examples.")
    print_lines([*lines, "Put it on a static HTTPS host. After one visit, it works offline."])


def _write_onnx_file(model: Path, output: Path) -> None:
    result = tepal.export(model, output)
    print_lines([f"Saved {output}: {output.stat().st_size / 1e6:,.1f} MB."])
    print(
        f"It agrees with identify on {result.agreeing} of {result.photos} pictures, "
        f"with probabilities within {result.largest_difference:.4f}."
    )
