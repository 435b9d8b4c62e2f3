"""The interface between a training method and the rest of Tepal."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

if TYPE_CHECKING:  # loading a model imports this module, and needs little of the following
    from tepal.datasets.domains import Routing
    from tepal.datasets.records import PhotoRecord
    from tepal.features.encoder import Encoder
    from tepal.features.state import EncoderState
    from tepal.features.training_set import TrainingSet
    from tepal.heads.base import Head
    from tepal.heads.fit_result import FitResult
    from tepal.methods.config import BaseConfig
    from tepal.methods.options import FitOptions, TrainingOptions
    from tepal.utils.extras import Extra
    from tepal.utils.stored_files import Tensors


class TrainingResult(NamedTuple):
    """What `Method.fit` returns. Calibration, storage and serving are the same for any method."""

    encoder: Encoder
    training_set: TrainingSet  # with the encoder's vectors, or count sketches of very wide ones
    fit: FitResult


class Method[ConfigT: BaseConfig](ABC):
    """A way to obtain an encoder and a head from labelled photos.

    A subclass's module is imported whenever one of its models is loaded, so it should import its
    config and its training code inside the functions that need them.

    Attributes:
        name: The name in the registry.
        extra: The optional dependency group that training needs.
        supported_options: The members of `METHOD_SPECIFIC_OPTIONS` that the method uses.
        supports_gpu: Whether `TrainingOptions.device` may name a GPU.
        supports_refit: Whether the method implements `refit`, which `tepal.add` needs.
        encoder_key: The manifest key of the entry that `EncoderState.to_json` returns.
        comparison_settings: Defaults that equalize the training budget of `tepal.compare` runs.
    """

    extra: ClassVar[Extra | None] = None
    supported_options: ClassVar[frozenset[str]] = frozenset()
    supports_gpu: ClassVar[bool] = False
    supports_refit: ClassVar[bool] = False
    encoder_key: ClassVar[str] = "encoder"
    comparison_settings: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def get_config_class(self) -> type[ConfigT]:
        """Return the class that declares the method's settings and presets."""

    @abstractmethod
    def fit(
        self, records: list[PhotoRecord], options: FitOptions, config: ConfigT
    ) -> TrainingResult:
        """Train on `records`, which have at least two species, with validated `options`."""

    @abstractmethod
    def load_encoder_state(self, entry: dict[str, Any], directory: Path) -> EncoderState:
        """Read the manifest's `entry` and its files in `directory`; raise ValueError if invalid."""

    @abstractmethod
    def create_encoder(self, state: Any, *, device: str, float32: bool) -> Encoder:
        """Return the encoder for a `state` from `load_encoder_state`."""

    @abstractmethod
    def load_head(self, state: Any, tensors: Tensors) -> Head:
        """Invert `Head.to_tensors` for the encoder `state`. `tensors` has other entries too."""

    def refit(
        self, training_set: TrainingSet, routing: Routing, settings: Mapping[str, Any]
    ) -> FitResult:
        """Fit new heads to the vectors of `training_set`, with a model's stored `settings`.

        `routing` selects the photo types, such as flower, that get a head of their own.
        """
        raise NotImplementedError

    def is_cross_validated(self, settings: Mapping[str, Any]) -> bool:
        """Return whether a model with `settings` was validated on several folds, not just one."""
        return False

    def describe_run(self, options: TrainingOptions, config: ConfigT) -> dict[str, Any]:
        """Return, as JSON values, what determines a result apart from the photos and the seed."""
        return config.to_settings(include_performance=False)

    def clean_up_run(self, run_directory: Path) -> None:  # noqa: B027 (optional)
        """Release what a finished run of `tepal.compare` holds in `run_directory` or in memory."""
