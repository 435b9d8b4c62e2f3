"""Open a survey's SQLite file, and run transactions on it."""

import os
import sqlite3
import threading
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path

from tepal.utils.directories import write_files
from tepal.utils.errors import TepalError, summarize_error

DATABASE_NAME = "survey.sqlite"
PHOTO_DIRECTORY_NAME = "photos"
FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"Tepl")
BUSY_TIMEOUT = 60  # seconds


def is_survey(path: Path) -> bool:
    return (path / DATABASE_NAME).is_file()


def create_database(directory: Path) -> None:
    """Write an empty survey that only the current user may read into `directory`."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        connection.executescript(_read_script("schema.sql"))
        _apply_migrations(connection, 1)
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.execute("INSERT INTO survey VALUES (?, NULL, 0)", [str(uuid.uuid4())])
        content = connection.serialize()
    write_files(directory, {DATABASE_NAME: content}, private_names=[DATABASE_NAME])


def _read_script(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


def _apply_migrations(connection: sqlite3.Connection, current_version: int) -> None:
    for version in range(current_version + 1, FORMAT_VERSION + 1):
        script = _read_script(f"schema-{version}.sql")
        connection.executescript(
            f"BEGIN IMMEDIATE; {script} PRAGMA user_version = {version}; COMMIT"
        )


class Database:
    """One connection, which threads may share. Other processes may use the file meanwhile."""

    def __init__(self, directory: Path) -> None:
        if not is_survey(directory):
            raise TepalError(
                f"{directory} is not a Tepal survey. "
                "Give the directory that `tepal survey -o` wrote."
            )
        self.path = directory / DATABASE_NAME
        self._directory = directory.resolve()
        self.photo_directory = self._directory / PHOTO_DIRECTORY_NAME  # the survey's own copies
        self._lock = threading.RLock()
        with self._translate_errors():
            self._connection = sqlite3.connect(
                self.path, timeout=BUSY_TIMEOUT, isolation_level=None, check_same_thread=False
            )
        try:
            self._configure_connection()
        except TepalError:
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def migrate(self) -> None:
        """Convert the file to `FORMAT_VERSION`. Reading and reviewing work on every format."""
        with self._lock, self._translate_errors():
            [version] = self._connection.execute("PRAGMA user_version").fetchone()
            _apply_migrations(self._connection, version)

    def encode_path(self, path: Path) -> bytes:
        """Return the stored form of the absolute `path`: relative if it is in `photo_directory`."""
        is_internal = path.parent == self.photo_directory
        return os.fsencode(f"{PHOTO_DIRECTORY_NAME}/{path.name}" if is_internal else path)

    def decode_path(self, stored_path: bytes) -> Path:
        return self._directory / os.fsdecode(stored_path)

    @contextmanager
    def begin(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Run a transaction, which is on the disk when the block ends. A nested call joins it."""
        with self._lock, self._translate_errors():
            if self._connection.in_transaction:
                yield self._connection
                return
            self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with self._connection:  # commits, or rolls back after an exception
                yield self._connection

    def _configure_connection(self) -> None:
        with self._translate_errors():
            [application_id] = self._connection.execute("PRAGMA application_id").fetchone()
            [version] = self._connection.execute("PRAGMA user_version").fetchone()
            # The default rollback journal works on network drives and leaves a single file.
            self._connection.executescript(
                "PRAGMA foreign_keys = ON; PRAGMA synchronous = EXTRA; PRAGMA trusted_schema = OFF"
            )
        self._connection.row_factory = sqlite3.Row
        if application_id != APPLICATION_ID:
            raise TepalError(f"{self.path} is not a Tepal survey. Restore it from a copy.")
        if version > FORMAT_VERSION:
            raise TepalError(f"{self.path} was made by a newer Tepal. Upgrade Tepal to open it.")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if isinstance(error, sqlite3.IntegrityError | sqlite3.ProgrammingError):
                raise  # a defect in the caller
            raise TepalError(f"Cannot use {self.path}: {summarize_error(error)}.") from error
