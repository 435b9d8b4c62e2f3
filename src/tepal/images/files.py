"""Find the photo files in a directory tree."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tepal.utils.errors import summarize_error
from tepal.utils.logging import logger

PHOTO_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .tif .tiff .heic .heif .hif .avif .bmp .gif".split()
)
# `find_photos` yields these too, so that the error on reading them tells the user the reason.
UNSUPPORTED_SUFFIXES = frozenset(
    ".arw .cr2 .cr3 .dng .nef .nrw .orf .pef .raf .rw2 .srw .jxl .jp2".split()
)
_LISTED_SUFFIXES = PHOTO_SUFFIXES | UNSUPPORTED_SUFFIXES
_SYSTEM_NAMES = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN"})
# Links that fan out would otherwise make the number of paths exponential in their depth.
MAX_LINK_VISITS = 20


def find_photos(root: Path) -> Iterator[Path]:
    """Yield the photos below `root` in order of name, without listing the whole tree first.

    The traversal is iterative, so only the system's path length limits its depth.
    """
    # The open directories by real path, outermost first. A link to one of them is a cycle.
    stack = {os.path.realpath(root): (root, _list_entries(root))}
    link_visits: Counter[str] = Counter()
    while stack:
        real_parent, (directory, entries) = next(reversed(stack.items()))
        if (entry := next(entries, None)) is None:
            stack.popitem()
        elif not _is_directory(entry):
            if os.path.splitext(entry.name)[1].lower() in _LISTED_SUFFIXES:
                yield directory / entry.name
        else:
            path, is_link = directory / entry.name, entry.is_symlink() or entry.is_junction()
            real_path = os.path.realpath(path) if is_link else os.path.join(real_parent, entry.name)
            if real_path in stack:
                continue
            if is_link:
                link_visits[real_path] += 1
                if link_visits[real_path] == MAX_LINK_VISITS + 1:
                    logger.warning(
                        "Skipped links to %s after the first %d.", real_path, MAX_LINK_VISITS
                    )
                if link_visits[real_path] > MAX_LINK_VISITS:
                    continue
            stack[real_path] = path, _list_entries(path)


def _list_entries(directory: Path) -> Iterator[os.DirEntry[str]]:
    """Return the entries of `directory` in order of name, without hidden and system ones."""
    try:
        with os.scandir(directory) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
    except OSError as error:
        logger.warning("Skipped the directory %s: %s.", directory, summarize_error(error))
        entries = []
    return (entry for entry in entries if entry.name[0] != "." and entry.name not in _SYSTEM_NAMES)


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself, or an entry that cannot be inspected
        return False
