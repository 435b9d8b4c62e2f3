"""Identify records from their photos' stored vectors, without the model's encoder."""

import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from sqlite3 import Connection

import numpy as np
from numpy.typing import NDArray

from tepal.calibration.decisions import (
    EXCLUDED_LOG_PROBABILITY,
    HIGH_PROBABILITY,
    DecisionPolicy,
    PhotoPrediction,
)
from tepal.datasets.records import RANKS
from tepal.features.signatures import compute_signatures
from tepal.images.coordinates import Coordinates
from tepal.model.parts import ModelParts
from tepal.surveys.appearance import Lineage
from tepal.surveys.records import UNKNOWN_TAXON, ModelAnswer, RecordCandidate
from tepal.surveys.rows import write_row
from tepal.surveys.taxa import TaxonResolver, list_species
from tepal.utils.stored_files import compute_digest

CANDIDATE_COUNT = 5
MIN_EXTRA_PROBABILITY = 0.02  # further candidates are stored from this probability


class RecordIdentifier:
    """A saved model, with the options that affect its answers."""

    def __init__(
        self,
        parts: ModelParts,
        path: Path | None,
        version: str,
        precision: float | None = None,
        allowed_species: Collection[str] | None = None,
    ) -> None:
        self.parts, self.path, self.version, self.precision = parts, path, version, precision
        self.allowed_species = None if allowed_species is None else sorted(allowed_species)
        self.species = list_species(parts.taxonomy)
        self.encoder_key = compute_digest(json.dumps(parts.encoder_state.to_json()).encode())
        allowed = None
        if self.allowed_species is not None:
            allowed = np.isin(parts.taxonomy.species, self.allowed_species)
        self._policy = DecisionPolicy(parts.calibration, parts.taxonomy, allowed, True, precision)
        self._grouping_policy = DecisionPolicy(parts.calibration, parts.taxonomy)
        self._resolver = TaxonResolver(self.species)

    def register_model(self, connection: Connection) -> int:
        """Return the id of this model's row, which is inserted or given the current path."""
        key = {
            "version": self.version,
            "precision": self.precision,
            "allowed_species": self.allowed_species and json.dumps(self.allowed_species),
        }
        query = (
            "SELECT max(id) FROM models WHERE (version, precision, allowed_species) IS (?, ?, ?)"
        )
        [model_id] = connection.execute(query, list(key.values())).fetchone()
        path = self.path and os.fsencode(self.path)
        row = {"id": model_id, **key, "path": path, "species": json.dumps(self.species)}
        return write_row(connection, "models", row)

    def read_predictions(self, connection: Connection, record_id: int) -> list[PhotoPrediction]:
        """Return a prediction for each photo of the record that has a vector of this encoder."""
        rows = connection.execute(
            "SELECT vector, latitude, longitude FROM photos JOIN vectors ON photo_id = id "
            "WHERE record_id = ? AND encoder = ? ORDER BY local_time, id",
            [record_id, self.encoder_key],
        ).fetchall()
        vectors = np.array([np.frombuffer(row[0], "<f2") for row in rows])
        coordinates = [None if row[1] is None else (row[1], row[2]) for row in rows]
        return self.predict_photos(vectors, coordinates) if rows else []

    def predict_photos(
        self, vectors: NDArray[np.float16], coordinates: Sequence[Coordinates | None]
    ) -> list[PhotoPrediction]:
        scores = self.parts.compute_log_probabilities(vectors, None)
        outputs = zip(scores, compute_signatures(vectors), coordinates, strict=True)
        return [PhotoPrediction(row, signature, "", point) for row, signature, point in outputs]

    def compute_lineage(self, prediction: PhotoPrediction) -> Lineage:
        """Return the answer for one photo, or none if its confidence is low."""
        decision = self._grouping_policy.decide([prediction])
        name, rank = decision.answer.name, decision.answer.rank
        if rank == "unknown" or (decision.confidence or 0) < HIGH_PROBABILITY:
            return ()
        taxon = self._resolver.get_model_taxon(name, rank)
        return (taxon.family, taxon.genus, taxon.name)[: 3 - RANKS.index(rank)]

    def compute_answer(self, predictions: Sequence[PhotoPrediction]) -> ModelAnswer:
        """Fuse the `predictions` for the photos of one plant."""
        decision = self._policy.decide(predictions)
        scores = decision.log_probabilities
        count = max(CANDIDATE_COUNT, int((scores >= np.log(MIN_EXTRA_PROBABILITY)).sum()))
        count = min(count, int((scores > EXCLUDED_LOG_PROBABILITY / 2).sum()))
        candidates = []
        for index in np.argsort(-scores, kind="stable")[:count].tolist():
            name, genus, family, common_name, _ = self.species[index]
            probability = round(float(np.exp(scores[index])), 6)
            candidates.append(RecordCandidate(name, probability, genus, family, common_name))
        taxon = UNKNOWN_TAXON
        if decision.answer.rank != "unknown":
            taxon = self._resolver.get_model_taxon(decision.answer.name, decision.answer.rank)
        return ModelAnswer(
            taxon, decision.confidence, tuple(candidates), decision.unknown_reason, self.version
        )
