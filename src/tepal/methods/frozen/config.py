"""The settings and presets of the `frozen` method, which fits a head to an unchanged backbone."""

from typing import Literal

from tepal.datasets.domains import ROUTING_PRESETS, Routing
from tepal.methods.config import BaseConfig, Settings

PRESETS: dict[str, Settings] = {
    "default": {},
    **{preset: {"routing": routing} for preset, routing in ROUTING_PRESETS.items()},
}


class FrozenConfig(BaseConfig):
    backbone: str | None = None  # None leaves the choice to the option `quality`
    subclasses: Literal["auto", "off"] = "auto"  # whether a species may have several clusters
    routing: Routing = "none"  # which photo types, such as flower, get a head of their own

    presets = PRESETS
