"""Synthetic species as Gaussian clusters of vectors, for training models without photos."""

from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace

import numpy as np

from tepal.calibration.decisions import DecisionPolicy, PhotoPrediction
from tepal.calibration.precision import DEFAULT_PRECISION
from tepal.datasets.labels import encode_labels
from tepal.datasets.records import NO_FILE, PhotoRecord
from tepal.features.training_set import TrainingSet
from tepal.heads.cross_validation import fit_routed_prototype_heads
from tepal.images.fingerprints import Fingerprints
from tepal.methods.base import TrainingResult
from tepal.training.assembly import assemble_model

VECTOR_WIDTH = 96


def normalize_vectors(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float16)


@dataclass
class SpeciesSampler:
    """Samples vectors of `family_count` families, each of two genera with four species.

    `species_spread` is the standard deviation of a species around its genus, and `noise` that of
    a vector around its species.
    """

    family_count: int = 4
    species_spread: float = 0.8
    noise: float = 0.7

    def __post_init__(self):
        self.rng, self.centres = np.random.default_rng(0), {}
        for family in "abcdefgh"[: self.family_count]:
            family_centre = self.rng.normal(size=VECTOR_WIDTH)
            for genus in "ou":
                genus_centre = family_centre + self.rng.normal(size=VECTOR_WIDTH)
                for epithet in "alba", "nigra", "rubra", "verna":
                    offset = self.species_spread * self.rng.normal(size=VECTOR_WIDTH)
                    self.centres[f"Fl{family}{genus}ra {epithet}"] = genus_centre + offset

    def sample_vectors(self, name, photo_count, offset=0):
        return normalize_vectors(
            self.centres[name]
            + offset
            + self.noise * self.rng.normal(size=(photo_count, VECTOR_WIDTH))
        )

    def train_model(
        self,
        names=None,
        photo_count=20,
        get_fields=lambda name, index: {},
        sample_vectors=None,
        background=None,
    ):
        """Return a model of the species `names`.

        `get_fields` returns the `PhotoRecord` fields for a species' name and a photo's index.
        """
        names = sorted(names or self.centres)
        records = [
            PhotoRecord(NO_FILE, name, family=f"{name[:3]}ceae")._replace(**get_fields(name, index))
            for name in names
            for index in range(photo_count)
        ]
        vectors = np.concatenate(
            [(sample_vectors or self.sample_vectors)(name, photo_count) for name in names]
        )
        groups = encode_labels(
            (record.species, record.observation or index) for index, record in enumerate(records)
        )
        hashes = [self.rng.bytes(16) for _ in records]
        fingerprints = Fingerprints.from_tensors({}, len(records))
        training_set = TrainingSet(records, hashes, vectors, groups, fingerprints, groups, groups)
        fit = fit_routed_prototype_heads(training_set, "none", subclasses=False, seed=0)
        encoder = SimpleNamespace(state=None)
        return assemble_model(
            TrainingResult(encoder, training_set, fit),
            {"method": "frozen", "precision": DEFAULT_PRECISION},
            known_pictures=None,
            background_photos=background,
        )


def create_policy(model, **options):
    return DecisionPolicy(model.parts.calibration, model.parts.taxonomy, **options)


# A new policy selects its thresholds again, which takes longer than a decision.
get_default_policy = lru_cache(maxsize=1)(create_policy)


def create_predictions(model, vectors, organs=None, coordinates=None):
    log_probabilities, organs = model.log_probabilities(vectors), organs or [""] * len(vectors)
    return [
        PhotoPrediction(row, vector, organ, coordinates)
        for row, vector, organ in zip(log_probabilities, vectors, organs, strict=True)
    ]


def decide_observation(model, vectors, organs=None, coordinates=None, **options):
    """Return the `Decision` for the `vectors` of one observation."""
    policy = create_policy(model, **options) if options else get_default_policy(model)
    return policy.decide(create_predictions(model, vectors, organs, coordinates))


def decide_each_photo(model, vectors, coordinates=None, **options):
    """Return a separate `Decision` for each of `vectors`."""
    policy = create_policy(model, **options)
    predictions = create_predictions(model, vectors, coordinates=coordinates)
    return [policy.decide([prediction]) for prediction in predictions]
