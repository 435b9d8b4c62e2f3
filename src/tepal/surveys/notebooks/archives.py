"""Find and read exported notebooks: ZIP files, or the directories that they were unpacked to."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tepal.datasets.readers.limits import check_zip_members
from tepal.images.decoding import MAX_FILE_BYTES
from tepal.surveys.notebooks.schema import NotNotebookError, Plant, parse_plants
from tepal.utils.errors import PhotoError, TepalError, summarize_error

INDEX_NAME = "notebook.json"
ARCHIVE_PATTERN = "tepal-notebook*.zip"
MAX_INDEX_BYTES = 10**7  # about 15,000 plants
MAX_ARCHIVE_BYTES = 10**11
# `zipfile` raises RuntimeError for an encrypted member.
_READ_ERRORS = OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error

type ReadMember = Callable[[str, int], bytes]  # takes the name and the maximum size in bytes


@dataclass(frozen=True)
class Notebook:
    path: Path  # of the ZIP file, or of the unpacked `INDEX_NAME`
    plants: list[Plant]

    @classmethod
    def read(cls, path: Path) -> "Notebook":
        with _open_members(path) as read_member:
            return cls(path, parse_plants(read_member(INDEX_NAME, MAX_INDEX_BYTES), path))

    @contextmanager
    def open_photos(self) -> Iterator[Callable[[str], bytes]]:
        """Yield a function that returns the content of a photo's `file`, or raises `PhotoError`."""
        with _open_members(self.path) as read_member:

            def read_photo(name: str) -> bytes:
                try:
                    return read_member(name, MAX_FILE_BYTES)
                except _READ_ERRORS as error:
                    raise PhotoError(summarize_error(error)) from error

            yield read_photo


def separate_notebooks(
    roots: Sequence[Path], paths: Sequence[Path]
) -> tuple[list[Notebook], list[Path]]:
    """Return the notebooks in or among `roots`, and the `paths` that are not part of one.

    `paths` are the files among `roots`, and the photos in the directories among them.
    """
    notebooks = [Notebook.read(path) for path in paths if _is_index(path) or _is_archive(path)]
    directories = [root for root in roots if root.is_dir()]
    candidates = [directory / INDEX_NAME for directory in directories]
    named_paths = set(roots)
    parents = dict.fromkeys(path.parent for path in paths if path not in named_paths)
    candidates += [parent.with_name(INDEX_NAME) for parent in parents if parent.name == "photos"]
    for directory in directories:
        candidates += sorted(
            path
            for path in directory.rglob(ARCHIVE_PATTERN)
            if not any(part.startswith(".") for part in path.relative_to(directory).parts)
        )
    for path in filter(os.path.isfile, dict.fromkeys(candidates)):
        with suppress(NotNotebookError):  # another program's file of the same name
            notebooks.append(Notebook.read(path))
    notebook_paths = {notebook.path for notebook in notebooks} | {
        notebook.path.parent / photo.file
        for notebook in notebooks
        if _is_index(notebook.path)
        for plant in notebook.plants
        for photo in plant.photos
    }
    return notebooks, [path for path in paths if path not in notebook_paths]


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _is_index(path: Path) -> bool:
    return path.name == INDEX_NAME


@contextmanager
def _open_members(path: Path) -> Iterator[ReadMember]:
    try:
        if _is_index(path):
            yield _create_file_reader(path.parent)
        else:
            with zipfile.ZipFile(path) as archive:
                yield _create_zip_reader(path, archive)
    except _READ_ERRORS as error:
        raise TepalError(
            f"Cannot read the notebook {path}: {summarize_error(error)}. "
            "Copy it from the phone again, or export it again."
        ) from error


def _create_file_reader(directory: Path) -> ReadMember:
    def read_file(name: str, max_bytes: int) -> bytes:
        if not (path := directory / name).is_file():
            raise FileNotFoundError(f"{name} is missing")
        _check_size(name, path.stat().st_size, max_bytes)
        return path.read_bytes()

    return read_file


def _create_zip_reader(path: Path, archive: zipfile.ZipFile) -> ReadMember:
    check_zip_members(path, archive.infolist(), MAX_ARCHIVE_BYTES)
    members = {member.filename.replace("\\", "/"): member for member in archive.infolist()}
    # Compressing an unpacked notebook again adds its directory to the names.
    index_names = [name for name in members if name.rpartition("/")[2] == INDEX_NAME]
    if len(index_names) != 1:
        raise TepalError(
            f"{path} has {len(index_names)} files named {INDEX_NAME}, and a notebook from Tepal's "
            "app has one. Unpack it, and give the directory."
        )
    prefix = index_names[0].removesuffix(INDEX_NAME)

    def read_member(name: str, max_bytes: int) -> bytes:
        if (member := members.get(prefix + name)) is None:
            raise FileNotFoundError(f"{name} is missing")
        _check_size(name, member.file_size, max_bytes)
        with archive.open(member) as file:
            return file.read(member.file_size)

    return read_member


def _check_size(name: str, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise ValueError(f"{name} is larger than the limit of {max_bytes // 10**6:,} MB")
