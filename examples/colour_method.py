"""A complete training method: the nearest mean of colour histograms. Import it to register it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import Field

from tepal.datasets.splits import select_validation_photos
from tepal.features.encoder import Encoder
from tepal.features.training_set import build_training_set
from tepal.heads.fit_result import FitResult
from tepal.heads.validation import ValidationResult
from tepal.methods.base import Method, TrainingResult
from tepal.methods.config import BaseConfig
from tepal.methods.registry import register_method

LOGIT_SCALE = 20


class ColourConfig(BaseConfig):
    bins: int = Field(4, ge=2, le=16)  # for each channel


@dataclass(frozen=True)
class ColourState:
    """The `EncoderState`. A state with weights would list them in `files`."""

    bins: int
    name = "colour histograms"
    files = ()

    def to_json(self):
        return {"bins": self.bins}


class ColourEncoder(Encoder):
    engine_name, size = "numpy", 64

    def __init__(self, state):
        self.state = state

    def compute_vectors(self, pixels):
        options = {"bins": self.state.bins, "range": [(0, 256)] * 3}
        counts = [np.histogramdd(photo.reshape(-1, 3), **options)[0].ravel() for photo in pixels]
        return np.sqrt(np.array(counts, np.float32) / self.size**2)  # unit vectors


class NearestMeanHead:
    """The `Head`, with one subclass for each species."""

    def __init__(self, means):
        self.means, self.width = means, means.shape[1]
        self.subclass_species = np.arange(len(means))

    @classmethod
    def fit(cls, vectors, labels):
        species = range(labels.max() + 1)
        return cls(np.stack([vectors[labels == label].mean(0, np.float64) for label in species]))

    def compute_scores(self, vectors):
        offsets = np.square(self.means).sum(axis=1) / 2
        return (LOGIT_SCALE * (vectors @ self.means.T - offsets)).astype(np.float32)

    def find_best_subclasses(self, vectors, species):
        return np.zeros(len(vectors), np.intp)

    def to_batch_invariant(self):
        return self  # it computes in float64

    def to_tensors(self):
        return {"means": self.means}


class ColourMethod(Method[ColourConfig]):
    def get_config_class(self):
        return ColourConfig

    def fit(self, records, options, config):
        encoder = ColourEncoder(ColourState(config.bins))
        encode = partial(encoder.encode_files, progress=options.progress)
        training_set = build_training_set(
            encode, records, options.source, device="cpu", split_by=options.split_by
        )
        vectors, labels = training_set.vectors, training_set.labels
        rng = np.random.default_rng(options.seed)
        is_validation = select_validation_photos(
            labels, training_set.groups, training_set.validation_mask, rng=rng
        )
        validation = None
        if is_validation.any():
            head = NearestMeanHead.fit(vectors[~is_validation], labels[~is_validation])
            scores = head.compute_scores(vectors[is_validation])
            validation = ValidationResult.from_scores(
                scores, labels[is_validation], np.bincount(labels)
            )
        head = NearestMeanHead.fit(vectors, labels)
        fit = FitResult(head, validation, np.flatnonzero(is_validation), config.to_settings())
        return TrainingResult(encoder, training_set, fit)

    def load_encoder_state(self, entry, directory):
        return ColourState(entry["bins"])

    def create_encoder(self, state, *, device, float32):
        return ColourEncoder(state)

    def load_head(self, state, tensors):
        return NearestMeanHead(tensors["means"])


register_method("colour", ColourMethod)
