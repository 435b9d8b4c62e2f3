"""The FastAPI application. A route's `name` sets its operationId, which generated clients use."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException as StarletteHTTPException

from tepal import __version__
from tepal.datasets.checklist import Checklist
from tepal.datasets.domains import DOMAINS, normalize_organ
from tepal.images.coordinates import Coordinates, normalize_coordinates, require_coordinates
from tepal.images.pictures import add_jpeg_comment
from tepal.model.model import Model
from tepal.model.predictor import Predictor
from tepal.utils.errors import TepalError
from tepal.web.access import AccessControl
from tepal.web.api import schemas
from tepal.web.api.cancellation import watch_disconnect
from tepal.web.api.responses import ResponseBuilder, escape_species_names
from tepal.web.api.static import create_static_router
from tepal.web.api.uploads import UploadError, UploadLimiter
from tepal.web.api.workers import InferencePool
from tepal.web.listening import NO_TELEMETRY

PLANTNET_ORGANS = """auto leaf flower fruit bark habit scan branch sheet other drawing seed bud
anatomy aerial""".split()
_HANDLED_ERRORS = (StarletteHTTPException, RequestValidationError, TepalError)
_STRING_SCHEMA, _NUMBER_SCHEMA = {"type": "string"}, {"type": "number"}
_PROJECT_PARAM = {"name": "project", "in": "path", "required": True, "schema": _STRING_SCHEMA}


class _JpegResponse(Response):
    media_type = "image/jpeg"


def create_app(
    model: Model,
    *,
    key: str | None = None,
    checklist: Checklist | None = None,
    examples: bool | None = None,
) -> FastAPI:
    """Return the application (see `serve`). Without `key`, it accepts only loopback host names."""
    model = escape_species_names(model)
    predictor = Predictor(model.parts, model.encoder, together=True, checklist=checklist)
    predictor.warn_about_options()
    access, limiter, pool = AccessControl(key), UploadLimiter(), InferencePool(model, predictor)
    builder = ResponseBuilder(predictor, access, examples)
    router = APIRouter(
        dependencies=[Depends(access.authorize_request)],
        responses={status: {"model": schemas.Problem} for status in ("4XX", 503)},
    )

    @router.post(
        "/v2/identify/{project}",
        name="identify",
        response_model_exclude_none=True,
        openapi_extra=_describe_form(
            organs={"type": "array", "items": _STRING_SCHEMA},
            latitude=_NUMBER_SCHEMA,
            longitude=_NUMBER_SCHEMA,
        ),
    )
    async def identify_uploads(
        request: Request,
        project: str,
        result_count: Annotated[int, Query(alias="nb-results", ge=1)] = 10,
        no_reject: Annotated[bool, Query(alias="no-reject")] = False,
        include_related_images: Annotated[bool, Query(alias="include-related-images")] = False,
        lang: str = "en",
    ) -> schemas.Identified:
        """Identify one plant from up to five photos."""
        async with limiter.read_form(request) as (uploads, form):
            organ_fields = form.getlist("organs") or request.query_params.getlist("organs")
            organs = _parse_organs(organ_fields, len(uploads))
            coordinates = _parse_coordinates({**request.query_params, **form})
            with watch_disconnect(request) as disconnected:
                inputs = await pool.score_uploads(uploads, organs, coordinates, disconnected)
        query = schemas.Query(
            project=project,
            images=[scored.name for scored in inputs],
            organs=organs,
            include_related_images=include_related_images,
            no_reject=no_reject,
        )
        return builder.build_response(inputs, query, result_count, lang, str(request.base_url))

    @router.get("/v2/identify/{project}", include_in_schema=False)
    async def reject_image_urls() -> None:
        raise HTTPException(405, "No link is fetched. POST the photos.", {"Allow": "POST"})

    @router.post(
        "/heat-map",
        name="heat_map",
        response_class=_JpegResponse,
        openapi_extra=_describe_form(species=_STRING_SCHEMA),
    )
    async def render_heat_map(request: Request) -> Response:
        """Return one photo as a JPEG that highlights the evidence for a species."""
        async with limiter.read_form(request) as (uploads, form):
            if len(uploads) > 1 or not isinstance(species := form.get("species", ""), str):
                raise HTTPException(400, "Send one image, and the species as text.")
            with watch_disconnect(request) as disconnected:
                return _JpegResponse(await pool.render_heat_map(uploads[0], species, disconnected))

    @router.get("/app-model", include_in_schema=False)
    async def get_app_model() -> schemas.AppModel:
        return builder.app_model

    @router.get("/v2/species")
    @router.get("/v2/projects/{project}/species", openapi_extra={"parameters": [_PROJECT_PARAM]})
    async def list_species(
        prefix: str = "",
        page: Annotated[int, Query(ge=1)] = 1,
        page_size: Annotated[int | None, Query(alias="pageSize", ge=1)] = None,
    ) -> list[schemas.ListedSpecies]:
        """List the species whose name starts with prefix. Without pageSize, there is one page."""
        matches = [
            species
            for species in builder.listed_species
            if species.scientific_name.lower().startswith(prefix.lower())
        ]
        page_size = page_size or len(matches)
        return matches[(page - 1) * page_size : page * page_size]

    @router.get("/v2/projects", name="projects")
    async def list_projects() -> list[schemas.Project]:
        return [schemas.Project(species_count=len(builder.listed_species))]

    @router.get("/v2/languages", name="languages")
    async def list_languages() -> list[str]:
        return ["en"]

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with pool.executor:
            yield

    app = FastAPI(
        title="Tepal",
        version=__version__,
        docs_url=None,  # both of FastAPI's documentation pages load scripts from other sites
        redoc_url=None,
        telemetry=NO_TELEMETRY,
        lifespan=lifespan,
        exception_handlers=dict.fromkeys(_HANDLED_ERRORS, _handle_error),
    )
    app.include_router(router)
    # Any origin passes here, because `authorize_request` checks the origin of each request.
    app.add_middleware(
        CORSMiddleware, allow_origins=["*"], allow_methods=["GET", "POST"], allow_headers=["*"]
    )

    @app.get("/v2/_status", name="status")
    async def get_status() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/pictures/{token}.jpg", include_in_schema=False)
    async def get_picture(token: str) -> Response:  # a small JPEG of a training photo
        if not (picture := builder.pictures_by_token.get(token)):
            raise HTTPException(404)
        return _JpegResponse(add_jpeg_comment(picture.jpeg, picture.credit))

    app.include_router(create_static_router())
    return app


def _parse_organs(fields: Sequence[object], photo_count: int) -> list[str]:
    organs = [str(field).strip().lower() or "auto" for field in fields] or ["auto"] * photo_count
    if len(organs) != photo_count:
        message = f"Send an organ for each of the {photo_count} images, or none at all."
        raise HTTPException(400, message)
    if any(name not in PLANTNET_ORGANS and normalize_organ(name) not in DOMAINS for name in organs):
        raise HTTPException(400, f'"organs" must be one of [{", ".join(PLANTNET_ORGANS)}]')
    return organs


def _parse_coordinates(fields: Mapping[str, object]) -> Coordinates | None:
    angles = [fields[name] for name in ("latitude", "longitude") if fields.get(name)]
    return normalize_coordinates(*require_coordinates(angles)) if angles else None


def _describe_form(**field_schemas: Any) -> dict[str, Any]:
    """Return the OpenAPI request body, which FastAPI cannot infer since it does not parse it."""
    images = {"type": "array", "items": {"type": "string", "format": "binary"}}
    properties = {"images": images, **field_schemas}
    schema = {"type": "object", "required": ["images"], "properties": properties}
    body = {"required": True, "content": {"multipart/form-data": {"schema": schema}}}
    return {"requestBody": body}


async def _handle_error(_: Request, error: Any) -> Response:
    status, message, headers = 400, str(error), None
    if isinstance(error, StarletteHTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        message = "; ".join(f"{detail['loc'][-1]}: {detail['msg']}" for detail in error.errors())
    error.__traceback__ = None  # its frames keep the upload in memory
    problem = schemas.Problem(status_code=status, error=HTTPStatus(status).phrase, message=message)
    if isinstance(error, UploadError):
        problem.image_index = error.image_index
    content = problem.model_dump_json(by_alias=True, exclude_none=True)
    return Response(content, status, headers, "application/json")
