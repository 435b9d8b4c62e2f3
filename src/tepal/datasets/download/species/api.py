"""Requests to a service's JSON API. Responses are stored, so that a later run repeats none."""

import hashlib
import os
from collections.abc import Mapping
from urllib.parse import quote, urlencode

import msgspec

from tepal.datasets.download.client import USER_AGENT, DownloadClient
from tepal.datasets.download.directory import DownloadDirectory
from tepal.datasets.download.hosts import LinkError, NotFoundError
from tepal.utils.errors import TepalError

RESPONSES_NAME = ".responses"
MAX_RESPONSE_BYTES = 100e6
MAX_CONSECUTIVE_FAILURES = 3  # requests, each with several attempts

type Parameters = Mapping[str, object]


class ApiClient:
    """Stores in `directory` only the fields that a response's type declares."""

    def __init__(self, base_url: str, client: DownloadClient, directory: DownloadDirectory) -> None:
        self._base_url, self._client, self._directory = base_url, client, directory
        self._allowed_failures = 0  # until one request has succeeded
        contact = quote(os.environ.get("TEPAL_CONTACT", ""), safe="@:/+ ")
        user_agent = f"{USER_AGENT} ({contact})" if contact else USER_AGENT
        self._headers = {"User-Agent": user_agent, "Accept-Encoding": "gzip"}

    def get_response[T](
        self, path: str, parameters: Parameters, response_type: type[T], default: T | None = None
    ) -> T:
        """Return the response for `path`, or `default`, if given, for the status 403 or 404.

        Raise `LinkError` if this request fails, and `TepalError` if the service seems unusable.
        """
        url = f"{self._base_url}{path}?{urlencode(parameters)}".removesuffix("?")
        name = f"{RESPONSES_NAME}/{hashlib.sha256(url.encode()).hexdigest()[:32]}.json"
        try:
            content = (self._directory.path / name).read_bytes()
            response = msgspec.json.decode(content, type=response_type)
        except (OSError, msgspec.DecodeError):
            response = self._request_json(url, response_type, default)
            self._directory.write_file(name, msgspec.json.encode(response))
            self._allowed_failures = MAX_CONSECUTIVE_FAILURES - 1
        else:
            self._allowed_failures = self._allowed_failures or 1
        return response

    def _request_json[T](self, url: str, response_type: type[T], default: T | None) -> T:
        try:
            content = self._client.read_url(url, MAX_RESPONSE_BYTES, self._headers)
            return msgspec.json.decode(content, type=response_type)
        except (LinkError, msgspec.DecodeError) as error:
            if isinstance(error, NotFoundError) and default is not None:
                return default
            reason = str(error) if isinstance(error, LinkError) else f"invalid response ({error})"
            if not self._allowed_failures:
                raise TepalError(
                    f"Cannot query {url.partition('?')[0]}: {reason}. "
                    "Check the address and the connection. The same command resumes."
                ) from error
            self._allowed_failures -= 1
            raise LinkError(reason) from error
