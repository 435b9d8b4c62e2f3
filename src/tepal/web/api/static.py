"""Serve the files of the web app."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, HTTPException, Response

_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".webmanifest": "application/manifest+json",
}
_HEADERS = {
    # index.html has the other directives, because a static host sends no such header.
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def create_static_router() -> APIRouter:
    """Return the routes of the app's files, which need no key. They match any top-level path."""
    router = APIRouter(include_in_schema=False)
    files_by_name = {
        file.name: file
        for file in (files("tepal.web") / "app").iterdir()
        if PurePath(file.name).suffix in _MEDIA_TYPES
    }

    @router.get("/")
    @router.get("/{name}")
    async def get_static_file(name: str = "index.html") -> Response:
        if not (file := files_by_name.get(name)):
            raise HTTPException(404)
        media_type = _MEDIA_TYPES[PurePath(file.name).suffix]
        return Response(file.read_bytes(), headers=_HEADERS, media_type=media_type)

    return router
