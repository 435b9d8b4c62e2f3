"""Read one directory per class, with or without train, val and test directories above them."""

import os
from pathlib import Path

from tepal.datasets.readers.placeholders import is_placeholder
from tepal.datasets.records import PhotoRecord, Split, parse_split_name
from tepal.images.files import find_photos
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.outputs import is_ignored_file
from tepal.utils.text import format_list


def read_class_directories(root: Path) -> list[PhotoRecord]:
    """Return a record for each photo under `root`. One outside a class directory has no species."""
    directory_names, splits = _scan_directory(root)
    depth = 2 if splits else 1
    class_directories = {root.joinpath(*names[:depth]) for names in directory_names.values()}
    for parent in [root / name for name in splits] or [root]:
        directories_without_photos = sorted(set(parent.glob("[!._@]*/")) - class_directories)
        if directories_without_photos := list(filter(_has_files, directories_without_photos)):
            logger.warning(
                "No file with a photo's suffix in %s.", format_list(directories_without_photos, 10)
            )
    records = []
    for path, names in directory_names.items():
        split = splits.get(names[0]) if splits and names else None
        is_labelled = len(names) >= depth and (split or not splits)
        records.append(PhotoRecord(path, names[depth - 1] if is_labelled else "", split or "train"))
    return records


def read_unlabelled_directory(root: Path) -> list[PhotoRecord]:
    """Return a record for each photo under `root`, with the split that its directory names."""
    directory_names, splits = _scan_directory(root)
    return [
        PhotoRecord(path, "", splits.get(names[0], "train") if names else "train")
        for path, names in directory_names.items()
    ]


def _scan_directory(root: Path) -> tuple[dict[Path, tuple[str, ...]], dict[str, Split]]:
    """Return the directories between `root` and each photo, and the splits by directory name."""
    directory_names = {path: path.parts[len(root.parts) : -1] for path in find_photos(root)}
    top_names = {names[0] for names in directory_names.values() if names}
    splits = {name: split for name in top_names if (split := parse_split_name(name))}
    other_names = sorted(name for name in top_names - set(splits) if not is_placeholder(name))
    if splits and other_names:
        raise TepalError(
            f"{root} has split directories ({format_list(sorted(splits))}) beside others "
            f"({format_list(other_names)}). Move the others into a split, or out of {root}."
        )
    return directory_names, splits


def _has_files(directory: Path) -> bool:
    return any(not is_ignored_file(name) for _, _, names in os.walk(directory) for name in names)
