"""Extend a trained model with more photos or species."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from tepal.calibration.exemplars import should_cache_pictures
from tepal.datasets.readers.columns import Columns
from tepal.datasets.records import PhotoRecord
from tepal.datasets.source import get_source_name, read_source, select_training_records
from tepal.datasets.source_types import LabelLocation, Source
from tepal.datasets.taxonomy.similar_names import find_similar_names
from tepal.features.label_conflicts import resolve_label_conflicts
from tepal.features.training_set import build_training_set, require_two_species
from tepal.methods.base import TrainingResult
from tepal.methods.registry import list_methods
from tepal.model.model import Model, load
from tepal.model.parts import ModelParts
from tepal.model.private_index import PrivatePhoto
from tepal.model.sharing import get_picture_policy
from tepal.surveys.database import is_survey
from tepal.surveys.labelled_photos import read_confirmed_photos, read_photo_labels
from tepal.surveys.reader import SurveyReader
from tepal.training.assembly import assemble_model
from tepal.training.background import read_background_file
from tepal.training.merging import merge_training_sets
from tepal.training.renames import find_renames, find_survey_renames, rename_records
from tepal.training.survey_corrections import SurveyCorrections
from tepal.training.suspects import warn_about_label_noise
from tepal.training.training_file import read_training_set
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_alternatives, format_list


def add(
    model: Model | str | os.PathLike[str],
    source: Source | SurveyReader,
    *,
    labels: LabelLocation | None = None,
    columns: Columns | None = None,
    examples: bool | None = None,
    progress: bool = False,
) -> Model:
    """Return a new model with more photos or species. The earlier photos are not needed.

    Args:
        model: A model of the method `frozen` (no fine-tuning), or its directory.
        source: Labelled photos, as in `tepal.train`, or a survey or its directory. Of a survey,
            only the records that a person has confirmed as a species are used, and photos that
            were added from it before are relabelled or removed as their records have changed.
        labels: Where a directory has its species, as in `tepal.train`.
        columns: A table's column name for each field, such as `{"path": "Foto"}`.
        examples: Whether to store a picture (small JPEG) of training photos, as in `train`, but
            None stores no picture if `model` was made to store none.
        progress: Whether to show a progress bar on standard error.
    """
    model = model if isinstance(model, Model) else load(model)
    source = source.path if isinstance(source, SurveyReader) else source
    records = read_new_records(model, source, columns, labels)
    return add_records(
        model, records, get_source_name(source), examples=examples, progress=progress
    )


def read_new_records(
    model: Model, source: Source, columns: Columns | None, labels: LabelLocation | None
) -> list[PhotoRecord]:
    """Check that `model` can be extended, and read `source` with the model's species names."""
    parts = model.parts  # its stored components
    if not parts.method.supports_refit:
        names = format_alternatives(
            method.name for method in list_methods() if method.supports_refit
        )
        raise TepalError(
            f"Only a {names} model can be added to, not one of {parts.method.name}. Train again."
        )
    if parts.training_file is None:
        raise TepalError("An earlier Tepal made this model, without what add needs. Train again.")
    if isinstance(source, str | os.PathLike) and is_survey(Path(source)):
        if columns or labels:
            raise TepalError(f"{source} is a survey, which needs no --column or --labels.")
        records = read_confirmed_photos(Path(source))
    elif not (records := select_training_records(read_source(source, columns, labels))):
        raise TepalError(
            f"{get_source_name(source)} has no labelled training photos. "
            "Give each species a directory."
        )
    return parts.taxonomy.normalize_records(records)


def add_records(
    model: Model,
    records: list[PhotoRecord],
    source: str | os.PathLike[str],
    *,
    examples: bool | None,
    progress: bool,
) -> Model:
    """Refit `model` with the `records` that `read_new_records` read from `source`."""
    parts, encoder, settings = model.parts, model.encoder, model.parts.settings
    assert parts.training_file
    stored_set = read_training_set(parts.training_file, parts.taxonomy)
    corrections = None
    if is_survey(Path(source)):
        labels = read_photo_labels(Path(source))
        renames = find_survey_renames(parts, stored_set, Path(source), labels)
        records = rename_records(records, renames)
        corrections = SurveyCorrections.find(labels, stored_set, parts.taxonomy, renames)
        if not (records or corrections):
            raise TepalError(
                f"{source} has no record that is confirmed as a species. "
                "Confirm some with tepal review."
            )
    _log_new_species({record.species for record in records}, parts)
    cache_pictures = should_cache_pictures(records)
    encode = partial(encoder.encode_files, progress=progress, cache_pictures=cache_pictures)
    training_set = replace(stored_set, grouping_width=encoder.grouping_width)
    del stored_set
    if records:
        new_set = build_training_set(
            encode,
            records,
            source,
            device=encoder.device,
            split_by="observation",
            known_species=model.species,
            keep_conflicts=True,  # they may involve the stored photos
        )
        training_set = merge_training_sets(training_set, new_set)
    if corrections:
        training_set = corrections.apply(training_set, parts.taxonomy)
    require_two_species(source, training_set.photo_counts, "relabelled")
    training_set = resolve_label_conflicts(training_set)
    fit = parts.method.refit(training_set, parts.domains.routing, settings)
    warn_about_label_noise(fit, "tepal info MODEL")
    # "all" is not inherited: whoever chose it did not choose for the new photos.
    policy = get_picture_policy(examples, "none" if parts.picture_policy == "none" else "open")
    pictures = parts.stored_and_private_pictures if examples else parts.stored_pictures
    known_pictures = {photo_id: PrivatePhoto(picture) for photo_id, picture in pictures.items()}
    background_file = parts.background_file  # photos of other plants, to reject
    extended_model = assemble_model(
        TrainingResult(encoder, training_set, fit),
        settings,
        known_pictures=known_pictures | parts.unsaved_photos,
        picture_policy=policy,
        preferred_ids=parts.stored_and_private_pictures,
        background_photos=read_background_file(background_file) if background_file else None,
    )
    extended_model.parts.revisions.update(parts.revisions)  # manifest hashes, to detect conflicts
    return extended_model


def _log_new_species(source_species: set[str], parts: ModelParts) -> None:
    model_species = set(parts.taxonomy.species)
    if not (new_species := source_species - model_species):
        return
    logger.info("New to the model: %s.", format_list(sorted(new_species), max_count=20))
    for pair in find_renames(parts, new_species).items():
        logger.warning(
            "%r was renamed to %r, and now becomes a second species. If they are one plant, "
            "merge them with tepal edit --rename.",
            *pair,
        )
    for pair in find_similar_names(source_species | model_species):
        if new_species.intersection(pair):
            logger.warning(
                "%r and %r look alike, but become two species. Check the spelling.", *pair
            )
