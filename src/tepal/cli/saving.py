"""Save a new model, elsewhere if necessary, so that a refused save does not waste the training."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import tepal
from tepal.model.directory import check_model_output, read_revision
from tepal.model.overwrite import check_unchanged, is_same_directory
from tepal.utils.directories import lock_directory


@contextmanager
def load_for_update(
    directory: Path, output: Path, *, device: str, float32: bool = False
) -> Iterator[tuple[tepal.Model, str | None]]:
    """Lock `output`, and yield the model in `directory` and the manifest hash of `output`.

    An update in place waits for another writer, and then starts from that writer's result.
    """
    check_model_output(output)
    revision = read_revision(output)
    with lock_directory(output):
        if is_same_directory(directory, output):
            revision = read_revision(output)
        check_unchanged(output, revision, "Start from that model, or choose another directory.")
        yield tepal.load(directory, device=device, float32=float32), revision


def save_with_fallback_directory(
    model: tepal.Model, output: Path, expected_revision: str | None, *, force: bool
) -> None:
    """Save to `output`. If that is refused, save to a new directory and name it in the error.

    `expected_revision` is the manifest hash that `output` had before training.
    """
    try:
        with lock_directory(output):
            check_unchanged(output, expected_revision, "It was not replaced.")
            model.save(output, force=force)
    except tepal.TepalError as error:
        try:
            fallback_path = _create_fallback_directory(output)
        except OSError:
            raise error from None
        try:
            model.save(fallback_path)
        except tepal.TepalError:
            shutil.rmtree(fallback_path, ignore_errors=True)
            raise error from None
        raise tepal.TepalError(f"{error} The new model is in {fallback_path} instead.") from error


def _create_fallback_directory(output: Path) -> Path:
    """Create OUTPUT.new-N, or a temporary directory if the parent of `output` is read-only."""
    for number in count(1):
        try:
            (directory := Path(f"{output.resolve()}.new-{number}")).mkdir()
        except FileExistsError:
            continue
        except OSError:
            break
        return directory
    return Path(tempfile.mkdtemp(prefix="tepal-model-"))
