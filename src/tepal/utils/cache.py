"""The location of the cache directory."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def get_cache_directory() -> Path:
    override = os.environ.get("TEPAL_CACHE")
    return Path(override).expanduser().absolute() if override else user_cache_path("tepal", False)
