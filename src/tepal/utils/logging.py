"""The logger and the progress bar. Both write to standard error, and never carry results."""

import logging
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("tepal")


@contextmanager
def suppress_repeated_messages() -> Iterator[None]:
    """Log each distinct message of the current thread only once."""
    thread_id, messages = threading.get_ident(), set[str]()

    def is_new(record: logging.LogRecord) -> bool:
        if record.thread != thread_id:
            return True
        is_repeated = record.getMessage() in messages
        messages.add(record.getMessage())
        return not is_repeated

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


def track_progress[T](
    items: Iterable[T], *, total: int | None, enabled: bool, photos_per_item: int = 1
) -> Iterable[T]:
    """Return `items` wrapped in a progress bar that counts photos, if `enabled`."""
    if not enabled:
        return items
    from tqdm import tqdm

    counter_format = "{n_fmt}/{total_fmt} photos, {rate_noinv_fmt}, {remaining} left"
    return tqdm(
        items,
        total=total,
        unit=" photos",
        unit_scale=photos_per_item > 1 and photos_per_item,
        bar_format="{percentage:3.0f}% {bar:20} " + counter_format if total else None,
        mininterval=0.2 if sys.stderr.isatty() else 10,  # a log file keeps every update
        miniters=1,
    )
