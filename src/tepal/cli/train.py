"""`tepal train`"""

from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import BadParameter, Option

import tepal
from tepal.cli import options
from tepal.cli.output import print_lines
from tepal.cli.summary import format_model_summary
from tepal.methods.options import TrainingOptions
from tepal.methods.registry import get_method, list_method_names
from tepal.utils.parallel import get_process_rank


def _check_method_name(name: str) -> str:
    try:
        return get_method(name).name
    except tepal.TepalError as error:
        raise BadParameter(str(error)) from error


def train(
    source: options.Source,
    output: options.OutputModel,
    method: Annotated[
        str,
        Option(
            metavar=f"<{'|'.join(list_method_names())}>",
            callback=_check_method_name,
            help="frozen is quick; fgdcc also trains the backbone; fisher needs no backbone.",
        ),
    ] = TrainingOptions.method,
    preset: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="default; paper, for fgdcc; "
            "or run1, run2 (routes by background), run3 (by organ).",
        ),
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Settings that change the preset.")
    ] = None,
    quality: options.QualityName = None,
    backbone: options.BackboneName = None,
    weights: options.Weights = None,
    size: options.ImageSize = None,
    subclasses: Annotated[
        Literal["auto", "off"] | None,
        Option(help="Whether a species may have several looks.", show_default="auto"),
    ] = None,
    seed: Annotated[
        int, Option(min=0, help="The same seed gives the same model.")
    ] = TrainingOptions.seed,
    split_by: options.SplitBy = TrainingOptions.split_by,
    precision: Annotated[
        float, Option(help="The target for the share of answers that are right.")
    ] = TrainingOptions.precision,
    background: Annotated[
        Path | None,
        Option(metavar="SOURCE", help="Photos of other plants, which the model should reject."),
    ] = None,
    labels: options.Labels = None,
    names: Annotated[
        Path | None, Option(metavar="TABLE", help="Common names and synonyms of the species.")
    ] = None,
    column: options.ColumnNames = None,
    run_folder: Annotated[
        Path | None,
        Option(help="Where fgdcc keeps checkpoints and curves.", show_default="MODEL.run"),
    ] = None,
    examples: Annotated[
        bool | None, Option(help=options.EXAMPLES_HELP, show_default="those with an open licence")
    ] = None,
    force: options.Force = False,
    device: options.Device = TrainingOptions.device,
    float32: options.Float32 = False,
) -> None:
    """Train an identifier on labelled photos."""
    arguments: dict[str, Any] = locals() | {"progress": True}
    arguments["columns"] = options.parse_columns(column)
    training_options = TrainingOptions(
        **{field.name: arguments[field.name] for field in fields(TrainingOptions)}
    )

    from tepal.cli.saving import save_with_fallback_directory
    from tepal.model.directory import check_model_output, read_revision
    from tepal.model.overwrite import check_species_overlap
    from tepal.training.train import read_training_records, train_on_records

    check_model_output(output)
    initial_revision = read_revision(output)  # the manifest's hash, to detect a concurrent update
    if "run_folder" in get_method(method).supported_options:
        run_directory = run_folder or Path(f"{output.resolve()}.run")
        if run_directory.resolve().is_relative_to(output.resolve()):
            raise tepal.TepalError(f"--run-folder must lie outside the model's directory {output}.")
        training_options = replace(training_options, run_folder=run_directory)
    records = read_training_records(training_options, source)
    if not force:
        check_species_overlap(output, {record.species for record in records})
    model = train_on_records(records, training_options)
    if not get_process_rank():
        save_with_fallback_directory(model, output, initial_revision, force=force)
        print_lines(format_model_summary(model, output))
