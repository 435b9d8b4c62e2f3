"""Create a survey from field photos, or update one."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Literal

from tepal.datasets.checklist import Checklist
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.images.files import find_photos
from tepal.model.model import load
from tepal.model.predictor import Predictor
from tepal.surveys.database import create_database, is_survey
from tepal.surveys.identifier import RecordIdentifier
from tepal.surveys.notebooks.archives import separate_notebooks
from tepal.surveys.notebooks.extraction import ExtractedPlant, PhotoExtractor
from tepal.surveys.notebooks.importing import PlantImporter
from tepal.surveys.photo_files import UPLOAD_MARKER_NAME
from tepal.surveys.reader import SurveyReader
from tepal.surveys.scanning import PhotoScanner
from tepal.surveys.store import Survey
from tepal.surveys.time_zones import parse_time_zone
from tepal.surveys.updating import RecordUpdater
from tepal.utils.directories import lock_directory
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.outputs import check_output_path
from tepal.utils.parallel import limit_blas_threads
from tepal.utils.text import format_count, format_list

type PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class SurveyUpdate:
    """What one run did."""

    new_photo_count: int
    new_record_count: int
    moved_count: int  # known photos that were found at another path
    copy_count: int  # files with the same image as another file
    skipped_count: int  # unreadable files
    identified_count: int  # existing records that were identified again
    changed_count: int  # those of them that have another answer
    updated_count: int  # existing records that a notebook changed


class UpdatedSurvey(Survey):
    """A `Survey`, with the `update` that `tepal.survey` made to it."""

    update: SurveyUpdate


def survey(
    model: PathLike,
    photos: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    time_zone: str | None = None,
    precision: float | None = None,
    checklist: Checklist | Literal[False] | None = None,
    device: str = "auto",
    float32: bool = False,
    progress: bool = False,
) -> UpdatedSurvey:
    """Group field photos into observations (the photos of one plant), and store them as records.

    If `output` is a survey, only new photos are added, moved ones are followed, and the records
    that another model identified are identified again. No photo is ever changed, nor a decision
    that was made in the survey.

    Args:
        model: The directory of a saved model. A review shows its examples.
        photos: Paths of photos, of directories, or of notebooks that the app exported. A
            notebook's photos are copied into the survey, and each of its plants is one record.
        output: The survey's directory.
        time_zone: That of photos that record none, such as "+02:00" or "Europe/Paris".
        precision: The target for the share of correct answers, by default that of the previous
            run, or else the model's.
        checklist: The only species that may be named, as a file or a list of names. By default,
            the species that the previous run ruled out stay ruled out. False allows all.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        float32: Whether to compute in full precision, which is several times slower.
        progress: Whether to show a progress bar on standard error.
    """
    if not isinstance(model, str | os.PathLike):
        raise TepalError("model must be the directory of a saved model. Call its save method.")
    directory, zone = Path(output), parse_time_zone(time_zone) if time_zone else None
    roots = [Path(photos)] if isinstance(photos, str | os.PathLike) else list(map(Path, photos))
    if missing_paths := [root for root in roots if not os.path.lexists(root)]:
        raise TepalError(f"No such photo or folder: {format_list(missing_paths)}.")
    check_output_path(directory, kind="survey", is_directory=True, is_replaceable=is_survey)
    absolute_roots = [
        root.resolve() if root.is_dir() else root.parent.resolve() / root.name for root in roots
    ]
    notebooks, paths = separate_notebooks(absolute_roots, _list_photos(absolute_roots))
    if not (paths or any(notebook.plants for notebook in notebooks) or is_survey(directory)):
        raise TepalError(f"No photo in {format_list(roots)}.")
    loaded_model = load(model, device=device, float32=float32)
    parts, encoder = loaded_model.parts, loaded_model.encoder
    previous_precision, excluded_species = _read_previous_options(directory, parts.taxonomy)
    if precision is None and previous_precision is not None and parts.calibration.calibrator:
        logger.info("Using the previous run's precision, %g.", previous_precision)
        precision = previous_precision
    predictor = Predictor(
        parts, encoder, precision=precision, checklist=None if checklist is False else checklist
    )
    predictor.warn_about_options()
    allowed = predictor.policy.allowed
    allowed_species = None if allowed is None else list(compress(loaded_model.species, allowed))
    if checklist is None and excluded_species:
        allowed_species = [name for name in loaded_model.species if name not in excluded_species]
        if not allowed_species:
            raise TepalError(
                "The previous run's checklist rules out all of the model's species. "
                "Give --checklist or --no-checklist."
            )
        logger.info(
            "The previous run's checklist rules out %s. --no-checklist allows all.",
            format_count(len(excluded_species), "species"),
        )
    [(model_path, version)] = parts.revisions.items()
    identifier = RecordIdentifier(parts, model_path, version, precision, allowed_species)
    with lock_directory(directory):
        if not is_survey(directory):
            create_database(directory)
    result = UpdatedSurvey(directory)
    try:
        with lock_directory(directory):
            result.database.migrate()
            extractor = PhotoExtractor(result.database)
            plants = extractor.extract_plants(notebooks)
            extracted_paths = (path for plant in plants for path in plant.paths.values())
            paths = list(dict.fromkeys([*extracted_paths, *paths]))
            scanner = PhotoScanner(result.database, encoder, identifier.encoder_key, zone, progress)
            scanner.scan_files(paths)
            is_unreadable = scanner.skipped_count >= len(paths)
            scanner.skipped_count += extractor.skipped_count
            if is_unreadable and scanner.skipped_count:
                raise TepalError(f"No readable photo in {format_list(roots)}.")
            if scanner.replaced_paths:
                logger.warning(
                    "Another image has replaced %s of the survey: %s. If you have a copy, give "
                    "its folder too.",
                    format_count(len(scanner.replaced_paths), "photo"),
                    format_list(scanner.replaced_paths),
                )
            result.update = _update_records(result, scanner, identifier, plants)
    except BaseException:
        result.close()
        raise
    return result


def _read_previous_options(directory: Path, taxonomy: Taxonomy) -> tuple[float | None, set[str]]:
    """Return the previous run's precision, and the species of `taxonomy` that it ruled out."""
    if not is_survey(directory):
        return None, set()
    with SurveyReader(directory) as reader, reader.database.begin():
        precision, allowed_species = reader.get_answer_options()
        if allowed_species is None:
            return precision, set()
        excluded_names = {species.name for species in reader.list_species()} - set(allowed_species)
    labels = map(taxonomy.find_label, excluded_names)
    return precision, {taxonomy.species[label] for label in labels if label is not None}


def _list_photos(roots: list[Path]) -> list[Path]:
    """Return the files in `roots`, without the copies that `records` made for an upload."""
    is_upload = cache(lambda directory: (directory / UPLOAD_MARKER_NAME).exists())
    paths = (path for root in roots for path in (find_photos(root) if root.is_dir() else [root]))
    return [path for path in dict.fromkeys(paths) if not is_upload(path.parent)]


def _update_records(
    target: Survey,
    scanner: PhotoScanner,
    identifier: RecordIdentifier,
    plants: list[ExtractedPlant],
) -> SurveyUpdate:
    updater = RecordUpdater(target.database, identifier)
    with limit_blas_threads(1):  # the products are small, and threads stall on a busy machine
        updater.identify_outdated_records()
        with target.database.begin(write=True) as connection:
            updated_count = PlantImporter(target, connection, updater).import_plants(plants)
        updater.group_new_photos()
    if updater.outdated_count:
        logger.warning(
            "The earlier answer stays for %s whose photos were not found. Give their folder too.",
            format_count(updater.outdated_count, "record"),
        )
    return SurveyUpdate(
        updater.new_photo_count,
        updater.new_record_count,
        scanner.moved_count,
        scanner.copy_count,
        scanner.skipped_count,
        updater.identified_count,
        updater.changed_count,
        updated_count,
    )
