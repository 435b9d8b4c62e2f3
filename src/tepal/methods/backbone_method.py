"""The base class of methods whose model is a backbone with a linear head (`SubclassHead`)."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from tepal.backbones.encoder import BackboneEncoder
from tepal.backbones.spec import Backbone
from tepal.heads.subclass_head import SubclassHead
from tepal.methods.base import Method
from tepal.methods.options import TrainingOptions
from tepal.utils.stored_files import Tensors

if TYPE_CHECKING:
    from tepal.methods.config import BaseConfig


class BackboneMethod[ConfigT: BaseConfig](Method[ConfigT]):
    """A subclass's config must have the key `backbone`."""

    supported_options = frozenset({"quality", "backbone", "weights", "size", "subclasses"})
    supports_gpu = True
    encoder_key = "backbone"

    def load_encoder_state(self, entry: dict[str, Any], directory: Path) -> Backbone:
        return Backbone.from_json(entry, directory)

    def create_encoder(self, state: Backbone, *, device: str, float32: bool) -> BackboneEncoder:
        return BackboneEncoder(state, device=device, float32=float32)

    def load_head(self, state: Backbone, tensors: Tensors) -> SubclassHead:
        return SubclassHead.from_tensors(tensors)

    def describe_run(self, options: TrainingOptions, config: ConfigT) -> dict[str, Any]:
        from tepal.backbones.preparation import prepare_backbone

        settings = super().describe_run(options, config)
        backbone = prepare_backbone(
            settings["backbone"], weights=options.weights, size=options.size
        )
        return settings | {
            "backbone": backbone.weights.name,
            "size": options.size,
            "device": options.device.partition(":")[0],
        }
