"""`tepal review`"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tepal


def review(
    survey: Annotated[
        Path, Argument(metavar="SURVEY", help="The folder that survey wrote.", readable=False)
    ],
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8001,
) -> None:
    """Check a survey's records in the browser: confirm, correct, split and merge them."""
    tepal.review(survey, port=port, open_browser=sys.stdout.isatty())
