"""The `frozen` method: embed the photos once with an unchanged backbone, and fit the heads.

`routing` selects the photo types that get their own head. Subclasses are clusters in a species.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from tepal.datasets.domains import Routing
from tepal.datasets.records import PhotoRecord
from tepal.methods.backbone_method import BackboneMethod
from tepal.methods.base import TrainingResult
from tepal.methods.options import FitOptions

if TYPE_CHECKING:
    from tepal.features.training_set import TrainingSet
    from tepal.heads.fit_result import FitResult
    from tepal.methods.frozen.config import FrozenConfig


class FrozenMethod(BackboneMethod["FrozenConfig"]):
    supports_refit = True

    def get_config_class(self) -> type[FrozenConfig]:
        from tepal.methods.frozen.config import FrozenConfig

        return FrozenConfig

    def fit(
        self, records: list[PhotoRecord], options: FitOptions, config: FrozenConfig
    ) -> TrainingResult:
        from tepal.methods.frozen.training import train_frozen

        settings = {"subclasses": config.subclasses, "seed": options.seed}
        fit_heads = partial(self.refit, routing=config.routing, settings=settings)
        return train_frozen(records, options, config.backbone, fit_heads)

    def refit(
        self, training_set: TrainingSet, routing: Routing, settings: Mapping[str, Any]
    ) -> FitResult:
        from tepal.heads.cross_validation import fit_routed_prototype_heads

        subclasses = settings["subclasses"]
        fit = fit_routed_prototype_heads(
            training_set, routing, subclasses=subclasses != "off", seed=settings["seed"]
        )
        return replace(fit, settings={"subclasses": subclasses} | fit.settings)

    def is_cross_validated(self, settings: Mapping[str, Any]) -> bool:
        return True
