"""An HTTP client for untrusted URLs."""

import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import httpx2
import stamina
from httpx2 import URL
from stamina.instrumentation import RetryDetails, RetryHook, get_on_retry_hooks, set_on_retry_hooks

from tepal import __version__
from tepal.datasets.download import hosts
from tepal.datasets.download.hosts import HostThrottle, LinkError, NotFoundError
from tepal.datasets.download.inaturalist import create_media_quota, is_inaturalist_url
from tepal.datasets.download.quota import UsageQuota
from tepal.utils.errors import summarize_error

MAX_ATTEMPTS, MAX_REDIRECTS = 3, 5
BACKOFF_SECONDS = 1.0  # doubles with each retry
TRANSIENT_STATUS_CODES = (408, 429, 500, 502, 503, 504)
MIN_BYTES_PER_SECOND, GRACE_PERIOD_SECONDS = 2000, 60
USER_AGENT = f"Tepal/{__version__} (trains plant identifiers on labelled photos)"

type Headers = dict[str, str]
type ResponseHandler[T] = Callable[[httpx2.Response], T]


class _TransientError(LinkError):
    """A failure that is retried."""


def _call_hook_for_other_modules(hook: RetryHook, details: RetryDetails) -> Any:
    return None if details.name == __name__ else hook(details)


# stamina's hooks log each retry. They are global, so they stay active for the calling program.
set_on_retry_hooks(partial(_call_hook_for_other_modules, hook) for hook in get_on_retry_hooks())


class RequestPolicy(NamedTuple):
    """How often a client may send requests to one host, and how it retries them."""

    max_attempts: int = MAX_ATTEMPTS
    overload_backoffs: int = 1  # the pause after 429 or 503 with no Retry-After, in backoffs
    min_interval_seconds: float = 0  # between requests, in addition to every host's rate limit
    request_quota: UsageQuota | None = None  # counts attempts


class DownloadClient:
    """A thread-safe client. Setting `stop_event` makes its pending downloads fail.

    The scheme, host and port of `trusted_url`, which the user gave, may have a private address.
    """

    def __init__(
        self, *, allow_private: bool, trusted_url: str = "", policy: RequestPolicy | None = None
    ) -> None:
        self.allow_private, self.stop_event = allow_private, threading.Event()
        self._trusted_origin = _get_origin(URL(trusted_url))
        self._policy = policy or RequestPolicy()
        self._throttles: dict[str, HostThrottle] = {}
        self._inaturalist_quota = create_media_quota()
        headers = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"}
        self._http = httpx2.Client(headers=headers, timeout=30)

    def close(self) -> None:
        self._http.close()

    def request_url[T](
        self, url: str, handler: ResponseHandler[T], get_headers: Callable[[], Headers] = dict
    ) -> T:
        """GET `url` and return `handler(response)`. `get_headers` is called for each attempt."""
        retry = stamina.RetryingCaller(
            self._policy.max_attempts,
            timeout=None,
            wait_initial=BACKOFF_SECONDS,
            wait_jitter=0,
            name=__name__,
        ).on(_TransientError)
        try:
            return retry(lambda: self._follow_redirects(URL(url), handler, get_headers()))
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            raise LinkError(summarize_error(error)) from error

    def read_url(self, url: str, max_bytes: float, headers: Headers | None = None) -> bytes:
        return self.request_url(
            url, lambda body: b"".join(self.iterate_chunks(body, max_bytes)), lambda: headers or {}
        )

    def iterate_chunks(
        self, response: httpx2.Response, max_bytes: float, *, decode: bool = True
    ) -> Iterator[bytes]:
        """Yield the body of `response`. Raise `LinkError` if it is too large or too slow.

        With `decode`, its Content-Encoding is removed, and `max_bytes` limits the decoded size.
        """
        size_error = LinkError(f"it is larger than {max_bytes / 1e6:,g} MB")
        if int(response.headers.get("Content-Length", 0)) > max_bytes:
            raise size_error
        byte_count, grace_end = 0, time.monotonic() + GRACE_PERIOD_SECONDS
        for chunk in response.iter_bytes() if decode else response.iter_raw():
            byte_count += len(chunk)
            if byte_count > max_bytes:
                raise size_error
            min_bytes = MIN_BYTES_PER_SECOND * (time.monotonic() - grace_end)
            if self.stop_event.is_set() or byte_count < min_bytes:
                raise LinkError(f"it is slower than {MIN_BYTES_PER_SECOND:,} bytes per second")
            yield chunk

    def _follow_redirects[T](self, url: URL, handler: ResponseHandler[T], headers: Headers) -> T:
        for _ in range(MAX_REDIRECTS + 1):
            if url.scheme not in ("http", "https") or not url.host:
                raise LinkError("it is not an http or https link")
            throttle = self._throttles.setdefault(url.host, HostThrottle(self.stop_event))
            is_trusted = self.allow_private or _get_origin(url) == self._trusted_origin
            extensions = {} if is_trusted else _guard_against_private_host(url)
            with throttle.acquire_connection():
                throttle.pause_requests(self._policy.min_interval_seconds)
                try:
                    with self._open_stream(url, headers, extensions) as response:
                        _check_status(response, throttle, self._policy)
                        if not response.has_redirect_location:
                            return handler(response)
                        url = url.join(response.headers["Location"])
                except httpx2.TransportError as error:
                    throttle.failure_count += 1 / MAX_ATTEMPTS
                    raise _TransientError(summarize_error(error)) from error
        raise LinkError(f"it has more than {MAX_REDIRECTS} redirects")

    @contextmanager
    def _open_stream(
        self, url: URL, headers: Headers, extensions: dict[str, Any]
    ) -> Iterator[httpx2.Response]:
        """Send one request. For iNaturalist, wait for the quota, and count even a failed body."""
        if request_quota := self._policy.request_quota:
            request_quota.wait_until_available(self.stop_event)
            request_quota.record_usage(1)
        has_quota = is_inaturalist_url(str(url))
        if has_quota:
            self._inaturalist_quota.wait_until_available(self.stop_event)
        with self._http.stream("GET", url, headers=headers, extensions=extensions) as response:
            try:
                yield response
            finally:
                if has_quota:
                    self._inaturalist_quota.record_usage(response.num_bytes_downloaded)


def _get_origin(url: URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _guard_against_private_host(url: URL) -> dict[str, Any]:
    """Raise `LinkError` if `url` resolves to a private address.

    Return request extensions that repeat the check after connecting, to prevent DNS rebinding.
    """
    proxy_schemes = urllib.request.getproxies().keys() & {url.scheme, "all"}
    is_proxied = proxy_schemes and not urllib.request.proxy_bypass(url.host)
    try:
        for address in hosts.resolve_addresses(url.raw_host.decode()):
            hosts.require_public_address(address)
    except OSError as error:
        if not is_proxied:
            raise LinkError(f"its host is not known ({summarize_error(error)})") from error
    return {} if is_proxied else {"trace": _check_peer_address}


def _check_peer_address(event: str, details: dict[str, Any]) -> None:
    if event == "connection.connect_tcp.complete":
        try:
            hosts.require_public_address(details["return_value"].get_extra_info("server_addr")[0])
        except LinkError:
            details["return_value"].close()
            raise


def _check_status(response: httpx2.Response, throttle: HostThrottle, policy: RequestPolicy) -> None:
    status = response.status_code
    message = f"the server answered {status} {httpx2.codes.get_reason_phrase(status)}".strip()
    if status in TRANSIENT_STATUS_CODES:
        throttle.failure_count += 1 / MAX_ATTEMPTS
        # The pause is not left to stamina, because it applies to every thread that uses the host.
        if (delay := hosts.parse_retry_after(response.headers.get("Retry-After", ""))) is None:
            delay = BACKOFF_SECONDS * policy.overload_backoffs if status in (429, 503) else 0
        throttle.pause_requests(delay)
        raise _TransientError(message)
    throttle.failure_count = 0
    is_range_response = "Range" in response.request.headers and status in (206, 416)
    if status != 200 and not is_range_response and not response.has_redirect_location:
        raise (NotFoundError if status in (403, 404) else LinkError)(message)
