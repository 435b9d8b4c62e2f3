"""A training run's directory, which holds its latest checkpoint and its curves (epoch metrics).

A run's identity is the settings and input hashes that determine its result.
"""

import json
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import ceil
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from safetensors.torch import load, save
from torch import Tensor

from tepal.backbones.spec import Backbone
from tepal.features.training_set import TrainingSet
from tepal.methods.config import Settings
from tepal.methods.fgdcc.curves import EVENTS_NAME, Curves
from tepal.methods.fgdcc.distributed import ProcessGroup
from tepal.methods.fgdcc.migrations import migrate_identity, select_hashed_entries
from tepal.methods.options import TrainingOptions
from tepal.utils.cache import get_cache_directory
from tepal.utils.directories import create_directory, write_directory
from tepal.utils.errors import TepalError, summarize_error
from tepal.utils.logging import logger
from tepal.utils.outputs import check_output_path, list_file_names
from tepal.utils.stored_files import StoredFile, compute_digest
from tepal.utils.text import format_list

MANIFEST_NAME, TENSORS_PATTERN = "checkpoint.json", "checkpoint-*.safetensors"
FORMAT_NAME = "tepal-checkpoint"
FORMAT_VERSION = 2
PHOTOS_KEY, WEIGHTS_KEY = "photos or labels", "backbone's weights"  # the hashes in an identity
# The stored name of each tensor whose name in `Trainer.to_tensors` differs
STORED_NAMES = {
    "subclasses.cluster_count_mask": "subclasses.choice",
    "subclasses.assignments": "subclasses.assigned",
}


class CheckpointManifest(msgspec.Struct):
    """The schema of `checkpoint.json`. `field(name=...)` gives the JSON key where it differs."""

    format: str
    format_version: int
    step: Annotated[int, msgspec.Meta(ge=0)]
    step_count: int = msgspec.field(name="steps")
    tensors_file: str = msgspec.field(name="tensors")
    identity: Settings
    curves: Curves


class Checkpoint(NamedTuple):
    step: int  # the number of completed steps; with the seed, this is also the random state
    curves: Curves
    tensors: dict[str, Tensor]  # empty at step 0


def check_run_directory(path: Path) -> None:
    """Raise `TepalError` if a run in `path` could overwrite unrelated files."""
    check_output_path(path, kind="run", is_directory=True, is_replaceable=_is_run_directory)


def _is_run_directory(path: Path) -> bool:
    names = list_file_names(path)
    has_run_files = EVENTS_NAME in names or any(path.glob(TENSORS_PATTERN))
    return has_run_files and "manifest.json" not in names


def delete_checkpoint(directory: Path) -> None:
    """Delete the checkpoint in `directory`, and keep the curves."""
    for path in (directory / MANIFEST_NAME, *directory.glob(TENSORS_PATTERN)):
        path.unlink(missing_ok=True)


def compute_identity(
    training_set: TrainingSet, backbone: Backbone, options: TrainingOptions, settings: Settings
) -> Settings:
    """Return everything that determines a run's result, apart from the machine."""
    columns = training_set.labels, training_set.explicit_groups, training_set.validation_mask
    photo_data = b"".join(training_set.file_hashes) + np.stack(columns).astype("<i8").tobytes()
    return {
        PHOTOS_KEY: compute_digest(photo_data),
        WEIGHTS_KEY: backbone.weights.name,
        "seed": int(options.seed),
        "float32": bool(options.float32),
    } | {key: value for key, value in settings.items() if key != "bfloat16"}


@dataclass
class RunDirectory:
    """A run resumes only if the stored identity equals `identity`, but for `ignored_keys`."""

    path: Path
    identity: Settings
    ignored_keys: Container[str] = ()
    saved_step: int = 0

    @classmethod
    def find_in_cache(cls, identity: Settings, ignored_keys: Container[str]) -> "RunDirectory":
        """Return the directory that `identity` names, or else one with an equivalent checkpoint."""
        root = get_cache_directory() / "runs"
        path = root / compute_digest(json.dumps(select_hashed_entries(identity)).encode())
        if not (path / MANIFEST_NAME).exists():
            for manifest_path in sorted(root.glob(f"*/{MANIFEST_NAME}")):
                candidate = cls(manifest_path.parent, identity, ignored_keys)
                with suppress(OSError, ValueError, TepalError):  # another run's problem
                    if not candidate._list_changes(candidate._read_manifest()):
                        return candidate
        return cls(path, identity, ignored_keys)

    def read_unfinished_identity(self) -> Settings:
        """Return the stored identity of an unfinished run that matches, or else no settings."""
        with suppress(OSError, ValueError, TepalError):  # `read_checkpoint` reports it
            manifest = self._read_manifest()
            if manifest.step < manifest.step_count and not self._list_changes(manifest):
                return manifest.identity
        return {}

    def read_checkpoint(self, group: ProcessGroup) -> Checkpoint:
        """Read on the main rank, and broadcast each tensor alone: one pickle would be huge."""
        step, curves, tensors = self._read_locally() if group.is_main else Checkpoint(0, [], {})
        step, curves, names = group.broadcast_result(lambda: (step, curves, list(tensors)))
        shared = {
            name: group.broadcast_result(partial(tensors.__getitem__, name)) for name in names
        }
        return Checkpoint(step, curves, shared)

    def write_checkpoint(self, checkpoint: Checkpoint, step_count: int) -> None:
        step, curves, tensors = checkpoint
        content = save({STORED_NAMES.get(n, n): t.contiguous().cpu() for n, t in tensors.items()})
        file = StoredFile.from_bytes(content, stem="checkpoint", suffix=".safetensors")
        manifest = CheckpointManifest(
            FORMAT_NAME, FORMAT_VERSION, step, step_count, file.name, self.identity, curves
        )
        entries = msgspec.to_builtins(manifest)
        try:
            write_directory(self.path, manifest_name=MANIFEST_NAME, manifest=entries, files=[file])
        except TepalError as error:
            raise TepalError(
                f"{error} {self.describe_last_checkpoint()} "
                f"Make room for {ceil(len(content) / 1e6):,} MB, and run this again."
            ) from error
        self.saved_step = step

    def describe_last_checkpoint(self) -> str:
        if not self.saved_step:
            return "No checkpoint had been saved yet."
        return f"The last good checkpoint, of step {self.saved_step:,}, is in {self.path}."

    def _read_locally(self) -> Checkpoint:
        """Return the checkpoint, or that of step 0 if there is none to resume."""
        try:
            create_directory(self.path)
            manifest = self._read_manifest() if (self.path / MANIFEST_NAME).exists() else None
            tensors = self._read_tensors(manifest) if manifest else {}
        except OSError as error:
            raise TepalError(
                f"Cannot keep checkpoints in {self.path}: {summarize_error(error)}."
            ) from error
        except ValueError as error:
            raise TepalError(
                f"The checkpoint in {self.path} is damaged ({summarize_error(error)}). "
                "Delete the directory to start again."
            ) from error
        if not manifest or not tensors:
            return Checkpoint(0, [], {})
        self.saved_step = step = manifest.step
        logger.info(
            "Resuming from step %s in %s.", f"{step:,} of {manifest.step_count:,}", self.path
        )
        return Checkpoint(step, manifest.curves, tensors)

    def _read_manifest(self) -> CheckpointManifest:
        entries = json.loads((self.path / MANIFEST_NAME).read_bytes())
        match entries:  # before validation, because a later format may have another schema
            case {"format_version": int(version)} if version > FORMAT_VERSION:
                raise TepalError(f"{self.path} was made by a newer Tepal. Upgrade Tepal.")
        return msgspec.convert(entries, CheckpointManifest)

    def _read_tensors(self, manifest: CheckpointManifest) -> dict[str, Tensor]:
        """Return no tensors for a finished run that differs or is damaged, so it is replaced."""
        is_finished = manifest.step == manifest.step_count
        if changes := self._list_changes(manifest):
            if is_finished:
                return {}
            raise TepalError(
                f"{self.path} holds an unfinished run, and since then {format_list(changes)}. "
                "Undo that to resume it, or delete the directory to start again."
            )
        try:
            tensors = load(StoredFile.from_directory(self.path, manifest.tensors_file).read())
        except TepalError as error:
            if is_finished:
                return {}
            raise ValueError("its weights are missing or do not match their hash") from error
        names = {stored_name: name for name, stored_name in STORED_NAMES.items()}
        return {names.get(name, name): tensor for name, tensor in tensors.items()}

    def _list_changes(self, manifest: CheckpointManifest) -> list[str]:
        stored_identity = migrate_identity(manifest.identity, self.identity, self.ignored_keys)
        return [
            f"the {key} changed"
            if key in (PHOTOS_KEY, WEIGHTS_KEY)
            else f"{key} changed from {stored_value!r} to {self.identity.get(key)!r}"
            for key, stored_value in stored_identity.items()
            if self.identity.get(key) != stored_value
        ]
