"""Temperature-scaled heads: a general classifier, and optionally one for each domain.

A domain is a kind of photo, by its background (sheet or natural) or its organ, such as flower.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tepal.datasets.domains import Routing, get_domain
from tepal.heads.base import Head
from tepal.heads.temperature import compute_log_softmax
from tepal.utils.arrays import Float32Array, FloatArray, IndexArray


@dataclass(frozen=True)
class AccuracyEstimate:
    """The accuracy on training photos that were held out.

    `photos` and `species` are counts. Their names are part of the public API.

    Attributes:
        photos: The number of held-out photos.
        species: The number of species among them.
        top1: The top-1 accuracy, averaged over photos.
        macro_top1: The top-1 accuracy, averaged over species.
    """

    photos: int
    species: int
    top1: float
    macro_top1: float


@dataclass(frozen=True)
class Classifier:
    head: Head
    temperature: float
    estimate: AccuracyEstimate | None

    def compute_log_probabilities(self, vectors: FloatArray) -> Float32Array:
        return compute_log_softmax(self._invariant_head.compute_scores(vectors), self.temperature)

    @cached_property
    def _invariant_head(self) -> Head:
        return self.head.to_batch_invariant()


@dataclass(frozen=True)
class DomainClassifiers:
    """The classifier of each domain, with the indices of the species that it scores."""

    routing: Routing = "none"
    classifiers: dict[str, tuple[Classifier, IndexArray]] = field(default_factory=dict)

    def refine_log_probabilities(
        self, log_probabilities: Float32Array, vectors: FloatArray, organs: Sequence[str]
    ) -> None:
        """Update the general classifier's `log_probabilities` in place.

        A species without a training photo in a domain keeps its general probability there. The
        domain's classifier distributes the remaining probability mass.
        """
        photo_domains = [get_domain(organ, self.routing) for organ in organs]
        for domain, (classifier, species) in self.classifiers.items():
            if indices := [i for i, name in enumerate(photo_domains) if name == domain]:
                submatrix = np.ix_(np.array(indices), species)
                log_mass = np.logaddexp.reduce(log_probabilities[submatrix], axis=1, keepdims=True)
                conditional = classifier.compute_log_probabilities(vectors[indices])
                log_probabilities[submatrix] = conditional + np.minimum(log_mass, 0)
