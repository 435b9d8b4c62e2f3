"""Files that are named after the checksum of their content."""

import hashlib
import mmap
import os
import re
import sys
import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from tepal.utils.errors import TepalError, summarize_error


class FileHandle:
    """A POSIX file descriptor, through which a file stays readable after a save has deleted it."""

    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        weakref.finalize(self, os.close, self.descriptor)

    def read(self) -> bytes:
        if not os.fstat(self.descriptor).st_size:  # mmap refuses an empty file
            return b""
        with mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ) as content:
            return content[:]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle or copy the handle as None, because a copy would not own the descriptor."""
        return type(None), ()


type Tensors = dict[str, NDArray[Any]]


def is_stored_name(name: str) -> bool:
    stems = "backbone|encoder|head|examples|pictures|photos|background|checkpoint"
    return bool(re.fullmatch(rf"({stems})-[0-9a-f]{{16}}\.(safetensors|onnx)", name))


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@dataclass(frozen=True)
class StoredFile:
    """A file that is named after its checksum. `source` is its path, or its unsaved content."""

    name: str
    source: Path | bytes
    handle: FileHandle | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_bytes(cls, content: bytes, *, stem: str, suffix: str) -> "StoredFile":
        return cls(f"{stem}-{compute_digest(content)}{suffix}", content)

    @classmethod
    def from_tensors(cls, tensors: Tensors, *, stem: str) -> "StoredFile":
        """Return a safetensors file of `tensors`, which need not be contiguous."""
        contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
        return cls.from_bytes(save(contiguous), stem=stem, suffix=".safetensors")

    @classmethod
    def from_directory(cls, directory: Path, name: str) -> "StoredFile":
        if not is_stored_name(name):
            raise ValueError(f"{name!r} is not the name of a stored file")
        path = directory.absolute() / name
        if sys.platform != "win32":  # there, an open file would stop a save from deleting it
            with suppress(OSError):  # `read` reports it, if the file is ever needed
                return cls(name, path, FileHandle(path))
        return cls(name, path)

    def read(self) -> bytes:
        """Return the content, or raise `TepalError` if it is unreadable or fails the checksum."""
        if isinstance(self.source, bytes):
            return self.source
        try:
            try:
                content = self.source.read_bytes()
            except FileNotFoundError:
                if self.handle is None:
                    raise
                content = self.handle.read()
        except OSError as error:
            reason = summarize_error(error)
            raise TepalError(f"{self.source}: {reason}. Copy the directory again.") from error
        if compute_digest(content) not in self.name:
            raise TepalError(f"{self.source} is damaged. Copy the directory again, or train again.")
        return content
