"""Train a model on a source of labelled photos."""

import inspect
import os
import shlex
from collections.abc import Callable
from typing import Concatenate, Protocol, get_type_hints

from tepal.datasets.name_table import NameTable
from tepal.datasets.readers.columns import Columns
from tepal.datasets.readers.memory_table import MEMORY_TABLE_NAME
from tepal.datasets.records import PhotoRecord
from tepal.datasets.source import get_source_name, read_source, select_training_records
from tepal.datasets.source_types import Source
from tepal.datasets.split_groups import SplitBy, get_group_keys
from tepal.features.training_set import require_two_species
from tepal.methods.options import FitOptions, TrainingOptions
from tepal.methods.resolution import resolve_options
from tepal.model.model import Model
from tepal.model.sharing import get_picture_policy
from tepal.training.assembly import assemble_model, build_taxonomy
from tepal.training.background import (
    encode_background,
    read_background_records,
    read_fetched_background,
)
from tepal.training.suspects import warn_about_label_noise


class _TrainFunction[**P](Protocol):
    def __call__(self, source: Source, *args: P.args, **kwargs: P.kwargs) -> Model: ...


def _define_train[**P](
    create_options: Callable[Concatenate[str | os.PathLike[str], P], TrainingOptions],
) -> _TrainFunction[P]:
    """Return `tepal.train` with the signature and the parameter docs of `create_options`."""

    def train(source: Source, *args: P.args, **kwargs: P.kwargs) -> Model:
        """Train an identifier on labelled photos, without their test split, and return it."""
        options = create_options(get_source_name(source), *args, **kwargs)
        return train_on_records(read_training_records(options, source), options)

    _, separator, parameter_docs = (inspect.getdoc(create_options) or "").partition("\n")
    train.__doc__ = f"{train.__doc__}{separator}{parameter_docs}"
    train.__qualname__ = train.__name__
    signature = inspect.signature(create_options)
    source_parameter, *parameters = signature.parameters.values()
    signature = signature.replace(
        parameters=[source_parameter.replace(annotation=Source), *parameters],
        return_annotation=Model,
    )
    train.__signature__ = signature  # type: ignore[attr-defined]
    # The module of `TrainingOptions` imports these two types only for type checking.
    type_hints = get_type_hints(create_options, localns={"Columns": Columns, "SplitBy": SplitBy})
    train.__annotations__ = {name: type_hints[name] for name in signature.parameters}
    train.__annotations__ |= {"source": Source, "return": Model}
    return train


train = _define_train(TrainingOptions)


def read_training_records(options: TrainingOptions, source: Source) -> list[PhotoRecord]:
    """Check `options`, and return the records of `source` that training uses."""
    resolve_options(options)  # an invalid setting should not wait for a large source to be read
    name_table = None if options.names is None else NameTable(options.names)
    records = select_training_records(read_source(source, options.columns, options.labels))
    require_two_species(options.source, {record.species for record in records}, "labelled")
    return name_table.apply(records) if name_table else records


def train_on_records(
    records: list[PhotoRecord], options: TrainingOptions, *, create_pictures: bool = True
) -> Model:
    """Train a model on `records`, which have at least two species.

    Args:
        records: The training photos. `options.source` only names their origin in messages.
        options: The options of the run.
        create_pictures: Whether to make small JPEGs of training photos. Scoring needs none.
    """
    method, config = resolve_options(options)
    get_group_keys(records, options.split_by)  # an invalid date fails before any photo is read
    background_records = []  # photos of other plants, which the model learns to reject
    if options.background is not None:
        background_records = read_background_records(
            options.background, build_taxonomy(records), options.labels
        )
    else:
        background_records = read_fetched_background(options.source, records)
    fit_options = FitOptions(**vars(options), background_photo_count=len(background_records))
    result = method.fit(records, fit_options, config)
    warn_about_label_noise(result.fit, _format_check_command(options))
    settings = {
        "method": method.name,
        "seed": int(options.seed),
        "engine": result.encoder.engine_name,
        "precision": float(options.precision),
        "split_by": options.split_by,
    }
    background_photos = None
    if background_records:
        background_photos = encode_background(
            result.encoder, background_records, progress=options.progress
        )
    return assemble_model(
        result,
        settings,
        known_pictures={} if create_pictures else None,
        picture_policy=get_picture_policy(options.examples),
        background_photos=background_photos,
    )


def _format_check_command(options: TrainingOptions) -> str:
    """Return the command that checks the source of `options`."""
    if options.source == MEMORY_TABLE_NAME:
        return "tepal.check(source)"
    arguments = ["tepal", "check", os.fspath(options.source)]
    if options.labels:
        arguments += ["--labels", options.labels]
    for field, heading in (options.columns or {}).items():
        arguments += ["--column", f"{field}={heading}"]
    return shlex.join(arguments)
