"""Rename the keys of another library's state dict."""

import re
from collections.abc import Sequence
from typing import Any


def rename_keys(state: dict[str, Any], substitutions: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """Return `state` with each (pattern, replacement) of `substitutions` applied to its keys."""
    renamed = {}
    for key, tensor in state.items():
        for pattern, replacement in substitutions:
            key = re.sub(pattern, replacement, key)
        renamed[key] = tensor
    return renamed
