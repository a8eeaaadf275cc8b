"""The HTTP application, which is the same under Azure Functions and `forewarn serve`."""

import logging
from collections.abc import Iterable
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from forewarn_contract.refusals import Problem, Refusal, Unavailable
from forewarn_contract.web.bodies import describe
from forewarn_contract.web.problems import problem
from forewarn_control.http import agents, operators, rolls
from forewarn_control.http.routing import Reader, body_schemas
from forewarn_control.identity.access import Gate
from forewarn_control.services.plane import ControlPlane
from forewarn_control.storage.model import Conflict, StoreError
from forewarn_protocol import __version__

log = logging.getLogger("forewarn.api")


def create_app(plane: ControlPlane, gate: Gate, routers: Iterable[APIRouter] = ()) -> FastAPI:
    refusals: dict[int | str, dict[str, Any]] = {"4XX": {"model": Problem}, 503: {"model": Problem}}
    # FastAPI's own documentation pages would need no sign-in, and load scripts from elsewhere.
    app = FastAPI(title="Forewarn", version=__version__, openapi_url=None, responses=refusals)
    app.state.plane, app.state.gate = plane, gate

    @app.get("/api/health")
    async def health() -> dict[str, str]:
        """Answers once the app is up. It touches no storage, since anyone may call it."""
        return {"status": "ok"}

    @app.get("/api/openapi.json", include_in_schema=False)
    def openapi(_: Reader) -> JSONResponse:
        document = app.openapi()
        document["components"]["schemas"].update(body_schemas())
        return JSONResponse(document)

    for router in (agents.router, operators.router, rolls.router, *routers):
        app.include_router(router)
    _answer_refusals(app)
    return app


def _answer_refusals(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    async def refused(_: Request, error: Refusal) -> JSONResponse:
        return problem(error.status, error.reason, error.message)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        return problem(400, "malformed", describe(first["loc"], first["msg"]))

    @app.exception_handler(HTTPException)
    async def no_route(_: Request, error: HTTPException) -> JSONResponse:
        return problem(error.status_code, "no_such_route", error.detail, error.headers)

    @app.exception_handler(Conflict)
    @app.exception_handler(StoreError)
    async def storage_failed(_: Request, error: Exception) -> JSONResponse:
        log.warning("Storage failed: %s", error)
        message = "The control plane's storage failed. Try again; its log has the cause."
        return problem(Unavailable.status, "storage_failed", message)
