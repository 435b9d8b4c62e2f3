"""Turn a backbone's name into a `Backbone`, which is prepared once and then cached."""

import json
import os
from contextlib import suppress
from pathlib import Path

from tepal.backbones import registry
from tepal.backbones.registry import PretrainedBackbone
from tepal.backbones.sources import hash_file, is_open_clip, limit_hub_timeout
from tepal.backbones.spec import Backbone
from tepal.images.limits import IMAGE_SIZES
from tepal.utils.cache import get_cache_directory
from tepal.utils.directories import write_directory
from tepal.utils.errors import TepalError, summarize_error
from tepal.utils.extras import require_extra
from tepal.utils.logging import logger
from tepal.utils.stored_files import compute_digest

PREPARATION_VERSION = 6  # in the cache key: increment it when graphs or features change
MANIFEST_NAME = "backbone.json"
_HASHED_SUFFIXES = {".json", ".safetensors", ".bin", ".pt", ".pth", ".tar"}


def prepare_backbone(
    name: str | os.PathLike[str],
    *,
    weights: str | os.PathLike[str] | None = None,
    size: int | None = None,
) -> Backbone:
    """Return the backbone `name`: a short name, a timm name, or a timm or open_clip directory.

    The file `weights` replaces the pretrained weights, and `size` the default input side.
    """
    if size is not None and size not in IMAGE_SIZES:
        raise TepalError(
            f"The size must be from {IMAGE_SIZES[0]} to {IMAGE_SIZES[-1]} pixels, not {size}."
        )
    size = None if size is None else int(size)
    if weights is not None and not os.path.isfile(weights):
        raise TepalError(f"{Path(weights)} is not a file of weights.")
    entry, weights_file, custom_entry = registry.find_backbone(os.fspath(name)), None, None
    if entry not in registry.BUILTIN_BACKBONES.values():
        source, weights_file = _resolve_source(os.fspath(entry.source if entry else name))
        custom_entry, entry = entry, entry or registry.find_builtin_by_source(source)
        if entry and isinstance(entry.source, Path) and not isinstance(source, Path):
            raise TepalError(f"The backbone {name} needs a config.json in {entry.source}.")
    if entry and not custom_entry:
        source = entry.source
    weights_file = Path(weights) if weights else weights_file
    size = None if entry and size == entry.size else size  # one cache entry for both spellings
    key = _compute_cache_key(source, weights_file, size, custom_entry)
    directory = get_cache_directory() / "backbones" / key

    with suppress(OSError, ValueError, KeyError, TepalError):  # missing or damaged: prepare again
        manifest = json.loads((directory / MANIFEST_NAME).read_bytes())
        return Backbone.from_json(manifest, directory).load_into_memory()
    logger.info("Preparing the backbone %s. This happens once.", name)
    backbone = _load_backbone(source, weights_file, size, entry)
    manifest, files = backbone.to_json(), backbone.files
    try:
        write_directory(
            directory, manifest_name=MANIFEST_NAME, manifest=manifest, files=files, flush=False
        )
    except TepalError as error:
        logger.warning("%s Set TEPAL_CACHE.", error)
    return backbone


def _resolve_source(name: str) -> tuple[str | Path, Path | None]:
    """Return the source, as a `Path` if it is local, and the weights file that `name` selects."""
    path = Path(name.removeprefix("local-dir:"))
    weights_file = path if os.path.isfile(path) else None
    directory = path.parent if weights_file else path
    if any(os.path.isfile(directory / file) for file in ("config.json", "open_clip_config.json")):
        return directory.resolve(), weights_file
    if weights_file:
        raise TepalError(
            f"{name}: no config.json says which network these weights are for. "
            "Name the network with --backbone and give the file with --weights."
        )
    return name, None


def _compute_cache_key(
    source: str | Path,
    weights_file: Path | None,
    size: int | None,
    custom_entry: PretrainedBackbone | None,
) -> str:
    paths = sorted(source.iterdir()) if isinstance(source, Path) else []
    files = [path for path in paths if path.suffix in _HASHED_SUFFIXES and path.is_file()]
    file_hashes = [(file.name, hash_file(file)) for file in [*files, weights_file] if file]
    key_fields = [PREPARATION_VERSION, str(source), size, file_hashes]
    if custom_entry:  # several entries may share a source
        key_fields.append(repr(custom_entry))
    return compute_digest(json.dumps(key_fields).encode())


def _load_backbone(
    source: str | Path,
    weights_file: Path | None,
    size: int | None,
    entry: PretrainedBackbone | None,
) -> Backbone:
    description = f"{source} from {weights_file}" if weights_file else source
    if not isinstance(source, Path):
        limit_hub_timeout()
    try:
        if entry and entry.layout and not weights_file:  # the entry gives the ViT's architecture
            from tepal.backbones.numpy_loader import prepare_without_torch

            return prepare_without_torch(source, entry, size or entry.size)
        if not (entry and entry.checkpoint) and is_open_clip(source):
            require_extra("bioclip", f"The backbone {description}")
        require_extra("torch", f"The backbone {description}")
        from tepal.backbones.torch.conversion import prepare_with_torch

        return prepare_with_torch(source, weights_file, size, entry)
    except TepalError:
        raise
    except Exception as error:  # the errors of hubs, checkpoints and networks share no base class
        hint = "Check the name and your connection, or use --weights"
        if weights_file or isinstance(source, Path):
            hint = "Check the files"
        raise TepalError(
            f"Cannot load the backbone {description}: {summarize_error(error)}. {hint}."
        ) from error
