"""Stop the inference for a request whose client has disconnected."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event
from typing import Any

import numpy as np
from fastapi import HTTPException, Request
from numpy.typing import NDArray

from tepal.features.encoder import Encoder


@contextmanager
def watch_disconnect(request: Request) -> Iterator[Event]:
    """Yield an event that is set if the client disconnects. The body must have been read."""
    disconnected = Event()

    async def wait_for_disconnect() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        disconnected.set()

    task = asyncio.create_task(wait_for_disconnect())
    try:
        yield disconnected
    finally:
        task.cancel()


def require_connection(disconnected: Event) -> None:
    if disconnected.is_set():
        raise HTTPException(408, "The client has disconnected.")


class CancellableEncoder(Encoder):
    """Delegates to `encoder`, and raises `HTTPException` once `disconnected` is set."""

    def __init__(self, encoder: Encoder, disconnected: Event) -> None:
        self.encoder, self.disconnected, self.batch_size = encoder, disconnected, encoder.batch_size

    def decode_photo(self, photo: Any) -> NDArray[np.uint8]:
        return self.encoder.decode_photo(photo)

    def compute_vectors(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        require_connection(self.disconnected)
        return self.encoder.compute_vectors(pixels)
