"""The exceptions that invalid input raises."""

from textwrap import shorten


class TepalError(Exception):
    """The input is invalid. The message names the file, the cause and the fix."""


class PhotoError(TepalError):
    """One photo cannot be read. An operation on many photos skips it and continues."""


def summarize_error(error: BaseException) -> str:
    """Return the first sentence of another library's `error`, without the full stop."""
    message = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return shorten(message.split(". ")[0], 200).rstrip(".")
