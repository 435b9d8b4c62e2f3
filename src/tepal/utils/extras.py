"""Check that an optional dependency group (a pip extra) is installed before it is imported."""

from importlib.util import find_spec
from typing import Literal

from tepal.utils.errors import TepalError

type Extra = Literal["torch", "fisher", "parquet", "bioclip"]

EXTRA_MODULES: dict[Extra, tuple[str, ...]] = {
    "torch": ("torch", "torchvision", "timm", "onnxscript", "sklearn", "tensorboard"),
    "fisher": ("numba", "sklearn"),  # for the Fisher vector training method
    "parquet": ("pyarrow",),
    "bioclip": ("open_clip",),
}


def has_extra(extra: Extra) -> bool:
    """Return whether every module of `extra` is installed, without importing any."""
    return all(find_spec(module) for module in EXTRA_MODULES[extra])


def format_install_hint(extra: Extra) -> str:
    """Return the sentence that gives the install command of `extra`."""
    return f'In Tepal\'s source directory, run: pip install ".[{extra}]"'


def require_extra(extra: Extra, feature: str) -> None:
    """Raise `TepalError` with the install command if `extra` is missing.

    `feature` is the subject of the message, such as "The fisher method".
    """
    if not has_extra(extra):
        raise TepalError(f"{feature} needs the {extra} extra. {format_install_hint(extra)}")
