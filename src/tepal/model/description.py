"""Describe a model: its species, its accuracy, its licences, and what sharing it would reveal.

The attribute names are the keys of `tepal info --json`. An exemplar, or example, is a training
photo that a model compares new ones with, and a picture is a small JPEG of one.
"""

import json
import os
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load

from tepal.backbones.spec import Backbone
from tepal.calibration.thresholds import AnswerRate
from tepal.heads.classifier import AccuracyEstimate
from tepal.model.manifest import RENAMES_KEY
from tepal.model.model import Model
from tepal.model.parts import ModelParts
from tepal.model.serialization import read_model
from tepal.model.sharing import is_openly_licensed


@dataclass(frozen=True)
class SpeciesInfo:
    """One species. An unknown name is None.

    Attributes:
        photos: The number of training photos.
        looks: The number of subclasses (visual clusters).
        squares: The number of one-degree squares in which the model locates the species.
    """

    name: str
    common_name: str | None
    synonyms: tuple[str, ...]
    genus: str | None
    family: str | None
    photos: int
    looks: int
    squares: int


@dataclass(frozen=True)
class SuspectLabel:
    """The training photo `id` of `species`, which was `taken_for` another when it was held out."""

    id: str
    species: str
    taken_for: str
    probability: float


@dataclass(frozen=True)
class Disclosure:
    """What anyone with a copy of the model can read, besides its species.

    Attributes:
        hashes: The number of training files whose hashes it has.
        embeddings: The number of training photos whose vectors it has.
        pictures: The number of small pictures.
        pictures_without_open_licence: How many of those have no open licence.
        authors: The photographers that the pictures credit.
        squares: The number of one-degree squares with training photos.
        observation_hashes: The number of hashed observation names.
        background_embeddings: The number of vectors of photos of other plants.
        background_species: The labels of those photos.
        earlier_name_hashes: The number of hashed names that species had before `edit` renamed them.
    """

    hashes: int
    embeddings: int
    pictures: int
    pictures_without_open_licence: int
    authors: tuple[str, ...]
    squares: int
    observation_hashes: int
    background_embeddings: int
    background_species: tuple[str, ...]
    earlier_name_hashes: int


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """The result of `tepal.info`.

    Attributes:
        method: The name of the training method.
        encoder: The name of the backbone or other encoder.
        tepal_version: The version that trained the model, or last refitted it.
        photos: The number of training photos.
        estimate: As `Model.estimate`.
        precision: The target for the share of correct answers, if the confidence is calibrated.
        answer_rates: As `Model.answer_rates`.
        backbone_licence: The licence of the pretrained network, if there is one.
        picture_licences: The number of stored pictures under each licence, "" for none.
        reveals: What a copy of the model discloses.
        suspect_labels: Training photos that may be mislabelled, the most probable first.
        species: The species, in the order of the model's outputs.
    """

    method: str
    encoder: str
    tepal_version: str | None
    photos: int
    estimate: AccuracyEstimate | None
    precision: float | None
    answer_rates: dict[str, AnswerRate] | None
    backbone_licence: str | None
    picture_licences: dict[str, int]
    reveals: Disclosure
    suspect_labels: tuple[SuspectLabel, ...]
    species: tuple[SpeciesInfo, ...]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def info(model: Model | str | os.PathLike[str]) -> ModelInfo:
    """Describe a model. Nothing comes from the private index, and the network is not loaded.

    Args:
        model: A model, or its directory.
    """
    return describe_model(model.parts if isinstance(model, Model) else read_model(Path(model)))


def describe_model(parts: ModelParts) -> ModelInfo:
    calibrator, encoder_state = parts.calibration.calibrator, parts.encoder_state
    licences = Counter(picture.licence for picture in parts.stored_pictures.values())
    return ModelInfo(
        method=parts.method.name,
        encoder=encoder_state.name,
        tepal_version=parts.libraries.get("tepal"),
        photos=sum(parts.photo_counts.values()),
        estimate=parts.classifier.estimate,
        precision=calibrator.precision if calibrator else None,
        answer_rates=calibrator.estimate_answer_rates() if calibrator else None,
        backbone_licence=encoder_state.spec.licence
        if isinstance(encoder_state, Backbone)
        else None,
        picture_licences=dict(licences.most_common()),
        reveals=_describe_disclosure(parts),
        suspect_labels=_list_suspect_labels(parts),
        species=_describe_species(parts),
    )


def _describe_species(parts: ModelParts) -> tuple[SpeciesInfo, ...]:
    taxonomy, prior = parts.taxonomy, parts.calibration.geographic_prior
    subclass_counts = np.bincount(parts.classifier.head.subclass_species).tolist()
    cell_counts = Counter(prior.counts[:, 0].tolist() if prior else ())
    return tuple(
        SpeciesInfo(
            name=name,
            common_name=taxonomy.common_names[label] or None,
            synonyms=taxonomy.synonyms[label],
            genus=taxonomy.genus[label] or None,
            family=taxonomy.family[label] or None,
            photos=parts.photo_counts[name],
            looks=subclass_counts[label],
            squares=cell_counts[label],
        )
        for label, name in enumerate(taxonomy.species)
    )


def _list_suspect_labels(parts: ModelParts) -> tuple[SuspectLabel, ...]:
    if not (exemplars := parts.calibration.exemplars):
        return ()
    species = parts.taxonomy.species
    return tuple(
        SuspectLabel(
            exemplars.get_photo_id(index),
            species[exemplars.species[index]],
            species[label],
            probability,
        )
        for index, label, probability in parts.calibration.suspected_mislabels
    )


def _describe_disclosure(parts: ModelParts) -> Disclosure:
    pictures, prior = parts.stored_pictures.values(), parts.calibration.geographic_prior
    background_labels = []
    if parts.background_file:
        background_labels = json.loads(load(parts.background_file.read())["species"].tobytes())
    file_count = len(parts.provenance.file_hashes)  # with those of conflicting labels
    return Disclosure(
        hashes=file_count,
        embeddings=file_count if parts.training_file else len(parts.exemplar_ids),
        pictures=len(pictures),
        pictures_without_open_licence=sum(
            not is_openly_licensed(picture.licence, picture.author) for picture in pictures
        ),
        authors=tuple(sorted({picture.author for picture in pictures} - {""})),
        squares=len(np.unique(prior.counts[:, 1])) if prior else 0,
        observation_hashes=len(parts.provenance.observation_hashes),
        background_embeddings=len(background_labels),
        background_species=tuple(sorted(set(background_labels) - {""})),
        earlier_name_hashes=len(parts.settings.get(RENAMES_KEY, ())),
    )
