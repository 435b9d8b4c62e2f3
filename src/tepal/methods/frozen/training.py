"""Embed the photos and fit the heads, and repeat that with a larger network for `auto`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import msgspec

from tepal.backbones.device import select_device
from tepal.backbones.encoder import BackboneEncoder
from tepal.backbones.quality import FAST_LEVEL, SUFFICIENT_ACCURACY, select_affordable_level
from tepal.backbones.spec import Backbone
from tepal.calibration.exemplars import should_cache_pictures
from tepal.datasets.records import PhotoRecord
from tepal.features.training_set import TrainingSet, build_training_set
from tepal.heads.fit_result import FitResult
from tepal.methods.base import TrainingResult
from tepal.methods.options import FitOptions
from tepal.methods.quality import prepare_level, prepare_requested_backbone
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger, suppress_repeated_messages

# The last blocks of DINOv2-B and -L discard more texture than those of DINOv2-S, so their first
# two intermediate features get the weight of the output.
TEXTURE_WEIGHTS = {"vit_base_patch14_dinov2": 1.0, "vit_large_patch14_dinov2": 1.0}


def apply_texture_weight(backbone: Backbone) -> Backbone:
    spec, features = backbone.spec, backbone.spec.intermediate_features
    if (weight := TEXTURE_WEIGHTS.get(spec.architecture)) is None:
        return backbone
    early = [msgspec.structs.replace(feature, weight=weight) for feature in features[:2]]
    return replace(backbone, spec=replace(spec, intermediate_features=(*early, *features[2:])))


def train_frozen(
    records: list[PhotoRecord],
    options: FitOptions,
    backbone_name: str | None,
    fit_heads: Callable[[TrainingSet], FitResult],
) -> TrainingResult:
    options = replace(options, device=select_device(options.device))

    def create_encoder(backbone: Backbone) -> BackboneEncoder:
        backbone = apply_texture_weight(backbone)
        encoder = BackboneEncoder(backbone, device=options.device, float32=options.float32)
        if not options.float32:
            encoder.state = backbone.drop_block_weights()
        return encoder

    def train_with(encoder: BackboneEncoder) -> TrainingResult:
        encode = partial(
            encoder.encode_files,
            progress=options.progress,
            cache_pictures=should_cache_pictures(records),  # small copies, for display
        )
        training_set = build_training_set(
            encode, records, options.source, device=encoder.device, split_by=options.split_by
        )
        return TrainingResult(encoder, training_set, fit_heads(training_set))

    encoder = create_encoder(prepare_requested_backbone(backbone_name, options, len(records)))
    is_network_given = backbone_name or options.weights or options.size
    if is_network_given or options.quality not in (None, "auto"):
        return train_with(encoder)
    with suppress_repeated_messages():
        result = train_with(encoder)
        photo_count = len(result.training_set.records) + options.background_photo_count
        level, validation = select_affordable_level(photo_count), result.fit.validation
        accuracy = validation.estimate.macro_top1 if validation else None
        if level == FAST_LEVEL or (accuracy and accuracy > SUFFICIENT_ACCURACY):
            return result
        if accuracy is not None:
            logger.info("The fast network scores %.1f%% in cross-validation.", 100 * accuracy)
        try:
            backbone = prepare_level(level, encoder, photo_count)
        except TepalError as error:  # without a connection, a weaker model is better than none
            logger.warning("%s Keeping the fast network.", error)
            return result
        encoder = create_encoder(backbone)
        del backbone  # it holds the float16 weights
        return train_with(encoder)
