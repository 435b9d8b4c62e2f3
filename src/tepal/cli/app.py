"""The `tepal` command. Each command imports what it needs when it runs."""

import gc
import io
import logging
import sys
import warnings
from typing import Annotated

import typer

from tepal import TepalError, __version__
from tepal.cli.add import add
from tepal.cli.check import check
from tepal.cli.compare import compare
from tepal.cli.edit import edit
from tepal.cli.embed import embed
from tepal.cli.evaluate import evaluate
from tepal.cli.export import export
from tepal.cli.fetch import fetch
from tepal.cli.identify import identify
from tepal.cli.info import info
from tepal.cli.records import records
from tepal.cli.review import review
from tepal.cli.serve import serve
from tepal.cli.survey import survey
from tepal.cli.train import train
from tepal.utils.errors import summarize_error
from tepal.utils.logging import logger
from tepal.utils.parallel import get_process_rank
from tepal.utils.text import escape_control_characters

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    train,
    identify,
    survey,
    review,
    records,
    evaluate,
    check,
    compare,
    add,
    info,
    edit,
    embed,
    fetch,
    serve,
    export,
):
    app.command()(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"tepal {__version__}")
        raise typer.Exit


@app.callback()
def handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Turn labelled plant photos into a species identifier, and field photos into records."""


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # tqdm.write redraws an active progress bar below the message.
        write = sys.modules["tqdm"].tqdm.write if "tqdm" in sys.modules else print
        write(escape_control_characters(record.getMessage()), file=sys.stderr)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.ERROR if get_process_rank() else logging.INFO)
    warnings.filterwarnings("ignore", module="PIL")  # metadata warnings; errors are still reported
    try:
        app(prog_name="tepal")
    except TepalError as error:
        logger.error("Error: %s", error)
        sys.exit(1)
    except OSError as error:
        logger.error("Error: %s: %s.", error.filename or "output", summarize_error(error))
        sys.exit(1)
    finally:
        _skip_final_collection()


def _skip_final_collection() -> None:
    """Exit without collecting the libraries' reference cycles, which takes time.

    Triton, which timm and torch import, prints each of its objects that is still alive at exit.
    """
    if "triton" not in sys.modules:
        gc.freeze()
