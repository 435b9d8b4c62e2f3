"""Calibrate what a method has fitted, and assemble the `Model`."""

from collections.abc import Container, Iterable, Mapping
from importlib.metadata import distributions
from typing import Any

from tepal import __version__
from tepal.calibration.background import BackgroundPhoto, score_background
from tepal.calibration.pipeline import fit_calibration
from tepal.datasets.records import PhotoRecord
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.methods.base import TrainingResult
from tepal.methods.registry import get_method
from tepal.model.model import Model
from tepal.model.parts import ModelParts
from tepal.model.pictures import encode_pictures
from tepal.model.private_index import PrivatePhoto
from tepal.model.sharing import PicturePolicy, select_pictures
from tepal.training.pictures import collect_private_photos
from tepal.training.provenance import build_provenance
from tepal.training.suspects import add_excluded_suspects
from tepal.training.training_file import encode_training_set

RECORDED_LIBRARIES = ("numpy", "scipy", "pillow", "onnxruntime", "numba", "torch", "timm")


def assemble_model(
    result: TrainingResult,
    settings: dict[str, Any],
    *,
    known_pictures: Mapping[str, PrivatePhoto] | None,
    picture_policy: PicturePolicy = "open",
    preferred_ids: Container[str] = (),
    background_photos: Iterable[BackgroundPhoto] | None = None,
) -> Model:
    """Return the calibrated model for `result`.

    Args:
        result: The encoder, the training set and the heads.
        settings: The manifest's settings, with at least "method" and "precision".
        known_pictures: Existing pictures (small JPEGs) by photo id. With None, none is made.
        picture_policy: Which pictures the model stores.
        preferred_ids: Photos that the user can see without their files, and that therefore make
            better exemplars (the training photos that a model stores).
        background_photos: Photos of other plants, which the model learns to reject.
    """
    encoder, training_set, fit = result
    fit.warn_if_uncalibrated("The")
    taxonomy, background = build_taxonomy(training_set.records), None
    taxonomy.warn_about_synonymous_species()
    if background_photos is not None:
        training_hashes = set((training_set.unfiltered or training_set).file_hashes)
        background = score_background(background_photos, fit.classifier, taxonomy, training_hashes)
    calibration, exemplar_indices = fit_calibration(
        training_set,
        fit,
        taxonomy,
        preferred_ids,
        precision=settings["precision"],
        background=background,
    )
    photo_counts = training_set.photo_counts
    supports_refit = get_method(settings["method"]).supports_refit
    # Another method changes the encoder, which invalidates the vectors of the excluded photos.
    if supports_refit and training_set.unfiltered:
        calibration, exemplar_indices = add_excluded_suspects(
            calibration, exemplar_indices, training_set, fit.classifier
        )
        training_set = training_set.unfiltered  # `add` or `edit` may resolve the conflicts
    private_photos = {}
    if known_pictures is not None:
        private_photos = collect_private_photos(
            encoder, training_set, exemplar_indices, known_pictures
        )
    shared_pictures = select_pictures(
        {photo_id: photo.picture for photo_id, photo in private_photos.items()}, picture_policy
    )
    training_file = background_file = None
    if supports_refit:
        store_cells = calibration.geographic_prior is not None
        training_file = encode_training_set(training_set, store_cells=store_cells)
        background_file = background.to_file() if background else None
    parts = ModelParts(
        encoder_state=encoder.state,
        classifier=fit.classifier,
        domains=fit.domains,  # classifiers for one kind of photo each, such as flowers
        photo_counts=photo_counts,
        provenance=build_provenance(training_set),
        settings=settings | fit.settings,
        libraries={"tepal": __version__} | _get_library_versions(),
        taxonomy=taxonomy,
        calibration=calibration,
        pictures_file=encode_pictures(shared_pictures) if shared_pictures else None,
        picture_policy=picture_policy,
        unsaved_photos=private_photos,
        training_file=training_file,
        background_file=background_file,
        curves=fit.curves,
    )
    return Model(parts, encoder)


def build_taxonomy(records: list[PhotoRecord]) -> Taxonomy:
    """Return the taxonomy of the species in `records`, in alphabetical order."""
    return Taxonomy.from_records(records)


def _get_library_versions() -> dict[str, str]:
    """Return the versions of those `RECORDED_LIBRARIES` that are installed."""
    installed = {name: next(iter(distributions(name=name)), None) for name in RECORDED_LIBRARIES}
    return {name: package.version for name, package in installed.items() if package}
