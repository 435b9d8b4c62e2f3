"""The interface of what a model stores about its encoder, which maps photos to vectors."""

from typing import Any, Protocol

from tepal.utils.stored_files import StoredFile


class EncoderState(Protocol):
    """An encoder's parameters, from which the training method's `create_encoder` builds it."""

    @property
    def name(self) -> str:
        """The name that reports show, such as that of the backbone."""

    @property
    def files(self) -> list[StoredFile]:
        """The files to write to the model's directory."""

    def to_json(self) -> dict[str, Any]:
        """Return the entry in the model's JSON manifest that `load_encoder_state` reads."""
