"""Create a run's trainer, and fit the closed-form heads with which a run starts and ends.

The frozen model is such a head on the backbone before fine-tuning. Subclasses are k-means clusters
within a species: a product head has one softmax over all of them, a hierarchical head several.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tepal.datasets.labels import group_by_label
from tepal.heads.cross_validation import SUBCLASS_PENALTIES, SUBCLASS_WEIGHTS
from tepal.heads.fitter import HeadConfig, HeadFitter
from tepal.heads.kmeans import cluster_species
from tepal.heads.subclass_head import SubclassHead
from tepal.heads.subclasses import SubclassAssignment, select_cluster_counts
from tepal.methods.fgdcc.classifiers import Classifiers
from tepal.methods.fgdcc.clusters import SubclassClusters
from tepal.methods.fgdcc.config import SubclassConfig
from tepal.methods.fgdcc.loader import BatchLoader
from tepal.methods.fgdcc.model import FgdccModel
from tepal.methods.fgdcc.network import TrainableVit, scale_features
from tepal.methods.fgdcc.trainer import Trainer
from tepal.utils.arrays import FloatArray, IndexArray
from tepal.utils.parallel import count_cores

# With a smaller ridge, the head relies on low-variance directions that the first steps disturb.
MIN_INITIAL_RIDGE = 2.0
MIN_REFIT_RIDGE = 0.25
INITIAL_TEMPERATURE = 1.5
# A config that changes one of these gets subclasses, even if they do not help the frozen model.
_KEYS_THAT_FORCE_SUBCLASSES = "head", "route", "k_by", "views", "cluster_every", "reduction"


@dataclass(frozen=True)
class FrozenStart:
    """The pretrained backbone's vectors of all photos, and the config of heads for this run."""

    vectors: FloatArray
    head_config: HeadConfig  # without a `subclass_penalty`, no subclasses are trained

    @classmethod
    def create(cls, vectors: FloatArray, tuned: HeadConfig, config: SubclassConfig) -> Self:
        """Combine the head config that was `tuned` on `vectors` with the user's `config`."""
        penalty = tuned.subclass_penalty if config.penalty == "auto" else config.penalty
        settings, defaults = config.to_settings(), SubclassConfig.from_settings({}).to_settings()
        if config.mode == "off":
            penalty = None
        elif any(settings[key] != defaults[key] for key in _KEYS_THAT_FORCE_SUBCLASSES):
            penalty = penalty or SUBCLASS_PENALTIES[-1]
        weight = tuned.subclass_weight or SUBCLASS_WEIGHTS[0]
        ridge = max(tuned.ridge, MIN_REFIT_RIDGE)
        return cls(
            vectors, replace(tuned, ridge=ridge, subclass_penalty=penalty, subclass_weight=weight)
        )

    def refit_head(
        self,
        vectors: FloatArray,
        species_photos: list[IndexArray],
        genera: IndexArray,
        config: SubclassConfig,
        seed: int,
    ) -> SubclassHead:
        """Fit a head to the trained `vectors`, with the frozen vectors' config and subclasses.

        The trained network has memorised these photos, so its vectors cannot select either.
        """
        assignment = SubclassAssignment.from_species(species_photos)
        if (penalty := self.head_config.subclass_penalty) and config.head == "product":
            clusters = cluster_species(
                self.vectors, species_photos, seed=seed, worker_count=count_cores()
            )
            mask = select_cluster_counts(
                self.vectors, species_photos, clusters, config.criterion, penalty
            )
            assignment = SubclassAssignment.from_clusters(species_photos, clusters.labels, mask)
        fitter = HeadFitter(vectors, species_photos, genera=genera, seed=seed)
        return fitter.fit_given_subclasses(assignment, self.head_config)


def create_trainer(
    network: TrainableVit, loader: BatchLoader, start: FrozenStart, tensors: dict[str, Tensor]
) -> Trainer:
    """Return a trainer with the state in a checkpoint's `tensors`, or a new one if it is empty."""
    config, sampler, width = loader.config, loader.sampler, loader.feature_width
    photos = sampler.sample_photos
    if config.subclasses.views == "clean":  # unaugmented, so a photo's repeats are identical
        photos = np.unique(photos)
    species_rows = group_by_label(sampler.labels[photos])
    assignment = SubclassAssignment.from_species(species_rows)
    is_product, penalty = config.subclasses.head == "product", start.head_config.subclass_penalty
    stored_mask = tensors.get("subclasses.cluster_count_mask")
    clusters = mask = None
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(loader.seed % 2**63)
        if stored_mask is not None or (penalty and not tensors):
            penalty = penalty or SUBCLASS_PENALTIES[-1]
            clusters = SubclassClusters(
                config.subclasses, sampler.labels, width=width, penalty=penalty, seed=loader.seed
            )
            if stored_mask is not None:
                mask = stored_mask.numpy()
            else:
                chunks = torch.from_numpy(start.vectors[photos]).split(4096)
                features = (scale_features(chunk.float(), config) for chunk in chunks)
                bank = torch.cat([clusters.to_bank_rows(chunk) for chunk in features])
                cluster_labels, _ = clusters.update(bank, photos, loader.group, epoch=0)
                mask = clusters.cluster_count_mask.numpy()
                if is_product:
                    assignment = assignment.from_clusters(species_rows, cluster_labels, mask)
            mask = mask | (not is_product)  # a hierarchical head may select any K later
        classifiers = Classifiers(len(sampler.quotas), width, mask, is_product=is_product)
    if config.initial_head == "frozen" and not tensors:
        ridge = max(start.head_config.ridge, MIN_INITIAL_RIDGE)
        head = HeadFitter(start.vectors[photos], species_rows, seed=0).fit_given_subclasses(
            assignment, replace(start.head_config, ridge=ridge, logistic_weight=0.0)
        )
        classifiers.load_head(head, temperature=INITIAL_TEMPERATURE)
    trainer = Trainer(FgdccModel(network, classifiers, clusters, sampler.quotas), loader)
    if tensors:
        trainer.load_tensors(tensors)
    return trainer
