"""`tepal serve`"""

from typing import Annotated

from typer import Option

import tepal
from tepal.cli import options


def serve(
    model: options.ModelDirectory,
    host: Annotated[str, Option(help="0.0.0.0 opens it to the network.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    key: Annotated[
        str | None,
        Option(help="What clients must send as api-key. TEPAL_KEY hides it from other users."),
    ] = None,
    checklist: options.Checklist = None,
    examples: Annotated[
        bool | None,
        Option(
            help="Show clients your private pictures of training photos too, or no pictures.",
            show_default="private ones only without a key",
        ),
    ] = None,
    device: options.Device = "auto",
    float32: options.Float32 = False,
) -> None:
    """Serve a model with Pl@ntNet's API, and the field app."""
    loaded_model = tepal.load(model, device=device, float32=float32)
    tepal.serve(loaded_model, host=host, port=port, key=key, checklist=checklist, examples=examples)
