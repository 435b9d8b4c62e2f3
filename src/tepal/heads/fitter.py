"""Fit a prototype (nearest-mean) head with given hyperparameters.

It has a prototype for each subclass, which is a k-means cluster of one species' photos.
"""

from dataclasses import dataclass, replace

import numpy as np

from tepal.heads.kmeans import Clusters, cluster_species
from tepal.heads.logistic import fit_logistic_regression
from tepal.heads.prototypes import Prototypes, SubclassStatistics
from tepal.heads.subclass_head import SubclassHead
from tepal.heads.subclasses import SubclassAssignment, select_by_inertia
from tepal.utils.arrays import Float32Array, FloatArray, IndexArray


@dataclass(frozen=True)
class HeadConfig:
    """The hyperparameters of a prototype head. Tuning starts from the defaults."""

    ridge: float = 2.0
    subclass_penalty: float | None = None  # the cost of a subclass; None for one per species
    subclass_weight: float = 0.0  # a prototype is its species' mean at 0, and its subclass's at 1
    genus_weight: float = 0.0  # the multiple of its genus' mean that is added to a prototype
    logistic_weight: float = 0.0  # the multiple of a logistic regression's scores that is added


class HeadFitter:
    """Fits heads to one set of photos, and caches the work that successive configs share."""

    def __init__(
        self,
        vectors: FloatArray,
        indices_by_species: list[IndexArray],
        *,
        genera: IndexArray | None = None,  # the genus index of each species
        seed: int,
    ) -> None:
        self.genera = genera
        self.vectors, self.indices_by_species, self.seed = vectors, indices_by_species, seed
        self._clusters: Clusters | None = None
        self._statistics: dict[float | None, SubclassStatistics] = {}
        self._last_prototypes: tuple[tuple[float | None, float], Prototypes] | None = None

    def select_species(self, species: IndexArray) -> "HeadFitter":
        """Return a fitter of only the photos of `species`, which it numbers in that order."""
        indices = [self.indices_by_species[index] for index in species]
        genera = None if self.genera is None else self.genera[species]
        return HeadFitter(self.vectors, indices, genera=genera, seed=self.seed)

    def fit_head(self, config: HeadConfig) -> SubclassHead:
        penalty, ridge = key = config.subclass_penalty, config.ridge
        if penalty not in self._statistics:
            assignment = self.assign_subclasses(penalty)
            self._statistics[penalty] = SubclassStatistics.from_vectors(self.vectors, assignment)
        # Prototypes are large, and only the next config can share them.
        if self._last_prototypes is None or self._last_prototypes[0] != key:
            self._last_prototypes = key, Prototypes(self._statistics[penalty], ridge=ridge)
        return self._build_head(self._last_prototypes[1], config)

    def fit_given_subclasses(
        self, assignment: SubclassAssignment, config: HeadConfig
    ) -> SubclassHead:
        """Fit a head with the subclasses of `assignment`, whatever `config.subclass_penalty`."""
        statistics = SubclassStatistics.from_vectors(self.vectors, assignment)
        return self._build_head(Prototypes(statistics, ridge=config.ridge), config)

    def fit_logistic_regression(self) -> tuple[Float32Array, Float32Array]:
        counts = list(map(len, self.indices_by_species))
        vectors = self.vectors[np.concatenate(self.indices_by_species)]
        return fit_logistic_regression(vectors, np.arange(len(counts)).repeat(counts))

    def _build_head(self, prototypes: Prototypes, config: HeadConfig) -> SubclassHead:
        head = prototypes.build_head(
            subclass_weight=config.subclass_weight,
            genera=self.genera,
            genus_weight=config.genus_weight,
        )
        if not config.logistic_weight:
            return head
        weights, bias = self.fit_logistic_regression()
        return replace(
            head,
            species_weights=head.species_weights + config.logistic_weight * weights,
            subclass_bias=head.subclass_bias + config.logistic_weight * bias[head.subclass_species],
        )

    def assign_subclasses(self, penalty: float | None) -> SubclassAssignment:
        indices = self.indices_by_species
        if penalty is None:
            return SubclassAssignment.from_species(indices)
        self._clusters = self._clusters or cluster_species(self.vectors, indices, seed=self.seed)
        count_mask = select_by_inertia(indices, self._clusters, penalty)
        return SubclassAssignment.from_clusters(indices, self._clusters.labels, count_mask)
