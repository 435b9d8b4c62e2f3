"""A quota of bytes or requests, shared by all of a user's runs through a SQLite file.

pyrate-limiter's SQLite bucket does not fit: it stores one row for each unit of weight, and cannot
record a download whose size, known only afterwards, exceeds the limit.
"""

import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from tepal.datasets.download.hosts import LinkError
from tepal.utils.errors import TepalError, summarize_error
from tepal.utils.logging import logger
from tepal.utils.text import format_count

# In a quota of requests, `bytes` holds their number.
_SCHEMA = "CREATE TABLE IF NOT EXISTS usage (minute INTEGER PRIMARY KEY, bytes INTEGER NOT NULL)"


class UsageQuota:
    """Threads and processes may share `path`, which holds the usage in each minute.

    `limits` maps a sliding window's length in minutes to the usage allowed in it. A download is
    counted when it ends, so the limits need a margin for downloads in progress.
    """

    def __init__(self, service_name: str, path: Path, limits: Mapping[int, float]) -> None:
        self.service_name, self.path, self.limits = service_name, path, limits
        self._lock, self._logged_resume_time = threading.Lock(), 0.0

    def record_usage(self, amount: int) -> None:
        """Add `amount` to the current minute, and delete the minutes outside all windows."""
        minute = int(time.time() // 60)
        with self._connect() as database:
            database.execute(
                "INSERT INTO usage VALUES (?, ?) "
                "ON CONFLICT (minute) DO UPDATE SET bytes = bytes + excluded.bytes",
                (minute, amount),
            )
            database.execute("DELETE FROM usage WHERE minute < ?", (minute - max(self.limits),))

    def get_resume_time(self) -> float:
        """Return the Unix time from which every window is under its limit. It may be past."""
        # Rows far in the future come from a wrong clock, and would block downloads until then.
        last_minute = time.time() // 60 + max(self.limits)
        with self._connect() as database:
            usage = database.execute(
                "SELECT minute, SUM(bytes) OVER (ORDER BY minute DESC) FROM usage "
                "WHERE minute <= ?",
                (last_minute,),
            ).fetchall()
        expiry_minutes = (
            minute + 1 + window_minutes
            for minute, usage_since in usage
            for window_minutes, max_usage in self.limits.items()
            if usage_since >= max_usage
        )
        return 60.0 * max(expiry_minutes, default=0)

    def wait_until_available(self, stop_event: threading.Event) -> None:
        """Block while a limit is reached. Raise `LinkError` if `stop_event` is set meanwhile."""
        while (delay := (resume_time := self.get_resume_time()) - time.time()) > 0:
            self._log_pause(resume_time, delay)
            if stop_event.wait(min(delay, 60)):  # timeouts do not advance during system suspend
                raise LinkError("the download was stopped")

    def _log_pause(self, resume_time: float, delay: float) -> None:
        with self._lock:
            if resume_time == self._logged_resume_time:
                return
            self._logged_resume_time = resume_time
        logger.warning(
            "Pausing for %s, until %s, to stay within %s's download limits. "
            "If you interrupt it, the same command resumes.",
            format_count(max(round(delay / 60), 1), "minute"),
            time.strftime("%a %H:%M", time.localtime(resume_time)),
            self.service_name,
        )

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        """Yield a connection whose changes are committed on exit."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                database.execute(_SCHEMA)
                yield database
        except (OSError, sqlite3.Error) as error:
            raise TepalError(
                f"Cannot count downloads from {self.service_name} in {self.path}: "
                f"{summarize_error(error)}. "
                "Make its directory writable, or delete the file if it is damaged."
            ) from error
