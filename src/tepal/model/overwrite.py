"""Checks that stop a save from destroying an unrelated model or a concurrent update."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from tepal.model.directory import read_revision, read_species
from tepal.model.taxonomy_format import deserialize_taxonomy
from tepal.utils.errors import TepalError


def is_same_directory(first: Path, second: Path) -> bool:
    with suppress(OSError):
        return os.path.samefile(first, second)
    return False


def find_revision(revisions: Mapping[Path, str], target: Path) -> str | None:
    """Return the latest manifest hash in `revisions` for `target`, however its path is spelled."""
    matches = [revisions[path] for path in revisions if is_same_directory(path, target)]
    return matches[-1] if matches else None


def check_unchanged(target: Path, expected_revision: str | None, advice: str) -> None:
    """Raise `TepalError` if the revision (manifest hash) at `target` is not the expected one."""
    if read_revision(target) not in (None, expected_revision):
        raise TepalError(
            f"{target} was updated in the meantime, and saving would discard that update. {advice}"
        )


def check_species_overlap(target: Path, species: Collection[str]) -> None:
    """Raise `TepalError` if `species` includes under half of those of the model at `target`."""
    if not (species_entries := read_species(target)):
        return
    taxonomy = deserialize_taxonomy(species_entries)
    shared_count = len(set(map(taxonomy.find_label, species)) - {None})
    if 2 * shared_count < len(species_entries):
        raise TepalError(
            f"{target} holds an unrelated model: the new one has {shared_count:,} of its "
            f"{len(species_entries):,} species. Choose another directory, or replace it with "
            "--force (force=True in Python)."
        )
