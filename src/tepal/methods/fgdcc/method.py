"""The `fgdcc` method, which fine-tunes a backbone as in Dourado Filho and Calumby's FGDCC paper.

Its models load without torch, so training is imported lazily.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tepal.datasets.records import PhotoRecord
from tepal.methods.backbone_method import BackboneMethod
from tepal.methods.base import TrainingResult
from tepal.methods.options import FitOptions

if TYPE_CHECKING:
    from tepal.methods.fgdcc.config import FgdccConfig


class FgdccMethod(BackboneMethod["FgdccConfig"]):
    extra = "torch"
    supported_options = BackboneMethod.supported_options | {"run_folder"}
    comparison_settings = dict.fromkeys(("blocks", "train_size", "epochs", "batch"), "auto")

    def get_config_class(self) -> type[FgdccConfig]:
        from tepal.methods.fgdcc.config import FgdccConfig

        return FgdccConfig

    def fit(
        self, records: list[PhotoRecord], options: FitOptions, config: FgdccConfig
    ) -> TrainingResult:
        from tepal.methods.fgdcc.training import train_fgdcc

        return train_fgdcc(records, options, config)

    def is_cross_validated(self, settings: Mapping[str, Any]) -> bool:
        return not settings["fine_tuned"]  # only a head on the unchanged backbone has folds

    def clean_up_run(self, run_directory: Path) -> None:
        import torch

        from tepal.methods.fgdcc.checkpoint import delete_checkpoint

        delete_checkpoint(run_directory)
        torch.compiler.reset()  # it stops recompiling a function after a few variants
