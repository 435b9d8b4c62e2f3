"""The `Method` of Fisher vectors. Numba is slow to import and optional, so imports are lazy.

Codebooks are the encoder's fitted state: the descriptor projections and Gaussian mixtures.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from tepal.datasets.records import PhotoRecord
from tepal.methods.base import Method, TrainingResult
from tepal.methods.fisher.classification.head import LinearHead
from tepal.methods.options import TrainingOptions
from tepal.utils.extras import require_extra
from tepal.utils.stored_files import Tensors

if TYPE_CHECKING:
    from tepal.methods.fisher.codebooks.encoder import Codebooks, FisherEncoder
    from tepal.methods.fisher.config import FisherConfig


class FisherMethod(Method["FisherConfig"]):
    extra = "fisher"
    supported_options = frozenset({"size"})
    encoder_key = "codebooks"

    def get_config_class(self) -> type[FisherConfig]:
        from tepal.methods.fisher.config import FisherConfig

        return FisherConfig

    def fit(
        self, records: list[PhotoRecord], options: TrainingOptions, config: FisherConfig
    ) -> TrainingResult:
        from tepal.methods.fisher.training import train_fisher

        return train_fisher(records, options, config)

    def load_encoder_state(self, entry: dict[str, Any], directory: Path) -> Codebooks:
        require_extra("fisher", f"The fisher model {directory}")
        from tepal.methods.fisher.codebooks.encoder import Codebooks

        return Codebooks.from_json(entry, directory)

    def create_encoder(self, state: Codebooks, *, device: str, float32: bool) -> FisherEncoder:
        from tepal.methods.fisher.codebooks.encoder import FisherEncoder

        return FisherEncoder(state, float32=float32)

    def load_head(self, state: Codebooks, tensors: Tensors) -> LinearHead:
        head = LinearHead.from_tensors(tensors, state.width)
        if not set(map(tuple, head.column_ranges)) <= set(state.column_ranges.values()):
            raise ValueError("its codebooks do not match the head")
        return head
