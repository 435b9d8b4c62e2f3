"""The options of a training run: the one declaration behind `tepal.train` and `tepal train`.

A look, or subclass, is a cluster of one species' photos, and an observation is the photos of one
plant. An exemplar is a training photo that a model stores, and its picture is a small copy of it.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

from tepal.backbones.quality import Quality
from tepal.calibration.precision import DEFAULT_PRECISION, check_precision
from tepal.datasets.source_types import LabelLocation
from tepal.utils.errors import TepalError

if TYPE_CHECKING:  # the command line reads the defaults without importing NumPy
    from tepal.datasets.readers.columns import Columns
    from tepal.datasets.split_groups import SplitBy

type ConfigSource = str | os.PathLike[str] | Mapping[str, Any]

DEFAULT_METHOD = "frozen"
# A method lists those that it uses in `supported_options`. Setting any other is an error.
METHOD_SPECIFIC_OPTIONS = ("quality", "backbone", "weights", "size", "subclasses", "run_folder")


@dataclass(frozen=True)
class TrainingOptions:
    """The arguments of `tepal.train`. None leaves the choice to the config or the preset.

    Args:
        source: A directory, a table or an archive of labelled photos. `tepal.train` also takes
            (path, species) pairs, or a data frame with the columns of a table.
        method: "frozen", "fgdcc", "fisher", or the name of another registered method.
        preset: The name of one of the method's presets.
        config: A TOML file or a mapping with settings that override the preset.
        quality: "fast", "best", or "auto" for the most accurate network that the number of photos
            allows. `backbone` and `size` outrank it.
        backbone: A short name such as "dinov2-base", a timm name, or a directory of weights.
        weights: A checkpoint file that replaces the backbone's pretrained weights.
        size: The side length in pixels at which photos are read.
        subclasses: "auto" lets a species have several looks, and "off" gives each one.
        seed: The random seed. The same seed and photos give the same model.
        split_by: What no validation split divides: "observation", "observer" or "date".
        precision: The target for the share of answers that are correct, from 0.5 to below 1.
        background: A source of photos of other plants, which the model learns to reject.
        labels: Where a directory has its species: in the names of its "folders", in each photo's
            "filename" or in its "keywords". None uses its metadata files, or else its folders.
        names: A table of the species' common names and synonyms, which outranks the source.
        columns: A table's column name for each field, such as `{"path": "Foto"}`.
        run_folder: The directory for checkpoints and curves. By default it is in the cache.
        examples: True stores a picture and the credit of every exemplar in the model, False
            stores none, and None stores those with an open licence.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        float32: Whether to compute in full precision, which is several times slower.
        progress: Whether to show progress bars on standard error.
    """

    source: str | os.PathLike[str]
    _: KW_ONLY
    method: str = DEFAULT_METHOD
    preset: str | None = None
    config: ConfigSource | None = None
    quality: Quality | None = None
    backbone: str | os.PathLike[str] | None = None
    weights: str | os.PathLike[str] | None = None
    size: int | None = None
    subclasses: Literal["auto", "off"] | None = None
    seed: int = 0
    split_by: SplitBy = "observation"
    precision: float = DEFAULT_PRECISION
    background: str | os.PathLike[str] | None = None
    labels: LabelLocation | None = None
    names: str | os.PathLike[str] | None = None
    columns: Columns | None = None
    run_folder: str | os.PathLike[str] | None = None
    examples: bool | None = None
    device: str = "auto"
    float32: bool = False
    progress: bool = False

    def __post_init__(self) -> None:
        if self.subclasses not in ("auto", "off", None):
            raise TepalError(f"subclasses must be 'auto' or 'off', not {self.subclasses!r}.")
        if self.quality not in (None, *get_args(Quality)):
            raise TepalError(f"quality must be 'auto', 'fast' or 'best', not {self.quality!r}.")
        check_precision(self.precision)
        if self.seed < 0:
            raise TepalError(f"seed must be at least 0, not {self.seed}.")


@dataclass(frozen=True, kw_only=True)
class FitOptions(TrainingOptions):
    """The options that a method receives, with the number of photos of other plants to embed."""

    background_photo_count: int
