"""The JSON that the browser's scripts in web/app/device need to decide as `DecisionPolicy` does.

Exemplars are the training photos that a model stores. A picture is a small JPEG of one.
"""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from tepal.calibration import confidence, decisions, disagreement, geographic_prior
from tepal.calibration.features import MAX_LOG_ODDS, find_answerable_taxa
from tepal.calibration.logistic import EPSILON
from tepal.datasets.records import RANKS
from tepal.heads.subclass_head import SubclassHead
from tepal.model.parts import ModelParts
from tepal.model.pictures import Picture
from tepal.model.predictor import NEIGHBOUR_COUNT

MAX_SPECIES_EXAMPLES = 6  # on a species' page

type Json = dict[str, Any]

_CONSTANTS = {
    "CONTRADICTION_ODDS": decisions.CONTRADICTION_ODDS,
    "DENSITY_FLOOR": geographic_prior.DENSITY_FLOOR,
    "EPSILON": EPSILON,
    "HIGH_PROBABILITY": decisions.HIGH_PROBABILITY,
    "MAX_LOG_ODDS": MAX_LOG_ODDS,
    "MAX_ODDS_GAIN": confidence.MAX_ODDS_GAIN,
    "MAX_PRIOR_ODDS": geographic_prior.MAX_PRIOR_ODDS,
    "MAX_UNSUPPORTED_CONFIDENCE": decisions.MAX_UNSUPPORTED_CONFIDENCE,
    "MIN_BAYES_FACTOR": disagreement.MIN_BAYES_FACTOR,
    "MIN_COMPARABLE_FAMILIARITY": decisions.MIN_COMPARABLE_FAMILIARITY,
    "MIN_CONFLICT_FRACTION": disagreement.MIN_CONFLICT_FRACTION,
    "MIN_PROBABILITY": decisions.MIN_PROBABILITY,
    "MIN_PROBABILITY_WITHOUT_PRIOR": decisions.MIN_PROBABILITY_WITHOUT_PRIOR,
    "PSEUDO_COUNT": geographic_prior.PSEUDO_COUNT,
    "TIE_TOLERANCE": disagreement.TIE_TOLERANCE,
    "UNFAMILIAR_PHOTO_WEIGHT": decisions.UNFAMILIAR_PHOTO_WEIGHT,
}


def describe_policy(parts: ModelParts) -> Json:
    """Return the argument of `DecisionPolicy` in decision-policy.js."""
    calibration, taxon_indices = parts.calibration, parts.taxonomy.taxon_indices
    calibrator, fusion = calibration.calibrator, calibration.fusion
    assert calibrator and not calibrator.use_relative_scores
    thresholds, background = calibrator.select_thresholds(), calibrator.background
    ranks = [
        {
            "name": rank,
            "taxa": taxon_indices[rank].tolist(),
            "isAnswerable": find_answerable_taxa(rank, taxon_indices[rank]).tolist(),
            "threshold": thresholds[rank],
            "model": {
                "familiarity": model.familiarity,
                "accuracy": model.accuracy,
                "outlierSimilarity": model.outlier_similarity,
                "outlierSlope": model.outlier_slope,
                "scaling": model.scaling,
            },
        }
        for rank in RANKS
        if (model := calibrator.models.get(rank)) and thresholds[rank] < np.inf
    ]
    prior = calibration.geographic_prior
    return {
        "constants": _CONSTANTS,
        "ranks": ranks,
        "genusIndices": taxon_indices["genus"].tolist(),
        "photoCounts": calibrator.photo_counts.tolist(),
        "backgroundDirection": background.direction.tolist() if background else None,
        "fusion": {
            "correlation": fusion.correlation,
            "duplicateSimilarity": fusion.duplicate_similarity,
        },
        "geographicPrior": prior
        and {
            "counts": prior.counts.tolist(),
            "totalCounts": prior.total_counts.tolist(),
            "bandwidth": prior.bandwidth,
        },
    }


def describe_exemplars(parts: ModelParts, head: SubclassHead) -> Json:
    """Return the `exemplars` argument of the functions in exemplars.js."""
    exemplars, boundaries = parts.calibration.exemplars, np.arange(len(head.slots) + 1)
    assert exemplars
    return {
        "scales": exemplars.scales.tolist(),
        "bounds": np.searchsorted(exemplars.species, boundaries).tolist(),
        "exampleIndices": [indices.tolist() for indices in parts.calibration.example_indices],
        "subclasses": exemplars.subclasses.tolist(),
        "subclassBounds": np.searchsorted(head.subclass_species, boundaries).tolist(),
        "neighbourCount": NEIGHBOUR_COUNT,
    }


def pack_pictures(
    parts: ModelParts, pictures: Mapping[str, Picture]
) -> tuple[bytes, list[Json | None]]:
    """Concatenate the JPEGs, and return each exemplar's byte range and credit, or None."""
    content = bytearray()
    entries: list[Json | None] = []
    for photo_id in parts.exemplar_ids:
        entry = None
        if picture := pictures.get(photo_id):
            entry = {
                "start": len(content),
                "stop": len(content) + len(picture.jpeg),
                "author": picture.author,
                "license": picture.licence,
                "citation": picture.credit,
            }
            content += picture.jpeg
        entries.append(entry)
    return bytes(content), entries


def describe_species(parts: ModelParts, picture_entries: list[Json | None]) -> list[Json]:
    """Return each species' names, and the indices of some exemplars that have a picture."""
    taxonomy, species = parts.taxonomy, []
    for label, name in enumerate(taxonomy.species):
        indices = parts.calibration.example_indices[label].tolist()
        examples = (index for index in indices if picture_entries[index])
        entry = {
            "name": name,
            "commonName": taxonomy.common_names[label],
            "synonyms": taxonomy.synonyms[label],
            "genus": taxonomy.genus[label],
            "family": taxonomy.family[label],
            "examples": list(islice(examples, MAX_SPECIES_EXAMPLES)),
        }
        species.append(entry)
    return species
