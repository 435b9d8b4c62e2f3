"""Exclusive locks between threads and processes, which leave no lock file behind."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tepal.utils.errors import summarize_error
from tepal.utils.logging import logger


@contextmanager
def hold_lock(lock_path: Path, resource: Path) -> Iterator[None]:
    """Lock `lock_path`, logging a message that names `resource` if another holder blocks it.

    The lock is reentrant within a thread, and the operating system releases it if the process is
    killed. On a file system without locks, a warning is logged and the body runs unlocked.
    """
    from filelock import FileLock, Timeout  # slow to import, and readers never lock

    # The mode lets every user who may write to the directory wait for the lock.
    lock = FileLock(lock_path, mode=0o666, is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        logger.warning("Waiting for another run to finish writing %s.", resource)
        lock.acquire()
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOTSUP):
            raise
        logger.warning(
            "Cannot lock %s: %s. Run one writer at a time.", resource, summarize_error(error)
        )
    try:
        yield
    finally:
        # Unlinking before the release is safe: filelock retries if it locks an unlinked inode.
        # On Windows, filelock unlinks the file itself.
        if lock.lock_counter <= 1 and sys.platform != "win32":
            with suppress(OSError):
                lock_path.unlink()
        lock.release()
