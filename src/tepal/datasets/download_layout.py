"""The names within a directory that `fetch` wrote, which readers and training also need."""

import os
from pathlib import Path

MANIFEST_NAME, BACKGROUND_NAME = "fetch.json", "background"


def is_download(directory: Path) -> bool:
    return os.path.isfile(directory / MANIFEST_NAME)


def find_background_directory(source: object) -> Path | None:
    """Return the sample of other plants in `source`: a download, or a table inside one."""
    if not isinstance(source, str | os.PathLike):
        return None
    directory = Path(source) if os.path.isdir(source) else Path(source).parent
    background = directory / BACKGROUND_NAME
    return background if is_download(directory) and is_download(background) else None
