"""Resolve `TrainingOptions` to a method and its config, refusing whatever would have no effect."""

import os
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from tepal.backbones.device import select_device
from tepal.methods.base import Method
from tepal.methods.config import BaseConfig, Settings, read_settings
from tepal.methods.options import METHOD_SPECIFIC_OPTIONS, TrainingOptions
from tepal.methods.registry import get_method, list_methods
from tepal.utils.errors import TepalError
from tepal.utils.extras import require_extra
from tepal.utils.text import format_alternatives


def resolve_options(options: TrainingOptions) -> tuple[Method[Any], BaseConfig]:
    """Return the method and the config that `options` select, or raise `TepalError`.

    An option overrides the config's setting of the same name, which overrides the preset's.
    """
    method = get_method(options.method)
    _check_supported_options(method, options)
    if method.extra:
        require_extra(method.extra, f"The {method.name} method")
    settings = read_settings(options.config)
    for key in ("preset", *method.supported_options & {*method.get_config_class().list_keys()}):
        if (value := getattr(options, key)) is not None:
            settings[key] = os.fspath(value) if isinstance(value, os.PathLike) else value
    is_file = options.config is not None and not isinstance(options.config, Mapping)
    origin = str(options.config) if is_file else "config"
    config = build_config(method, settings, origin)
    for key, reason in config.find_ineffective_keys().items():
        if settings.get(key, 0) != 0:  # false or 0 asks for what happens anyway
            raise TepalError(f"{origin}: {key} has no effect {reason}. Remove it.")
    return method, config


def build_config(method: Method[Any], settings: Settings, origin: str) -> BaseConfig:
    """Apply `settings` to the preset that they name. `origin` starts each error message."""
    settings, config_class = dict(settings), method.get_config_class()
    if (intended_method := settings.pop("method", method.name)) != method.name:
        raise TepalError(
            f"{origin} is for the method {intended_method!r}, not {method.name}. Change --method."
        )
    preset = settings.pop("preset", "default")
    if preset not in list(config_class.presets):
        hint = _suggest_methods(lambda other: preset in list(other.get_config_class().presets))
        raise TepalError(
            f"The {method.name} method has no preset {preset!r}. "
            f"Use {format_alternatives(config_class.presets)}{hint}."
        )
    for key in settings:
        _check_key(method, key, origin)
    settings = config_class.presets[preset] | settings
    try:
        config: BaseConfig = config_class.from_settings(settings)
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        messages = (detail["msg"] for detail in error.errors() if detail["loc"][0] == key)
        constraints = dict.fromkeys(message.split(" should be ", 1)[-1] for message in messages)
        raise TepalError(
            f"{origin}: {key} must be {' or '.join(constraints)}, not {settings[key]!r}."
        ) from error
    config.check_combination()
    return config


def _check_supported_options(method: Method[Any], options: TrainingOptions) -> None:
    unsupported = (
        name
        for name in METHOD_SPECIFIC_OPTIONS
        if name not in method.supported_options and getattr(options, name) is not None
    )
    if name := next(unsupported, None):
        hint = _suggest_methods(lambda other: name in other.supported_options)
        raise TepalError(
            f"The {method.name} method takes no {name.replace('_', ' ')}. Leave it out{hint}."
        )
    if not method.supports_gpu and options.device not in ("auto", "cpu"):
        select_device(options.device)  # an unknown or missing device has a more specific error
        raise TepalError(
            f"The {method.name} method runs only on the CPU. Leave out the device {options.device}."
        )


def _check_key(method: Method[Any], key: str, origin: str) -> None:
    keys = method.get_config_class().list_keys()
    if key in keys:
        return
    if method_hint := _suggest_methods(lambda other: key in other.get_config_class().list_keys()):
        hint = f"Remove it{method_hint}."
    elif matches := get_close_matches(str(key).lower(), ["preset", *keys], n=1):
        hint = f"Did you mean {matches[0]}?"
    else:
        hint = f"Its settings are {', '.join(keys)}."
    raise TepalError(f"{origin}: the {method.name} method has no setting {key!r}. {hint}")


def _suggest_methods(is_suitable: Callable[[Method[Any]], bool]) -> str:
    """Return a clause that names the methods for which `is_suitable` holds, if there are any."""
    names = [method.name for method in list_methods() if is_suitable(method)]
    return f", or use --method {format_alternatives(names)}" if names else ""
