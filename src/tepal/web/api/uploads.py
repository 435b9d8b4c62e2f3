"""Read uploaded photos into memory, with limits on their size, duration and concurrency."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from fastapi import HTTPException, Request
from python_multipart.exceptions import FormParserError
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from tepal.utils.errors import summarize_error

MAX_PHOTOS = 5
MAX_REQUEST_BYTES = 50 << 20
MAX_ACTIVE_REQUESTS = 64  # uploading, queued or running
MAX_BUFFERED_BYTES = 6 * MAX_REQUEST_BYTES  # of all active requests
IDLE_TIMEOUT_SECONDS, UPLOAD_TIMEOUT_SECONDS = 20, 300


class Upload(NamedTuple):
    image_index: int  # within its request
    file_name: str
    content: bytes

    @property
    def name(self) -> str:
        return f"image[{self.image_index}] ({self.file_name})"


class UploadError(HTTPException):
    """An error that one `Upload` caused."""

    def __init__(self, upload: Upload, status: int, message: str) -> None:
        super().__init__(status, message)
        self.image_index = upload.image_index


class _InMemoryParser(MultiPartParser):
    spool_max_size = 2 * MAX_REQUEST_BYTES
    is_complete = False

    def on_end(self) -> None:
        self.is_complete = True


class UploadLimiter:
    """Counts the active requests and their bytes. Only the event loop's thread may use it."""

    request_count = buffered_bytes = 0

    @asynccontextmanager
    async def read_form(self, request: Request) -> AsyncIterator[tuple[list[Upload], FormData]]:
        """Yield the photos and the form of `request`, which counts as active until the exit."""
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise HTTPException(415, "Send the photos as multipart/form-data, in the field images.")
        _check_request_size(int(request.headers.get("content-length", 0)))
        if self.request_count >= MAX_ACTIVE_REQUESTS:
            raise _create_busy_error()
        received_bytes = 0

        async def iterate_chunks() -> AsyncGenerator[bytes, None]:
            nonlocal received_bytes
            stream = request.stream()
            while chunk := await asyncio.wait_for(anext(stream, b""), IDLE_TIMEOUT_SECONDS):
                received_bytes += len(chunk)
                self.buffered_bytes += len(chunk)
                _check_request_size(received_bytes)
                if self.buffered_bytes > MAX_BUFFERED_BYTES:
                    raise _create_busy_error()
                yield chunk

        self.request_count += 1
        try:
            parser = _InMemoryParser(request.headers, iterate_chunks(), max_files=50, max_fields=50)
            yield await _parse_form(parser)
        finally:
            self.request_count -= 1
            self.buffered_bytes -= received_bytes


async def _parse_form(parser: _InMemoryParser) -> tuple[list[Upload], FormData]:
    try:
        form = await asyncio.wait_for(parser.parse(), UPLOAD_TIMEOUT_SECONDS)
    except (MultiPartException, FormParserError) as error:
        raise HTTPException(400, f"The form cannot be read: {summarize_error(error)}.") from None
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "The upload timed out.") from None
    try:
        if not parser.is_complete:
            raise HTTPException(400, "The form is truncated. Send it again.")
        image_fields = form.getlist("images")
        files = [field for field in image_fields if isinstance(field, UploadFile)]
        if len(files) < len(image_fields):
            raise HTTPException(400, "images must be uploaded files. No link or path is opened.")
        if not 1 <= len(files) <= MAX_PHOTOS:
            raise HTTPException(400, f"Send 1 to {MAX_PHOTOS} images, not {len(files)}.")
        return [
            Upload(index, (file.filename or "no name")[:200], await file.read())
            for index, file in enumerate(files)
        ], form
    finally:
        await form.close()


def _check_request_size(byte_count: int) -> None:
    if byte_count > MAX_REQUEST_BYTES:
        max_megabytes = MAX_REQUEST_BYTES >> 20
        raise HTTPException(413, f"The upload is over {max_megabytes} MB. Send smaller photos.")


def _create_busy_error() -> HTTPException:
    return HTTPException(503, "The server is busy. Try again shortly.", {"Retry-After": "2"})
