"""The components that a model stores, in addition to its head, to decide on an answer."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tepal.calibration.calibrator import Calibrator
from tepal.calibration.conformal import ConformalPredictor
from tepal.calibration.exemplars import ExemplarIndex
from tepal.calibration.familiarity import FamiliarityThresholds
from tepal.calibration.fusion import Fusion
from tepal.calibration.geographic_prior import GeographicPrior
from tepal.calibration.mislabels import SuspectedMislabel
from tepal.datasets.labels import group_by_label
from tepal.utils.arrays import IndexArray


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """A component is None if it could not be fitted, or did not help in validation."""

    exemplars: ExemplarIndex | None = None  # training photos to compare new ones with
    calibrator: Calibrator | None = None  # the probability that an answer is correct
    rejection: FamiliarityThresholds | None = None  # similarity limits, if no calibrator
    conformal: ConformalPredictor | None = None
    fusion: Fusion = field(default_factory=Fusion)  # combines several photos of one plant
    geographic_prior: GeographicPrior | None = None
    suspected_mislabels: tuple[SuspectedMislabel, ...] = ()

    @cached_property
    def example_indices(self) -> list[IndexArray]:
        """For each species, the exemplars to display as examples of it.

        They exclude the suspected mislabels, unless the species has no other exemplar.
        """
        if not self.exemplars:
            return []
        is_trusted = np.ones(len(self.exemplars.species), bool)
        is_trusted[[mislabel.exemplar_index for mislabel in self.suspected_mislabels]] = False
        return [
            indices[is_trusted[indices]] if is_trusted[indices].any() else indices
            for indices in group_by_label(self.exemplars.species)
        ]
