"""Per-host rules: the private-address check, the rate limit and Retry-After pauses."""

import ipaddress
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC
from email.utils import parsedate_to_datetime

from pyrate_limiter import Duration, Limiter, Rate, SingleBucketFactory, StateBucket

MAX_CONNECTIONS = 4
MAX_REQUESTS_PER_SECOND = 10
MAX_PAUSE_SECONDS = 300.0
MAX_CONSECUTIVE_FAILURES = 20  # links, not attempts
RETRY_LATER_HINT = "run this again later"  # marks unattempted links in dead-links.csv

_NAT64_NETWORK = ipaddress.ip_network("64:ff9b::/96")


class LinkError(Exception):
    """A URL could not be downloaded. The message is the reason."""


class NotFoundError(LinkError):
    """The server answered 404, or 403, which S3 also gives for a missing file."""


def require_public_address(address: str) -> None:
    """Raise `LinkError` unless `address`, or the IPv4 address embedded in it, is public."""
    ip = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(ip, ipaddress.IPv6Address):
        nat64_ip = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64_NETWORK else None
        ip = ip.ipv4_mapped or ip.sixtofour or nat64_ip or ip
    if not ip.is_global or ip.is_multicast:
        raise LinkError(f"{address} is a private address; --allow-private permits it")


def resolve_addresses(host: str) -> list[str]:
    return [str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def parse_retry_after(header: str) -> float | None:
    """Return the delay in seconds, or None if `header` is neither an integer nor an HTTP date."""
    try:
        if header.strip().isdigit():
            return float(header)
        date = parsedate_to_datetime(header)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None


class HostThrottle:
    """Limits all threads' requests to one host, and rejects them once the host keeps failing."""

    def __init__(self, stop_event: threading.Event) -> None:
        self.failure_count = 0.0
        self._stop_event, self._lock, self._resume_time = stop_event, threading.Lock(), 0.0
        self._connections = threading.Semaphore(MAX_CONNECTIONS)
        bucket = StateBucket([Rate(MAX_REQUESTS_PER_SECOND, Duration.SECOND, burst=1)])
        # A StateBucket has constant size, so it needs no cleanup thread.
        self._limiter = Limiter(SingleBucketFactory(bucket, schedule_leak=False), buffer_ms=0)

    @contextmanager
    def acquire_connection(self) -> Iterator[None]:
        """Block until a request may be sent. Raise `LinkError` if the host is unavailable."""
        with self._connections:
            while True:
                self._stop_event.wait(self._get_remaining_pause())
                self._limiter.try_acquire()
                if not self._get_remaining_pause():  # another thread may have extended the pause
                    break
            yield

    def pause_requests(self, seconds: float) -> None:
        with self._lock:
            self._resume_time = max(self._resume_time, time.monotonic() + seconds)

    def _get_remaining_pause(self) -> float:
        seconds = max(self._resume_time - time.monotonic(), 0)
        if self._stop_event.is_set():
            raise LinkError("the download was stopped")
        if seconds > MAX_PAUSE_SECONDS:
            raise LinkError(f"its host asked for a long pause; {RETRY_LATER_HINT}")
        if self.failure_count >= MAX_CONSECUTIVE_FAILURES:
            raise LinkError(f"its host keeps failing; {RETRY_LATER_HINT}")
        return seconds
