"""The OpenAPI document, made from the endpoints and the types that they answer with."""

import inspect
import re
from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import web

import workerd
from workerd.core.request import Request
from workerd.web import answers
from workerd.web.answers import PROBLEM_TYPE, Problem
from workerd.web.api.bulk import Chosen, confirm_cancel, confirm_retry
from workerd.web.api.submit import submit_jobs
from workerd.web.api.verbs import put_schedule, signal_job
from workerd.web.backend import Backend
from workerd.web.endpoint import ENDPOINTS, Endpoint, NoQuery, endpoint, parameters_of

_REFERENCE = "#/components/schemas/{name}"
_JOB = {"$ref": _REFERENCE.format(name="Job")}
_JOBS = {
    "required": True,
    "content": {
        "application/json": {"schema": {"oneOf": [_JOB, {"type": "array", "items": _JOB}]}}
    },
}
_CHOSEN = {
    "required": True,
    "content": {"application/json": {"schema": {"$ref": _REFERENCE.format(name="Chosen")}}},
}
_BODIES: dict[object, object] = {
    confirm_cancel: _CHOSEN,
    confirm_retry: _CHOSEN,
    submit_jobs: _JOBS,
    signal_job: {"content": {"application/json": {"schema": {}}}},
    put_schedule: {
        "required": True,
        "content": {"application/json": {"schema": {"type": "object"}}},
    },
}


@endpoint("GET /openapi.json", None, {200: dict[str, Any]})
async def get_openapi(backend: Backend, request: web.Request, query: NoQuery) -> web.Response:
    """Read this document."""
    return answers.json(document(backend.http.prefix))


def document(prefix: str) -> dict[str, Any]:
    bodies = list(dict.fromkeys(body for each in ENDPOINTS for body in _answers(each).values()))
    bodies.append(Chosen)
    references, components = msgspec.json.schema_components(bodies, ref_template=_REFERENCE)
    schemas = dict(zip(bodies, references, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for each in ENDPOINTS:
        paths.setdefault(each.path, {})[each.method.lower()] = _operation(each, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "workerd", "version": workerd.__version__},
        "servers": [{"url": prefix or "/"}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components | {"Job": _job_schema()},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _answers(each: Endpoint) -> dict[int, Any]:
    return dict(sorted((dict.fromkeys((400, 401, 403, 503), Problem) | each.answers).items()))


def _operation(each: Endpoint, schemas: dict[Any, Any]) -> dict[str, Any]:
    summary, _, description = (inspect.getdoc(each.handler) or "").partition("\n\n")
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"\{(\w+)\}", each.path)
    ]
    in_query = [
        {"name": name, "in": "query", "description": given.description, "schema": given.schema}
        for name, given in parameters_of(each.query).items()
    ]
    return {
        "operationId": each.handler.__name__,
        "summary": summary,
        "description": description,
        "parameters": in_path + in_query,
        **({"requestBody": _BODIES[each.handler]} if each.handler in _BODIES else {}),
        "responses": {
            str(status): {
                "description": HTTPStatus(status).phrase,
                "content": {_media_type(status, body): {"schema": schemas[body]}} if body else {},
            }
            for status, body in _answers(each).items()
        },
    }


def _media_type(status: int, body: object) -> str:
    if status >= 400:
        return PROBLEM_TYPE
    return "text/plain" if body is str else "application/json"


def _job_schema() -> dict[str, Any]:
    """Most fields take several spellings, so only `task` has a type."""
    fields = {
        name: {"description": Request.__annotations__[name].__metadata__[-1]}
        for name in Request.__struct_fields__
    }
    fields["task"]["type"] = "string"
    return {
        "type": "object",
        "properties": fields,
        "required": ["task"],
        "additionalProperties": False,
    }
