"""The base class of a method's settings, which users give as flat keys in TOML or a mapping."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict

from tepal.methods.options import ConfigSource
from tepal.utils.errors import TepalError, summarize_error

type Settings = dict[str, Any]


class BaseConfig(BaseModel):
    """Validated settings. A field is one setting, or a section: another `BaseConfig`.

    A setting's key is its field's alias or else its name, whichever section it is in.

    Attributes:
        presets: For each preset, the settings that differ from the fields' defaults.
        performance_keys: Keys that change the speed or the memory use, but not the result.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    presets: ClassVar[Mapping[str, Settings]] = {"default": {}}
    performance_keys: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    def list_keys(cls) -> list[str]:
        """Return the keys of all settings, including those of the sections."""
        sections = cls._get_sections()
        return [
            key
            for name, field in cls.model_fields.items()
            for key in (sections[name].list_keys() if name in sections else [field.alias or name])
        ]

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Validate the flat `settings`. A pydantic `ValidationError` locates an error by key."""
        values = dict(settings)
        sections = {
            name: section.from_settings(
                {key: values.pop(key) for key in section.list_keys() if key in values}
            )
            for name, section in cls._get_sections().items()
        }
        return cls.model_validate(sections | values)

    def to_settings(self, *, include_performance: bool = True) -> Settings:
        """Return the flat settings by key, with or without the `performance_keys`."""
        settings: Settings = {}
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            is_section = isinstance(value, BaseConfig)
            settings |= value.to_settings() if is_section else {field.alias or name: value}
        excluded_keys = () if include_performance else self.performance_keys
        return {key: value for key, value in settings.items() if key not in excluded_keys}

    def find_ineffective_keys(self) -> dict[str, str]:
        """Map each key that these settings disable to the reason, such as "without focus"."""
        return {}

    def check_combination(self) -> None:
        """Raise `TepalError` if settings that are valid alone contradict each other."""

    @classmethod
    def _get_sections(cls) -> dict[str, type["BaseConfig"]]:
        return {
            name: field.annotation
            for name, field in cls.model_fields.items()
            if isinstance(field.annotation, type) and issubclass(field.annotation, BaseConfig)
        }


def read_settings(source: ConfigSource | None) -> Settings:
    """Return the unvalidated settings in `source`, a TOML file or a mapping."""
    if source is None or isinstance(source, Mapping):
        return dict(source or {})
    try:
        return tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise TepalError(
            f"Cannot read {os.fspath(source)}: {summarize_error(error)}. Give a TOML file in "
            "UTF-8, with lines such as: epochs = 10"
        ) from error
