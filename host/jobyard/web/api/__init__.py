"""The HTTP API. A route only translates: the operation that it calls does the work, and checks access."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from starlette.exceptions import HTTPException

from jobyard.model.errors import JobyardError
from jobyard.model.tables import refusal
from jobyard.web.api import cluster, jobs, notifiers, people, plugins, runs
from jobyard.web.error_responses import MEDIA_TYPE, Problem, problem_response, response_for
from jobyard.web.middleware.json_body import NOT_AN_OBJECT
from jobyard.web.middleware.tokens import API, needs_token


def add_api(app: FastAPI) -> None:
    for module in (plugins, jobs, runs, cluster, people, notifiers):
        app.include_router(module.router, prefix=API)
    app.include_router(cluster.root_router)
    app.add_api_route(f"{API}/openapi.json", lambda: app.openapi(), include_in_schema=False)
    app.openapi = lambda: _schema(app)  # type: ignore[method-assign]
    for kind in (JobyardError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _as_problem)


async def _as_problem(request: Request, error: Exception) -> Response:
    if isinstance(error, JobyardError):
        return response_for(error)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        if len(first["loc"]) == 1 and first["type"] != "value_error":
            return problem_response(422, NOT_AN_OBJECT)
        return response_for(refusal(first | {"loc": first["loc"][1:]}))
    if isinstance(error, HTTPException):
        call = f"{request.method} {request.scope['path'][:200]}"
        unknown = f"there is no call {call}; they are listed at {API}/openapi.json"
        response = problem_response(
            error.status_code, unknown if error.status_code in (404, 405) else error.detail
        )
        response.headers.update(error.headers or {})
        return response
    return problem_response(500, "jobyard failed, which is a bug; the host's log has the details")


def _schema(app: FastAPI) -> dict[str, Any]:
    if app.openapi_schema is None:
        schema = get_openapi(title=app.title, version=app.version, routes=app.routes)
        components = schema["components"]
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        components["schemas"]["Problem"] = Problem.model_json_schema()
        for unused in ("HTTPValidationError", "ValidationError"):
            components["schemas"].pop(unused, None)
        content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
        for path, operations in schema["paths"].items():
            for operation in operations.values():
                operation["responses"].pop("422", None)
                operation["responses"]["default"] = {"description": "Refused or failed", "content": content}
                operation["security"] = [{"token": []}] if needs_token(path) else []
        app.openapi_schema = schema
    return app.openapi_schema
