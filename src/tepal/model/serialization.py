"""Write a model's parts to a directory in the current format, and read any format back."""

from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from safetensors.numpy import load

from tepal.methods.registry import get_method
from tepal.model.calibration_format import deserialize_calibration, serialize_calibration
from tepal.model.classifier_format import (
    deserialize_classifier,
    deserialize_domains,
    serialize_classifier,
    serialize_domains,
)
from tepal.model.directory import (
    MANIFEST_ERRORS,
    compute_revision,
    read_raw_manifest,
    read_revision,
)
from tepal.model.manifest import (
    FORMAT_NAME,
    FORMAT_VERSION,
    MANIFEST_NAME,
    RENAMES_KEY,
    ClassifierEntry,
    Manifest,
)
from tepal.model.migrations import migrate_head_tensors, migrate_manifest, migrate_training_file
from tepal.model.parts import ModelParts
from tepal.model.provenance import Provenance
from tepal.model.taxonomy_format import deserialize_taxonomy, serialize_taxonomy
from tepal.utils.directories import write_directory
from tepal.utils.errors import TepalError, summarize_error
from tepal.utils.stored_files import StoredFile


def write_model(parts: ModelParts, target: Path) -> str:
    """Write `parts` to `target`, and return the revision. `save_model` checks `target` first."""
    classifier = serialize_classifier(parts.classifier)
    domains, domain_tensors = serialize_domains(parts.domains)
    calibration, calibration_tensors, exemplars_file = serialize_calibration(parts.calibration)
    tensors = parts.classifier.head.to_tensors() | domain_tensors | calibration_tensors
    head_file = StoredFile.from_tensors(tensors | parts.provenance.to_tensors(), stem="head")
    training_file = parts.training_file and migrate_training_file(parts.training_file)
    manifest = Manifest(
        format=FORMAT_NAME,
        format_version=FORMAT_VERSION,
        head_file=head_file.name,
        temperature_scaling=classifier.temperature_scaling,
        estimate=classifier.estimate,
        domains=domains,
        settings=parts.settings,
        libraries=parts.libraries,
        species=serialize_taxonomy(parts.taxonomy, parts.photo_counts),
        calibration=calibration,
        pictures_file=parts.pictures_file.name if parts.pictures_file else None,
        picture_policy=parts.picture_policy,
        training_file=training_file.name if training_file else None,
        background_file=parts.background_file.name if parts.background_file else None,
        curves=parts.curves,
    )
    raw_manifest = msgspec.to_builtins(manifest, enc_hook=lambda scalar: scalar.item())
    raw_manifest[parts.method.encoder_key] = parts.encoder_state.to_json()
    optional_files = exemplars_file, parts.pictures_file, training_file, parts.background_file
    files = [*parts.encoder_state.files, head_file, *filter(None, optional_files)]
    write_directory(target, manifest_name=MANIFEST_NAME, manifest=raw_manifest, files=files)
    return compute_revision(raw_manifest)


def read_model(directory: Path) -> ModelParts:
    """Read the model in `directory` without a lock, retrying if a save replaces it meanwhile."""
    while True:
        raw_manifest = read_raw_manifest(directory)
        revision = compute_revision(raw_manifest)
        try:
            parts = _read_parts(raw_manifest, directory)
        except TepalError:
            if read_revision(directory) == revision:
                raise
            continue
        if read_revision(directory) == revision:
            parts.revisions[directory.resolve()] = revision
            return parts


def _read_parts(raw_manifest: dict[str, Any], directory: Path) -> ModelParts:
    version = raw_manifest.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise TepalError(f"{directory} was made by a newer Tepal. Upgrade Tepal to open it.")
    try:
        return _deserialize_parts(migrate_manifest(raw_manifest), directory)
    except MANIFEST_ERRORS as error:
        raise TepalError(
            f"{directory / MANIFEST_NAME} is damaged ({summarize_error(error)}). "
            "Copy it again, or train again."
        ) from error


def _deserialize_parts(raw_manifest: dict[str, Any], directory: Path) -> ModelParts:
    def open_optional_file(name: str | None) -> StoredFile | None:
        return StoredFile.from_directory(directory, name) if name else None

    manifest = msgspec.convert(raw_manifest, Manifest)
    if not isinstance(method_name := manifest.settings.get("method"), str):
        raise ValueError("`settings.method` must be a string")
    try:
        msgspec.convert(manifest.settings.get(RENAMES_KEY, {}), dict[str, str])
    except msgspec.ValidationError as error:
        raise ValueError(f"`settings.{RENAMES_KEY}` must be an object of strings") from error
    method = get_method(method_name)
    if not isinstance(encoder_entry := raw_manifest.get(method.encoder_key), dict):
        raise ValueError(f"`{method.encoder_key}` must be an object")
    encoder_state = method.load_encoder_state(encoder_entry, directory)
    head_file = StoredFile.from_directory(directory, manifest.head_file)
    tensors = migrate_head_tensors(load(head_file.read()))
    load_head = partial(method.load_head, encoder_state)
    head = load_head(tensors)
    photo_counts = {entry.name: entry.photo_count for entry in manifest.species}
    if len(photo_counts) != head.subclass_species[-1] + 1:
        raise ValueError("its species do not match the head")
    return ModelParts(
        encoder_state=encoder_state,
        classifier=deserialize_classifier(
            ClassifierEntry(manifest.temperature_scaling, manifest.estimate), head
        ),
        domains=deserialize_domains(manifest.domains, tensors, load_head),
        photo_counts=photo_counts,
        provenance=Provenance.from_tensors(tensors),
        settings=manifest.settings,
        libraries=manifest.libraries,
        taxonomy=deserialize_taxonomy(manifest.species),
        calibration=deserialize_calibration(
            manifest.calibration, tensors, directory, len(photo_counts)
        ),
        pictures_file=open_optional_file(manifest.pictures_file),
        picture_policy=manifest.picture_policy,
        training_file=open_optional_file(manifest.training_file),
        background_file=open_optional_file(manifest.background_file),
        curves=manifest.curves,
    )
