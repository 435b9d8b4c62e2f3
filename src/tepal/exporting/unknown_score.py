"""The `unknown_score` of one photo as ONNX nodes. Above 0, no species is named.

Exemplars are stored training photos, and signatures are their embeddings. Familiarity measures
whether the model has the species, and the background is photos of other plants.
"""

import numpy as np
from onnx import TensorProto

from tepal.backbones.onnx.graph_writer import GraphWriter
from tepal.calibration.calibrator import Calibrator
from tepal.calibration.components import Calibration
from tepal.calibration.confidence import MAX_ODDS_GAIN, LinearModel
from tepal.calibration.decisions import MIN_PROBABILITY_WITHOUT_PRIOR
from tepal.calibration.features import MAX_LOG_ODDS
from tepal.calibration.logistic import EPSILON, compute_logit


def add_unknown_score(
    graph: GraphWriter, calibration: Calibration, vector: str, logits: str
) -> str:
    """Add the nodes that compute the score as `DecisionPolicy` does, and return its name.

    `vector` is the (1, width) embedding, and `logits` are the species' calibrated logits.
    """
    op, exemplars, calibrator = graph.add_node, calibration.exemplars, calibration.calibrator
    if not exemplars or not (calibrator or calibration.rejection):
        return op("Identity", np.nan)
    top_index, vector = op("ArgMax", logits), op("Reshape", vector, [-1])
    top_logit = op("ReduceMax", logits, keepdims=0)
    other_logits = op("ScatterElements", logits, top_index, [-1e30])
    signatures = graph.add_constant(exemplars.quantized_signatures)
    scales = graph.add_constant(exemplars.scales)
    # The exemplars of species i have the indices from bounds[i] to bounds[i + 1].
    bounds = np.searchsorted(exemplars.species, np.arange(exemplars.species[-1] + 2))

    def add_similarity(species: str) -> str:
        start, stop = op("Gather", bounds[:-1], species), op("Gather", bounds[1:], species)
        rows = op("Cast", op("Slice", signatures, start, stop), to=TensorProto.FLOAT)
        cosines = op("Mul", op("MatMul", rows, vector), op("Slice", scales, start, stop))
        return op("ReduceMax", cosines, keepdims=0)

    def add_z_score(x: str, mean: float, std: float) -> str:
        return op("Div", op("Sub", x, mean), std)

    similarity = add_similarity(top_index)
    if rejection := calibration.rejection:
        margin = op("Sub", top_logit, op("ReduceMax", other_logits, keepdims=0))
        similarity = add_z_score(similarity, *rejection.similarity_moments)
        margin = add_z_score(margin, *rejection.margin_moments)
        familiarity = op("Add", similarity, op("Min", margin, 0.0))
        return op("Sub", rejection.thresholds["species"], familiarity)

    assert calibrator
    log_odds = op("Sub", top_logit, op("ReduceLogSumExp", other_logits, keepdims=0))
    margin = op("Sub", similarity, add_similarity(op("ArgMax", other_logits)))
    confidence = _add_confidence(graph, calibrator, vector, top_index, similarity, log_odds, margin)
    threshold = np.array(calibrator.select_thresholds()["species"])
    return op("Sub", compute_logit(threshold), _add_logit(graph, confidence))


def _add_logit(graph: GraphWriter, probability: str) -> str:
    op = graph.add_node
    clipped = op("Clip", probability, EPSILON, 1 - EPSILON)
    return op("Log", op("Div", clipped, op("Sub", 1.0, clipped)))


def _add_confidence(
    graph: GraphWriter,
    calibrator: Calibrator,
    vector: str,
    top_index: str,
    similarity: str,
    log_odds: str,
    margin: str,
) -> str:
    """Add the nodes of `ConfidenceModel.predict` for the rank of species."""
    op, model = graph.add_node, calibrator.models["species"]
    log_odds = op("Min", log_odds, MAX_LOG_ODDS)
    features = [
        similarity,
        op("Asinh", log_odds),
        margin,
        op("Squeeze", op("Gather", np.log(calibrator.photo_counts), top_index)),
        op("Identity", 0.0),
    ]
    if calibrator.background:
        projection = op("MatMul", vector, calibrator.background.direction)
        features[-1] = op("Min", op("Sub", projection, 1.0), 0.0)

    def add_linear(linear: LinearModel) -> str:
        terms = (op("Mul", *pair) for pair in zip(features, linear.coefficients, strict=True))
        return op("Sum", linear.intercept, *terms)

    factor_logits = (
        add_linear(model.familiarity),
        op("Mul", op("Sub", similarity, model.outlier_similarity), model.outlier_slope),
        op("Min", add_linear(model.accuracy), op("Add", log_odds, np.log(MAX_ODDS_GAIN))),
    )
    familiarity, inlier, accuracy = (op("Sigmoid", logit) for logit in factor_logits)
    product_logit = _add_logit(graph, op("Mul", op("Mul", familiarity, inlier), accuracy))
    slope, intercept = map(float, model.scaling)
    confidence = op("Sigmoid", op("Add", op("Mul", product_logit, slope), intercept))
    probability = op("Sigmoid", log_odds)
    is_improbable = op("Less", probability, MIN_PROBABILITY_WITHOUT_PRIOR)
    return op("Where", is_improbable, op("Min", confidence, probability), confidence)
