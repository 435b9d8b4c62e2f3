"""Convert the checkpoints of earlier releases. No other module knows about them.

An identity is the settings and input hashes that determine a run's result. The setting `emphasis`
oversamples the species with a high loss.
"""

from collections.abc import Container

from torch import Tensor

from tepal.methods.config import Settings
from tepal.methods.fgdcc.sampler import Sampler


def migrate_identity(
    stored_identity: Settings, identity: Settings, ignored_keys: Container[str]
) -> Settings:
    """Return `stored_identity` without the differences from `identity` that an upgrade causes.

    Format 1 had no emphasis. Tepal 0.8 and earlier accepted any value for a setting without effect,
    which the user now has to remove from the config, so those are among the `ignored_keys`.
    """
    if "emphasis" not in stored_identity:
        emphasis = "auto" if identity["emphasis"] == "auto" else 0.0
        stored_identity = stored_identity | {"emphasis": emphasis}
    return {key: value for key, value in stored_identity.items() if key not in ignored_keys}


def migrate_tensors(tensors: dict[str, Tensor], uniform_sampler: Sampler) -> dict[str, Tensor]:
    """Return `tensors` with a sampler's. Format 1 stored none, and used the `uniform_sampler`."""
    return uniform_sampler.to_tensors() | tensors


def select_hashed_entries(identity: Settings) -> Settings:
    """Return the part of `identity` that names a run in the cache, as it did in format 1."""
    return {key: value for key, value in identity.items() if (key, value) != ("emphasis", "auto")}
