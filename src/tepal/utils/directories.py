"""Lock directories, and write them so that a killed process loses no data.

A stored file's name contains its checksum. A new version therefore never overwrites a file that the
old manifest names, and renaming the manifest switches from one version to the next atomically.
"""

import errno
import json
import os
import re
import shutil
import sys
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from tepal.utils.errors import TepalError, summarize_error
from tepal.utils.locks import hold_lock
from tepal.utils.outputs import STAGING_PREFIX, write_atomically
from tepal.utils.stored_files import StoredFile, compute_digest, is_stored_name

_LOCK_FILE_NAME = f"{STAGING_PREFIX}lock"


def create_directory(directory: Path) -> None:
    """Create `directory` and its missing parents. `mkdir(parents=True)` recurses for each one."""
    try:
        directory.mkdir(exist_ok=True)
    except FileNotFoundError:
        missing_parents = list(takewhile(lambda path: not path.is_dir(), directory.parents))
        for path in (*reversed(missing_parents), directory):
            path.mkdir(exist_ok=True)


@contextmanager
def lock_directory(target: Path) -> Iterator[None]:
    """Exclude other writers of the directory `target`, which need not exist. It is reentrant."""
    target = target.resolve()
    with ExitStack() as stack:
        try:
            create_directory(target.parent)
            if not target.exists():
                stack.enter_context(hold_lock(_get_creation_lock_path(target), target))
            if target.exists():  # the previous holder may have created it
                stack.close()
                stack.enter_context(hold_lock(target / _LOCK_FILE_NAME, target))
        except OSError as error:
            raise TepalError(f"Cannot write {target}: {summarize_error(error)}.") from error
        yield


def write_directory(
    target: Path,
    *,
    manifest_name: str,
    manifest: dict[str, Any],
    files: Iterable[StoredFile],
    flush: bool = True,
) -> None:
    """Write `files` and `manifest` to a staging directory, and rename them into `target`.

    Stored files that are not in `files` are deleted, and unrelated files are unchanged.
    Without `flush`, a power cut may leave files that fail their checksums.
    """
    target = target.resolve()
    contents = {file.name: file.read() for file in files}
    contents[manifest_name] = (json.dumps(manifest, indent=2) + "\n").encode()  # last to move
    try:
        with lock_directory(target):
            _remove_staging_directories(target)
            # An existing `target` may be a mount point, and a rename cannot cross file systems.
            staging = (target if target.exists() else target.parent) / _get_staging_name(target)
            staging.mkdir()
            try:
                for name, content in contents.items():
                    write_atomically(staging / name, content, flush=flush)
                _commit_staging(staging, target, list(contents))
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise TepalError(f"Cannot write {target}: {summarize_error(error)}.") from error


def write_files(
    directory: Path, contents: dict[str, bytes], *, private_names: Container[str] = ()
) -> None:
    """Replace each file in `contents` atomically. Only the user may read `private_names`."""
    try:
        create_directory(directory)
        with lock_directory(directory):
            _remove_temporary_files(directory)
            for name, content in contents.items():
                write_atomically(directory / name, content, private=name in private_names)
            _flush_directory(directory)
    except OSError as error:
        raise TepalError(f"Cannot write in {directory}: {summarize_error(error)}.") from error


def _get_staging_name(target: Path) -> str:
    return f"{STAGING_PREFIX}{compute_digest(os.fsencode(target.name))}"


def _get_creation_lock_path(target: Path) -> Path:
    """Return the lock file that is used until `target` exists."""
    return target.parent / f"{_get_staging_name(target)}.lock"


def _remove_staging_directories(target: Path) -> None:
    """Remove what killed writers left beside or in `target`, even under its earlier names."""
    shutil.rmtree(target.parent / _get_staging_name(target), ignore_errors=True)
    if not target.exists():
        return
    with suppress(OSError):
        _get_creation_lock_path(target).unlink()
    for path in target.glob(STAGING_PREFIX + 16 * "[0-9a-f]"):
        shutil.rmtree(path, ignore_errors=True)
    _remove_temporary_files(target)


def _remove_temporary_files(directory: Path) -> None:
    """Remove what killed calls of `write_files` left. The caller holds the directory's lock."""
    for path in directory.glob(f"{STAGING_PREFIX}*"):
        if re.fullmatch(r"\d+(-\d+)?", path.name.removeprefix(STAGING_PREFIX)):
            with suppress(OSError):  # a directory, or another user's file
                path.unlink()


def _flush_directory(directory: Path) -> None:
    """Make renames and deletions durable, where the system can flush a directory."""
    if sys.platform == "win32":
        return
    try:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOTSUP):
            raise


def _commit_staging(staging: Path, target: Path, names: list[str]) -> None:
    """Move `names`, of which the manifest is last, to `target`, and delete the old stored files."""
    if not target.exists():
        _flush_directory(staging)
        staging.rename(target)
        _flush_directory(target.parent)
        return
    *data_names, manifest_name = names
    for name in data_names:
        (staging / name).replace(target / name)
    _flush_directory(target)  # the manifest must not become durable before the files that it names
    (staging / manifest_name).replace(target / manifest_name)
    _flush_directory(target)  # nor a deletion before the manifest
    for path in target.iterdir():
        if is_stored_name(path.name) and path.name not in names:
            path.unlink()
    _flush_directory(target)
