"""Convert the parts of a model of an earlier format to the current one.

No other module knows about earlier formats. `docs/model-format.md` lists what each format added.
"""

import copy
import json
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load

from tepal.calibration.precision import DEFAULT_PRECISION
from tepal.images.perceptual import hash_colour_grids
from tepal.model.provenance import HASH_SIZES
from tepal.utils.stored_files import StoredFile, Tensors


class _StoredCalibration(msgspec.Struct):
    rejection: dict[str, Any] | None


class _StoredManifest(msgspec.Struct):
    """The entries that migration modifies. Validating them first names a missing or invalid one."""

    settings: dict[str, Any]
    species: list[dict[str, Any]]
    trust: _StoredCalibration | None = None
    backbone: dict[str, Any] = {}
    codebooks: dict[str, Any] = {}


def migrate_manifest(stored_manifest: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `stored_manifest` that has every key of the current schema.

    Tepal 0.8 and earlier also omitted keys of their own format that had no value, so each key is
    added where it is missing, whatever the `format_version`.
    """
    msgspec.convert(stored_manifest, _StoredManifest)
    manifest = copy.deepcopy(stored_manifest)
    # Added in format 2
    manifest.setdefault("domains", None)
    # Added in format 3
    manifest = {"trust": None, "pictures": None, "photos": None, "curves": []} | manifest
    manifest["species"] = [{"genus": "", "family": ""} | entry for entry in manifest["species"]]
    # Added in format 4
    calibration = manifest["trust"]
    if calibration and calibration["rejection"]:
        calibration["rejection"].setdefault("by_standing", False)
    if "codebooks" in manifest:
        manifest["codebooks"] = {"softness": 1.0, "evening": 0.0} | manifest["codebooks"]
    # Added in format 5
    if calibration:
        calibration.setdefault("calibrator", None)
    manifest.setdefault("background", None)
    manifest["settings"].setdefault("precision", DEFAULT_PRECISION)
    # Formats 3 and 4 stored every picture by default, which was not the owner's choice to share.
    manifest.setdefault("picture_policy", "open" if manifest["pictures"] else "none")
    # Added in format 6
    if "backbone" in manifest:
        manifest["backbone"].setdefault("covariance", None)
    # Added in format 7
    for entry in manifest["species"]:
        entry.setdefault("common_name", "")
        entry.setdefault("synonyms", [])
    return manifest


def migrate_head_tensors(tensors: Tensors) -> Tensors:
    """Return a head file's `tensors`, with an empty array for each that format 5 or 7 added."""
    empty_hashes = {name: np.empty((0, size), np.uint8) for name, size in HASH_SIZES.items()}
    empty_vectors: Tensors = {
        "observation_salt": np.empty(0, np.uint8),
        "observation_species": np.empty(0, np.int32),
    }
    return empty_hashes | empty_vectors | tensors


def migrate_training_file(file: StoredFile) -> StoredFile:
    """Return a model's `training_file` in the current format.

    The file is large, so `add` and `save` call this, and `load` does not. Formats 3 and 4 stored a
    colour grid of each photo, which is replaced by its hash.
    """
    content = file.read()
    header_size = int.from_bytes(content[:8], "little")
    if "metadata_groups" in json.loads(content[8 : 8 + header_size]):
        return file
    tensors = load(content)
    if "blurs" in tensors:
        tensors["coarse_hashes"] = hash_colour_grids(tensors.pop("blurs"))
    _, groups, observations, _ = tensors["numbers"].T
    tensors["metadata_groups"] = groups
    tensors["observation_hashes"] = create_placeholder_hashes(observations)
    tensors["observation_salt"] = np.empty(0, np.uint8)
    return StoredFile.from_tensors(tensors, stem="photos")


def create_placeholder_hashes(observations: NDArray[np.integer[Any]]) -> NDArray[np.uint8]:
    """Return a hash for each observation index that several photos share, and zeros otherwise."""
    ids = np.where(np.bincount(observations)[observations] > 1, observations + 1, 0)
    return ids.astype("<u8")[:, None].view(np.uint8)
