"""Name photos by paths that are unique, and relative to the evaluated source."""

from pathlib import Path


def format_path(path: Path, source: Path) -> str:
    """Return `path` relative to the directory `source`, or to that of the table `source`.

    It is absolute if the two share only the root directory, or are on different drives.
    """
    path, directory = path.absolute(), (source if source.is_dir() else source.parent).absolute()
    if not path.is_relative_to(directory):
        directory = directory.resolve()  # ".." leads to the parent of a symbolic link's target
        if path.parts[:2] != directory.parts[:2]:
            return path.as_posix()
    return path.relative_to(directory, walk_up=True).as_posix()
