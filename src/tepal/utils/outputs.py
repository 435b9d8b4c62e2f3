"""Write output files without destroying other data: a path check and an atomic writer."""

import os
import threading
from collections.abc import Callable
from pathlib import Path

from tepal.utils.errors import TepalError, summarize_error

STAGING_PREFIX = ".tepal-"  # of the temporary name that an output has until it is complete
_SYSTEM_FILE_NAMES = (".DS_Store", "Thumbs.db", "lost+found")


def is_ignored_file(name: str) -> bool:
    """Return whether the system or a killed run left `name` in an otherwise empty directory."""
    return name in _SYSTEM_FILE_NAMES or name.startswith(STAGING_PREFIX)


def list_file_names(directory: Path) -> set[str]:
    """Return the names in `directory`, without the ignored files."""
    return {name for name in os.listdir(directory) if not is_ignored_file(name)}


def check_output_path(
    path: Path, *, kind: str, is_directory: bool, is_replaceable: Callable[[Path], bool]
) -> None:
    """Raise `TepalError` if writing to `path` would fail or would replace unrelated data.

    Args:
        path: The file or directory to write. It may be missing or empty.
        kind: What Tepal writes there, such as "model", for the error message.
        is_directory: Whether the output is a directory.
        is_replaceable: Called if `path` has content. Returns whether Tepal may write over it.
    """
    noun = "directory" if is_directory else "file"
    try:
        if path.exists() and path.is_dir() != is_directory:
            raise TepalError(f"{path} exists and is not a {noun}. Give a {noun} for the {kind}.")
        has_content = path.exists() and (
            list_file_names(path) if is_directory else path.stat().st_size
        )
        if has_content and not is_replaceable(path):
            raise TepalError(f"{path} exists and is not a Tepal {kind}. Choose another {noun}.")
        directory = (path if is_directory else path.parent).resolve()
        ancestor = next(parent for parent in (directory, *directory.parents) if parent.exists())
    except OSError as error:
        raise TepalError(f"Cannot write {path}: {summarize_error(error)}.") from error
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise TepalError(f"Cannot write {path}: {ancestor} is not a writable directory.")


def write_atomically(
    path: Path, content: bytes, *, flush: bool = True, private: bool = False
) -> None:
    """Replace the file `path` with `content` in one rename, or raise OSError and leave it as it is.

    Args:
        path: The file to write. Its directory must exist.
        content: The whole content.
        flush: Whether to wait until the content is on the disk, so that it survives a power cut.
        private: Whether only the current user may read the file.
    """
    temporary_path = path.with_name(f"{STAGING_PREFIX}{os.getpid()}-{threading.get_ident()}")
    try:
        temporary_path.touch(0o600 if private else 0o666)
        with temporary_path.open("wb") as file:
            file.write(content)
            if flush:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
