"""Write a model's ONNX file, after verifying it against `identify`."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tepal.backbones.encoder import BackboneEncoder
from tepal.backbones.onnx.engine import OnnxEngine
from tepal.calibration.decisions import DecisionPolicy, PhotoPrediction
from tepal.exporting.graph import IMAGE_INPUT, PRODUCER_NAME, build_export_graph, get_networks
from tepal.model.model import Model, load
from tepal.utils.directories import write_files
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.outputs import check_output_path
from tepal.utils.parallel import map_parallel

TEST_IMAGE_COUNT = 32
MAX_MEDIAN_ERROR = 0.02  # of a probability, or of a tenth of the unknown score


@dataclass(frozen=True)
class Exported:
    """The comparison of an exported file with `Model.identify`.

    Attributes:
        photos: The number of test images.
        agreeing: The number of test images with the same top species.
        largest_difference: The largest absolute difference of a probability.
    """

    photos: int
    agreeing: int
    largest_difference: float


def export(model: Model | str | os.PathLike[str], file: str | os.PathLike[str]) -> Exported:
    """Write a model as one ONNX file, or raise `TepalError` if that would differ from `identify`.

    Args:
        model: A `Model` or its directory. Its encoder must have an ONNX graph.
        file: The file to write. An existing file is replaced only if it is an earlier export.
    """
    model = model if isinstance(model, Model) else load(model, device="cpu")
    parts, path = model.parts, Path(file)
    backbone, _, head = get_networks(parts)
    check_output_path(path, kind="export", is_directory=False, is_replaceable=_is_export)
    # Among the model's stored `parts`, `domains` has the classifiers that an organ selects.
    if parts.domains.classifiers or parts.calibration.geographic_prior:
        logger.warning("The export takes no organ or location: it answers as if both were unknown.")
    if model.encoder.engine_name != OnnxEngine.name:
        model = Model(parts, BackboneEncoder(backbone, device="cpu"))

    content = build_export_graph(parts, backbone, head)
    comparison = _verify_graph(content, model, path)
    write_files(path.parent, {path.name: content})
    return comparison


def _verify_graph(graph: bytes, model: Model, path: Path) -> Exported:
    """Compare `graph` with `model`, and raise `TepalError` about `path` if they differ."""
    engine, images = OnnxEngine(graph), list(_create_test_images(model))
    outputs = map_parallel(
        lambda image: engine.run_session({IMAGE_INPUT: image}), images, progress=False
    )
    probabilities, unknown_scores = map(np.array, zip(*outputs, strict=True))
    vectors = model.embed(images)
    log_probabilities = model.log_probabilities(vectors)
    policy = DecisionPolicy(model.parts.calibration, model.parts.taxonomy)
    predictions = map(PhotoPrediction, log_probabilities, vectors)
    expected_scores = [policy.decide([prediction]).unknown_score for prediction in predictions]
    score_errors = np.nan_to_num(np.abs(np.array(expected_scores, float) - unknown_scores))
    probability_errors = np.abs(probabilities - np.exp(log_probabilities)).max(axis=1)
    if not np.median(np.maximum(probability_errors, score_errors / 10)) <= MAX_MEDIAN_ERROR:
        raise TepalError(
            f"{path} was not written: its results differ from those of identify. "
            "Upgrade ONNX Runtime, or use tepal serve."
        )
    match_count = int((probabilities.argmax(axis=1) == log_probabilities.argmax(axis=1)).sum())
    return Exported(len(images), match_count, float(probability_errors.max()))


def _is_export(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(4 + len(PRODUCER_NAME))  # the IR version, and then the producer
    return header.endswith(PRODUCER_NAME.encode())


def _create_test_images(model: Model) -> Iterator[NDArray[np.uint8]]:
    """Yield the model's training JPEGs, or else noise, at sizes above and below its input size."""
    rng, pictures = np.random.default_rng(0), list(model.pictures.values())
    for index in range(TEST_IMAGE_COUNT):
        image = Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8))
        if pictures:
            image = Image.open(io.BytesIO(pictures[index * len(pictures) // TEST_IMAGE_COUNT].jpeg))
        width, height = rng.integers(model.encoder.size // 2, 3 * model.encoder.size, 2).tolist()
        yield np.asarray(image.resize((width, height)))
