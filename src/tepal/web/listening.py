"""Listen on a port, and run an application on it until interrupted."""

import logging
import socket
from contextlib import suppress
from types import FrameType
from typing import Any

import uvicorn
from fastapi import FastAPI

from tepal.utils.errors import TepalError, summarize_error
from tepal.utils.logging import logger

# FastAPI's `telemetry` argument. Its traces would contain the API key.
NO_TELEMETRY: Any = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}


def create_listener(host: str, port: int, *, option_names: str) -> socket.socket:
    """Return a listening socket. The error message tells the user to change `option_names`."""
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, OverflowError, UnicodeError) as error:
        raise TepalError(
            f"Cannot listen on {host}, port {port}: {summarize_error(error)}. "
            f"Change {option_names}."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def run_app(app: FastAPI, listener: socket.socket) -> None:
    # An access log would contain the key, which Pl@ntNet's clients put in the URL.
    config = uvicorn.Config(app, access_log=False, log_level="error", ws="none")
    with suppress(KeyboardInterrupt):
        _Server(config).run([listener])


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit:  # a second signal cancels requests, which is not an error
            logging.getLogger("uvicorn.error").disabled = True
        super().handle_exit(sig, frame)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # At the signal itself, a request whose response has been sent may still have a task.
        if self.server_state.tasks:
            logger.info("Finishing the requests in flight. Ctrl-C stops at once.")
        await super().shutdown(sockets)
