"""Access control: an API key or, without one, loopback clients only."""

import hmac
import ipaddress
import secrets
from contextlib import suppress
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import HTTPException, Query, Request


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class AccessControl:
    def __init__(self, key: str | None, *, key_option: str = "--key") -> None:
        """`key_option` is how a user sets `key`, for error messages."""
        self.key, self._token_secret = key, secrets.token_bytes(32)
        self._remedy = f"the server needs {key_option}"

    async def authorize_request(
        self, request: Request, client_key: Annotated[str | None, Query(alias="api-key")] = None
    ) -> None:
        """Raise `HTTPException` unless `request` may use the API. This is a FastAPI dependency."""
        headers = request.headers
        if self.key is None:
            # With DNS rebinding, a web page reaches this machine, but sends its own host name.
            if not _is_loopback_url(f"//{headers.get('host', 'localhost')}"):
                raise HTTPException(403, f"Under any name but localhost, {self._remedy}.")
            if any(name.startswith(("forwarded", "x-forwarded-")) for name in headers):
                raise HTTPException(403, f"Behind a proxy, {self._remedy}.")
            if not _is_loopback_url(headers.get("origin", "//localhost")):
                raise HTTPException(403, f"For other sites' pages, {self._remedy}.")
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if not client_key and scheme.lower() == "bearer":
            client_key = token.encode("latin-1").decode(errors="replace")
        actual_key = (client_key or "").encode(errors="replace")
        if not actual_key or not hmac.compare_digest(actual_key, self.key.encode(errors="replace")):
            message = "Bad token" if client_key else "Missing authentication"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    def compute_picture_token(self, exemplar_id: str) -> str:
        """Return an unguessable URL token for the picture of a stored training photo (exemplar).

        An <img> sends no key, and its URL must not leak one.
        """
        return hmac.digest(self._token_secret, exemplar_id.encode(), "sha256")[:16].hex()


async def require_same_origin(request: Request) -> None:
    """Refuse a page of any other origin, even another loopback port. It is a FastAPI dependency."""
    headers = request.headers
    is_same_origin = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    if "origin" in headers:
        is_same_origin &= headers["origin"].partition("://")[2] == headers.get("host")
    if not is_same_origin:
        raise HTTPException(403, "Only the server's own page may make this request.")


def _is_loopback_url(url: str) -> bool:
    with suppress(ValueError):
        return is_loopback(urlsplit(url).hostname or "")
    return False
