"""Write a model as a static web app that identifies on the device."""

import os
from dataclasses import dataclass
from pathlib import Path

from tepal import __version__
from tepal.exporting.app_data import (
    describe_exemplars,
    describe_policy,
    describe_species,
    pack_pictures,
)
from tepal.exporting.app_directory import assemble_files, check_app_output, write_app
from tepal.exporting.graph import build_head_graph, get_networks
from tepal.exporting.web_runtime import load_web_runtime
from tepal.model.model import Model
from tepal.model.predictor import explain_missing_calibration
from tepal.model.serialization import read_model
from tepal.model.sharing import get_picture_policy, select_pictures
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger

LARGE_APP_BYTES = 200 * 10**6


@dataclass(frozen=True)
class ExportedApp:
    """The app that `export_app` wrote.

    Attributes:
        path: Its directory.
        byte_count: The size of its files, which a device downloads and stores.
        species_count: The number of species.
        picture_count: The number of example pictures.
    """

    path: Path
    byte_count: int
    species_count: int
    picture_count: int


def export_app(
    model: Model | str | os.PathLike[str],
    directory: str | os.PathLike[str],
    *,
    examples: bool | None = None,
) -> ExportedApp:
    """Write a static web app that identifies in the browser, and works offline after one visit.

    The first call downloads ONNX Runtime Web from the npm registry.

    Args:
        model: A `Model` or its directory. It must have an ONNX graph and a calibrated confidence.
        directory: The directory to write, whose name is the app's title. Existing content is
            replaced only if it is an earlier app.
        examples: True includes every picture and credit of a training photo, and False none.
            None includes those with an open licence.
    """
    parts = model.parts if isinstance(model, Model) else read_model(Path(model))
    path, calibration = Path(directory), parts.calibration
    backbone, encoder_graph, head = get_networks(parts)
    if not calibration.calibrator or not calibration.exemplars:
        reason = explain_missing_calibration(calibration)
        raise TepalError(f"An app needs a calibrated confidence, which this model lacks: {reason}.")
    check_app_output(path)
    if parts.domains.classifiers:
        logger.warning("The app takes no organ: it uses the model's general classifier.")
    # An app is published, so a model's own policy of storing every picture does not extend to it.
    available_pictures = parts.stored_and_private_pictures if examples else parts.stored_pictures
    pictures = select_pictures(available_pictures, get_picture_policy(examples))
    packed_pictures, picture_entries = pack_pictures(parts, pictures)
    description = {
        "title": path.resolve().name,
        "version": __version__,
        "backboneLicence": backbone.spec.licence,
        "inputSize": backbone.spec.size,
        "species": describe_species(parts, picture_entries),
        "policy": describe_policy(parts),
        "exemplars": describe_exemplars(parts, head),
        "pictures": picture_entries,
    }
    data = {
        "encoder": encoder_graph.read(),
        "head": build_head_graph(parts, backbone, head),
        "signatures": calibration.exemplars.quantized_signatures.tobytes(),
        "pictures": packed_pictures,
    }
    contents = assemble_files(description, data, load_web_runtime())
    write_app(path, contents)
    if (byte_count := sum(map(len, contents.values()))) > LARGE_APP_BYTES:
        logger.warning(
            "The app has %d MB, which may exhaust a phone's memory. "
            "A model trained with --quality fast is smaller.",
            byte_count / 1e6,
        )
    picture_count = sum(map(bool, picture_entries))
    return ExportedApp(path, byte_count, len(parts.taxonomy.species), picture_count)
