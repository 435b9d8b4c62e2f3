"""The review's FastAPI application. Its API is private to the page in static/."""

import json
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from importlib.resources import files
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError

from tepal.surveys.records import ConflictError, Record, RecordFilter, RecordSummary
from tepal.surveys.store import Survey
from tepal.utils.errors import TepalError
from tepal.web.access import AccessControl, require_same_origin
from tepal.web.listening import NO_TELEMETRY
from tepal.web.review.actions import Action
from tepal.web.review.examples import ExampleFinder
from tepal.web.review.photos import PhotoSize, render_survey_photo
from tepal.web.review.search import TaxonSearch

SURVEY_HEADER = "Tepal-Survey"
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # keeps photos and coordinates out of the browser's disk cache
}


def create_app(survey: Survey, *, key: str | None = None) -> FastAPI:
    """Return the application. Without `key`, it accepts only loopback host names."""
    survey_uuid, finder = survey.get_uuid(), ExampleFinder(survey)
    create_search = lru_cache(maxsize=1)(TaxonSearch)
    static_files = {file.name: file for file in (files(__package__) / "static").iterdir()}

    async def check_survey(request: Request) -> None:
        """Refuse a tab from another survey on this port, whose ids would mean other records.

        No other origin can send this header, since the server answers no CORS preflight.
        """
        if request.headers.get(SURVEY_HEADER) != survey_uuid:
            raise HTTPException(412, "The server has another survey now. Reload the page.")

    access = AccessControl(key, key_option="TEPAL_KEY")
    guards = [Depends(access.authorize_request), Depends(require_same_origin)]
    router = APIRouter(prefix="/api", dependencies=[*guards, Depends(check_survey)])

    @router.get("/revision")
    def get_revision() -> Response:
        return _create_json_response(survey.get_revision())

    @router.get("/records")
    def list_summaries() -> Response:
        """List all records, least certain first. The page filters them."""
        with survey.database.begin():
            revision, rows = survey.get_revision(), survey.list_summaries(order="certainty")
        content = {"revision": revision, "fields": RecordSummary._fields, "rows": rows}
        return _create_json_response(content)

    @router.get("/records/{record_id}")
    def get_record(record_id: int) -> Response:
        with survey.database.begin():
            if not (record := survey.get_record(record_id)):
                raise HTTPException(404, f"Record {record_id} no longer exists.")
            return _create_json_response(_serialize_record(survey, record))

    @router.get("/records/{record_id}/examples")
    def find_examples(
        record_id: int, species: Annotated[list[str], Query(default_factory=list)]
    ) -> Response:
        return _create_json_response(finder.find_examples(record_id, species))

    @router.get("/photos/{photo_id}")
    def render_photo(photo_id: int, size: PhotoSize) -> Response:
        if not (photo := survey.get_photo(photo_id)):
            raise HTTPException(404, f"The survey has no photo {photo_id}.")
        return Response(render_survey_photo(photo, size), 200, _HEADERS, "image/jpeg")

    @router.get("/examples/{photo_id}")
    def render_example(photo_id: str, size: PhotoSize) -> Response:
        if not (jpeg := finder.render_example(photo_id, size)):
            raise HTTPException(404, "The model has no such example.")
        return Response(jpeg, 200, _HEADERS, "image/jpeg")

    @router.get("/taxa")
    def suggest_taxa(query: str) -> Response:
        confirmed_names = survey.count_by_name(RecordFilter(state="confirmed"))
        search = create_search(tuple(survey.list_species()))
        return _create_json_response(
            [
                {**taxon._asdict(), "source": source, "synonym": synonym}
                for taxon, source, synonym in search.suggest_taxa(query, confirmed_names)
            ]
        )

    @router.post("/actions")
    def apply_action(action: Annotated[Action, Body()]) -> Response:
        """Apply `action`. From the two revisions, the page learns whether another writer acted."""
        with survey.database.begin(write=True):
            previous_revision = survey.get_revision()
            change = action.apply(survey)
            content = {
                "previous_revision": previous_revision,
                "revision": survey.get_revision(),
                "action_id": change.action_id,
                "records": [_serialize_record(survey, record) for record in change.records],
                "removed_ids": change.removed_ids,
            }
        return _create_json_response(content)

    def preload_model() -> None:
        with suppress(TepalError):  # the page shows the error when it requests examples
            finder.load_model()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        (thread := threading.Thread(target=preload_model)).start()
        yield
        thread.join()

    app = FastAPI(
        openapi_url=None,
        telemetry=NO_TELEMETRY,
        lifespan=lifespan,
        exception_handlers=dict.fromkeys((TepalError, RequestValidationError), _handle_error),
    )
    app.include_router(router)

    @app.get("/api/survey", dependencies=guards)
    async def describe_survey() -> Response:
        return _create_json_response({"uuid": survey_uuid, "name": survey.path.resolve().name})

    @app.get("/")
    @app.get("/{name}")
    async def get_static_file(request: Request) -> Response:
        name = request.path_params.get("name", "page.html")
        media_type = _MEDIA_TYPES.get(name.rpartition(".")[2])
        if name not in static_files or not media_type:
            raise HTTPException(404)
        return Response(static_files[name].read_bytes(), 200, _HEADERS, media_type)

    return app


def _serialize_record(survey: Survey, record: Record) -> dict[str, Any]:
    answer = record.answer
    return {
        "id": record.id,
        "version": record.version,
        "state": record.state,
        "taxon": record.taxon._asdict(),
        "note": record.note,
        "answer": answer.taxon._asdict(),
        "confidence": answer.confidence,
        "unknown_reason": answer.unknown_reason,
        "candidates": [candidate._asdict() for candidate in answer.candidates],
        "time": record.time and record.time.isoformat(timespec="seconds"),
        "coordinates": record.coordinates,
        "uncertainty": record.uncertainty,
        "photos": [
            {
                "id": photo.id,
                "name": survey.get_photo_name(photo),
                "time": photo.time and photo.time.isoformat(timespec="seconds"),
            }
            for photo in survey.get_photos(record.photo_ids)
        ],
    }


def _create_json_response(content: object, status: int = 200) -> Response:
    """Encode `content` in ASCII, since a file name may contain surrogates."""
    return Response(
        json.dumps(content, separators=(",", ":")), status, _HEADERS, "application/json"
    )


async def _handle_error(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        problems = (f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors())
        return _create_json_response({"detail": "; ".join(problems)}, 400)
    status = 409 if isinstance(error, ConflictError) else 400
    return _create_json_response({"detail": str(error)}, status)
