"""The registry of training methods. A method's module is imported when it is first used."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tepal.utils.errors import TepalError
from tepal.utils.text import format_alternatives

if TYPE_CHECKING:  # the command line lists the names without importing NumPy
    from tepal.methods.base import Method

_METHODS: dict[str, str | type[Method[Any]]] = {
    "frozen": "tepal.methods.frozen.method:FrozenMethod",
    "fgdcc": "tepal.methods.fgdcc.method:FgdccMethod",
    "fisher": "tepal.methods.fisher.method:FisherMethod",
}


def register_method(name: str, method_class: str | type[Method[Any]]) -> None:
    """Make a method available to `tepal.train(method=name)` and to `tepal.load`.

    Args:
        name: The name that users give, and that a model's manifest stores.
        method_class: A subclass of `Method`, or its import path as "package.module:Class".
    """
    if name in _METHODS:
        raise ValueError(f"A method named {name!r} is already registered.")
    _METHODS[name] = method_class


def list_method_names() -> list[str]:
    """Return the names of the registered methods."""
    return list(_METHODS)


def get_method(name: str) -> Method[Any]:
    """Return the method `name`, or raise `TepalError` if it is not registered."""
    if name not in list_method_names():  # a list, because a config can give an unhashable value
        raise TepalError(f"Unknown method {name!r}. Use {format_alternatives(_METHODS)}.")
    entry = _METHODS[name]
    method_class = resolve_name(entry) if isinstance(entry, str) else entry
    return method_class(name)


def list_methods() -> list[Method[Any]]:
    """Return every registered method."""
    return [get_method(name) for name in _METHODS]
