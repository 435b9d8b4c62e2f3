"""Resolve a config's `auto` settings for the device, the network and the photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from math import ceil, sqrt
from pathlib import Path
from statistics import median
from typing import Any

import torch

from tepal.images.decoding import create_changed_photo_error, open_photo_file
from tepal.methods.config import Settings
from tepal.methods.fgdcc.config import FgdccConfig
from tepal.utils.errors import PhotoError, TepalError

# The augmented samples that a run should reach, and the minimum and maximum number of epochs
CPU_BUDGET, GPU_BUDGET = (6_000, 2, 8), (200_000, 10, 30)
SMALL_GRID_SIZE = 12  # patches along a side: 168 pixels for DINOv2
# The blocks that a CPU trains up to SMALL_GRID_SIZE and above it, at about the same cost
SMALL_GRID_BLOCK_COUNT, LARGE_GRID_BLOCK_COUNT = 8, 4
MAX_MEASURED_PHOTOS = 64


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    block_count: int  # the final blocks that are trained
    train_size: int
    epoch_count: int
    batch_size: int
    learning_rate: float
    drop_path: float
    micro_batch_size: int
    compile: bool
    use_bfloat16: bool

    def to_settings(self) -> Settings:
        """Return the values that a model's manifest records, by key."""
        return {
            "blocks": self.block_count,
            "train_size": self.train_size,
            "epochs": self.epoch_count,
            "batch": self.batch_size,
            "learning_rate": self.learning_rate,
            "drop_path": self.drop_path,
            "bfloat16": self.use_bfloat16,
        }


def create_plan(
    config: FgdccConfig,
    vit: Any,
    *,
    sample_count: int,
    device: torch.device,
    photo_size: float | None,
    float32: bool,
) -> TrainingPlan:
    """Plan epochs of `sample_count` photos.

    A CPU trains below `vit`'s size only if that loses no pixels at `photo_size`, the result of
    `measure_photo_size`. None keeps `vit`'s size.
    """
    is_cpu, depth, size = device.type == "cpu", len(vit.blocks), vit.patch_embed.img_size[0]
    small_size = SMALL_GRID_SIZE * vit.patch_embed.patch_size[0]
    has_small_photos = photo_size is not None and photo_size <= small_size
    auto_size = min(size, small_size) if is_cpu and has_small_photos else size
    train_size = _resolve_keyword(config.train_size, auto=auto_size, full=size)
    cpu_block_count = SMALL_GRID_BLOCK_COUNT if train_size <= small_size else LARGE_GRID_BLOCK_COUNT
    block_count = _resolve_keyword(
        config.block_count, auto=min(cpu_block_count, depth) if is_cpu else depth, all=depth
    )
    if block_count > depth:
        raise TepalError(
            f"blocks is {block_count}, but the backbone has {depth}. Use 'all' or fewer."
        )
    total_samples, min_epochs, max_epochs = CPU_BUDGET if is_cpu else GPU_BUDGET
    auto_epoch_count = min(max(ceil(total_samples / sample_count), min_epochs), max_epochs)
    batch_size = min(_resolve_keyword(config.batch_size, auto=16 if is_cpu else 64), sample_count)
    auto_micro_batch_size = ceil(batch_size / ceil(batch_size / 16)) if is_cpu else batch_size
    auto_learning_rate = 1.25e-4 if block_count <= 8 else 6e-5
    auto_drop_path = 0.3 if depth >= 32 else 0.1  # as in MAE
    can_compile = device.type == "cuda" and find_spec("triton") is not None
    return TrainingPlan(
        block_count=block_count,
        train_size=train_size,
        epoch_count=_resolve_keyword(config.epoch_count, auto=auto_epoch_count),
        batch_size=batch_size,
        learning_rate=_resolve_keyword(config.optimizer.learning_rate, auto=auto_learning_rate),
        drop_path=_resolve_keyword(config.regularization.drop_path, auto=auto_drop_path),
        micro_batch_size=_resolve_keyword(
            config.performance.micro_batch_size, auto=auto_micro_batch_size
        ),
        compile=_resolve_keyword(config.performance.compile, auto=can_compile),
        use_bfloat16=not float32 and _has_native_bfloat16(device),
    )


def measure_photo_size(paths: Sequence[Path]) -> float:
    """Return the side of a square with the median area of an evenly spaced sample of `paths`."""
    areas = []
    for path in paths[:: ceil(len(paths) / MAX_MEASURED_PHOTOS)]:
        try:
            with open_photo_file(path) as image:
                areas.append(image.width * image.height)
        except PhotoError as error:
            raise create_changed_photo_error(path, str(error)) from error
    return sqrt(median(areas))


def _resolve_keyword[T](setting: Any, **keyword_values: T) -> T:
    return keyword_values.get(setting, setting)


def _has_native_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
