"""The target fraction of correct answers. The command line imports this module without NumPy."""

from tepal.utils.errors import TepalError

DEFAULT_PRECISION = 0.9
MIN_CONFIDENCE = 0.5


def check_precision(precision: float) -> None:
    """Raise `TepalError` unless `precision` is a valid target."""
    if not MIN_CONFIDENCE <= precision < 1:
        raise TepalError(
            f"precision must be at least {MIN_CONFIDENCE} and below 1, as 0.95 is, not {precision}."
        )
