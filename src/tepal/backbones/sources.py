"""Locate the files of a backbone's source, which is a hub name or a local directory."""

import hashlib
import json
from pathlib import Path

from tepal.backbones.registry import OPEN_CLIP_PREFIX

HUB_PREFIX = "hf-hub:"
MAX_HUB_TIMEOUT_SECONDS = 1_000_000


def is_open_clip(source: str | Path) -> bool:
    if isinstance(source, Path):
        return (source / "open_clip_config.json").is_file()
    if not source.startswith(HUB_PREFIX):
        return source.startswith(OPEN_CLIP_PREFIX)
    config_file = _fetch_optional_file(source, "config.json")
    is_timm = config_file and "architecture" in json.loads(config_file.read_bytes())
    return not is_timm and _fetch_optional_file(source, "open_clip_config.json") is not None


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_source_name(source: str | Path) -> str:
    """Return the name that a model records, which must not reveal a local path."""
    return source.name if isinstance(source, Path) else source.removeprefix("timm/")


def has_config_file(source: str | Path) -> bool:
    """Return whether a config.json describes the network, rather than timm's own registry."""
    return isinstance(source, Path) or source.startswith(HUB_PREFIX)


def limit_hub_timeout() -> None:
    """Cap `HF_HUB_ETAG_TIMEOUT`, because httpcore2 2.19 overflows on a timeout of over 24 days."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT_SECONDS)


def is_downloaded(timm_name: str | Path) -> bool:
    return _find_cached_file(f"timm/{timm_name}", "model.safetensors", "") is not None


def fetch_source_file(source: str | Path, file_name: str) -> Path:
    """Return a file of a directory or of `hf-hub:OWNER/NAME[@REVISION]`, downloading it once."""
    if isinstance(source, Path):
        return source / file_name
    from huggingface_hub import hf_hub_download

    repository, _, revision = source.removeprefix(HUB_PREFIX).partition("@")
    cached_path = _find_cached_file(repository, file_name, revision)
    return cached_path or Path(hf_hub_download(repository, file_name, revision=revision or None))


def _fetch_optional_file(source: str, file_name: str) -> Path | None:
    from huggingface_hub.errors import EntryNotFoundError

    try:
        path = fetch_source_file(source, file_name)
    except EntryNotFoundError:  # also without a connection; loading then reports the cause
        return None
    return path if path.is_file() else None


def _find_cached_file(repository: str, file_name: str, revision: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repository, file_name, revision=revision or None)
    return Path(path) if isinstance(path, str) else None
