"""The variants (named training configs) that `tepal.compare` accepts, and their options."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tepal.backbones.registry import DEFAULT_BACKBONE
from tepal.datasets.domains import ROUTING_PRESETS
from tepal.methods.config import Settings, read_settings
from tepal.methods.fisher.config import PAPER_KINDS, PART_NAMES, PROJECTIONS
from tepal.methods.options import TrainingOptions
from tepal.methods.registry import get_method
from tepal.methods.resolution import build_config
from tepal.utils.errors import TepalError

DEFAULT_VARIANTS = ("plain", "paper", "default")
DEFAULT_VARIANT_METHOD = "fgdcc"  # for a TOML file that names none
NAMED_VARIANTS: dict[str, Settings] = {
    "plain": {"method": "fgdcc", "preset": "default", "subclasses": "off"},
    "paper": {"method": "fgdcc", "preset": "paper"},
    "default": {"method": "fgdcc", "preset": "default"},
    "paper-plain": {"method": "fgdcc", "preset": "paper", "subclasses": "off"},
    "frozen": {"method": "frozen"},
    "fisher": {"method": "fisher"},
    **{preset: {"method": "fisher", "preset": preset} for preset in ROUTING_PRESETS},
}
# A part is a `fisher` descriptor kind with a projection, as in "sift:2". A fusion combines kinds.
DESCRIPTOR_VARIANTS = {part: [part] for part in PART_NAMES} | {
    f"fusion:{projection}": [f"{kind}:{projection}" for kind in PAPER_KINDS]
    for projection in PROJECTIONS
}
# The rows of Table 2 in Nakayama (2013)
TABLE_2 = [f"{kind}:{projection}" for kind in PAPER_KINDS for projection in PROJECTIONS]
TABLE_2 += ["fusion:pca", "fusion:2"]


def read_variants(
    variants: Sequence[str | os.PathLike[str]], common: TrainingOptions
) -> dict[str, TrainingOptions]:
    """Return the options of each of `variants` by its name.

    A variant's settings override the `common` ones. A common setting goes only to the variants on
    which it has an effect. If there is none, it raises `TepalError` here when a variant overrides
    it; otherwise it goes to all variants, and resolving them reports it.
    """
    variant_settings: dict[str, Settings] = {}
    for argument in map(str, [variants] if isinstance(variants, str) else variants):
        for variant in TABLE_2 if argument.lower() == "table2" else [argument]:
            name, settings = _read_variant(variant)
            if name in variant_settings:
                raise TepalError(f"Two variants are called {name!r}. Rename one.")
            variant_settings[name] = settings
    if len(variant_settings) < 2:
        raise TepalError("Name at least two variants to compare.")

    common_settings = read_settings(common.config)
    default_method = common_settings.get("method", DEFAULT_VARIANT_METHOD)
    if common.backbone:
        common_settings["backbone"] = os.fspath(common.backbone)
    effective_keys: dict[str, set[str]] = {}
    overriding_variants: dict[str, str] = {}  # by key
    for name, settings in variant_settings.items():
        settings = variant_settings[name] = {"method": default_method} | settings
        applicable_settings = _select_applicable_settings(settings["method"], common_settings)
        method, origin = get_method(settings["method"]), f"Variant {name}"
        config = build_config(method, applicable_settings | settings, origin)
        ineffective_keys = config.find_ineffective_keys().keys()
        overridden_keys = {
            key
            for key in common_settings.keys() & settings
            if settings[key] != common_settings[key]
        }
        overriding_variants |= dict.fromkeys(overridden_keys, name)
        effective_keys[name] = applicable_settings.keys() - ineffective_keys - overridden_keys
        if name in DESCRIPTOR_VARIANTS:  # the user did not write these settings
            variant_settings[name] = {
                key: settings[key] for key in settings.keys() - ineffective_keys
            }
    unused_keys = common_settings.keys() - set().union(*effective_keys.values())
    if key := min(unused_keys & overriding_variants.keys(), default=None):
        raise TepalError(
            f"The common setting {key} has no effect: every variant overrides it, as "
            f"{overriding_variants[key]} does, or ignores it. Remove it."
        )
    options = {
        name: _build_options(
            settings,
            {key: common_settings[key] for key in effective_keys[name] | unused_keys},
            common,
        )
        for name, settings in variant_settings.items()
    }
    _check_common_options(common, list(options.values()))
    return options


def _check_common_options(common: TrainingOptions, variants: list[TrainingOptions]) -> None:
    """Raise `TepalError` if none of `variants` uses the `weights` or the `device` of `common`."""
    if common.weights is not None and all(variant.weights is None for variant in variants):
        raise TepalError(
            "--weights has no effect: every variant names its own backbone or has none. "
            "Leave it out."
        )
    if common.device != "auto" and all(variant.device != common.device for variant in variants):
        raise TepalError(
            f"--device {common.device} has no effect: every variant runs only on the CPU. "
            "Leave it out."
        )


def _read_variant(variant: str) -> tuple[str, Settings]:
    """Return the name and the settings of `variant`, which is a name or a TOML file."""
    name = variant.lower()
    if name in NAMED_VARIANTS:
        return name, NAMED_VARIANTS[name]
    if name in DESCRIPTOR_VARIANTS:
        keys = "descriptors", "sheet_descriptors", "natural_descriptors"
        descriptors = dict.fromkeys(keys, DESCRIPTOR_VARIANTS[name])
        return name, {"method": "fisher", "fusion": "late", **descriptors}
    if name.endswith(".toml") or os.path.isfile(variant):
        return Path(variant).stem, read_settings(variant)
    raise TepalError(
        f"Unknown variant {variant!r}. Use {', '.join(NAMED_VARIANTS)}, table2, a descriptor such "
        "as sift:2, or a TOML file."
    )


def _select_applicable_settings(method_name: str, settings: Settings) -> Settings:
    """Return those `settings` that the method has, with the preset if it has that."""
    config_class = get_method(method_name).get_config_class()
    keys = ["method", *config_class.list_keys()]
    if settings.get("preset") in list(config_class.presets):
        keys.append("preset")
    return {key: value for key, value in settings.items() if key in keys}


def _build_options(
    settings: Settings, common_settings: Settings, common: TrainingOptions
) -> TrainingOptions:
    method = get_method(settings["method"])
    defaults = dict(method.comparison_settings)
    if "backbone" in method.supported_options:
        defaults["backbone"] = DEFAULT_BACKBONE  # so that a preset's backbone does not apply
    uses_common_weights = "weights" in method.supported_options and "backbone" not in settings
    return replace(
        common,
        method=method.name,
        config=defaults | common_settings | settings,
        backbone=None,
        weights=common.weights if uses_common_weights else None,
        device=common.device if method.supports_gpu else "cpu",
    )
