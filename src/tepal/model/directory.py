"""Inspect a model's directory without loading the model."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from tepal.model.manifest import FORMAT_NAME, MANIFEST_NAME, SpeciesEntry
from tepal.model.migrations import migrate_manifest
from tepal.utils.errors import TepalError, summarize_error
from tepal.utils.outputs import check_output_path, list_file_names
from tepal.utils.stored_files import compute_digest, is_stored_name

MANIFEST_ERRORS = (AttributeError, KeyError, TypeError, ValueError, msgspec.ValidationError)


def read_raw_manifest(directory: Path) -> dict[str, Any]:
    """Return the manifest in `directory` as it is stored, or raise `TepalError` if it has none."""
    hint = "Give the directory that `tepal train -o` wrote."
    try:
        manifest = json.loads((directory / MANIFEST_NAME).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise TepalError(
            f"{directory} is not a Tepal model ({MANIFEST_NAME}: {summarize_error(error)}). {hint}"
        ) from error
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT_NAME:
        raise TepalError(f"{directory} is not a Tepal model. {hint}")
    return manifest


def compute_revision(raw_manifest: dict[str, Any]) -> str:
    """Return the revision: a hash of `raw_manifest`, which changes with every model update."""
    return compute_digest(json.dumps(raw_manifest).encode())


def read_revision(directory: Path) -> str | None:
    """Return the revision of the model in `directory`, or None if there is no model."""
    with suppress(TepalError):
        return compute_revision(read_raw_manifest(directory))
    return None


def read_species(directory: Path) -> list[SpeciesEntry]:
    """Return the species of the model in `directory`, or [] if its manifest is unreadable."""
    with suppress(TepalError, *MANIFEST_ERRORS):
        entries = migrate_manifest(read_raw_manifest(directory))["species"]
        return msgspec.convert(entries, list[SpeciesEntry])
    return []


def check_model_output(target: Path) -> None:
    """Raise `TepalError` if `target` is not writable, or holds anything other than a model."""
    check_output_path(target, kind="model", is_directory=True, is_replaceable=_is_model)


def _is_model(directory: Path) -> bool:
    """Return whether `directory` has a manifest, or only the files of a damaged or partial save."""
    names = list_file_names(directory)
    if all(map(is_stored_name, names - {MANIFEST_NAME})) and names != {MANIFEST_NAME}:
        return True
    return read_revision(directory) is not None
