"""The REST API's OpenAPI document, made from the types that it reads and writes."""

from functools import cache
from typing import Any

import msgspec

from forerun.domain.forecast import Forecast, Progress
from forerun.domain.measurement import Measurement
from forerun.domain.notices import Notice
from forerun.domain.plans import Plan
from forerun.domain.version import __version__
from forerun.server.schema import KINDS, Skill
from forerun.server.task_store import State

SKILL_AT: dict[str, Skill] = {"/v1/predict": "predict", "/v1/plan": "plan", "/v1/runs": "report"}
_RESULTS = {"predict": Forecast, "plan": Plan, "report": Measurement}


class Failure(msgspec.Struct):
    error: Notice


class Task(msgspec.Struct):
    id: str
    skill: Skill | None
    state: State
    progress: Progress | None
    result: dict[str, Any] | None
    error: Notice | None


@cache
def document() -> dict[str, Any]:
    kinds = [*KINDS.values(), *_RESULTS.values(), Task, Failure]
    links, schemas = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )

    def body(kind: type, description: str) -> dict[str, Any]:
        content = {"application/json": {"schema": links[kinds.index(kind)]}}
        return {"description": description, "content": content}

    failed = {"default": body(Failure, "A failure, with its code and remedy.")}
    task = {"responses": {"200": body(Task, "The task."), **failed}}
    prefer = {"name": "Prefer", "in": "header", "schema": {"enum": ["respond-async"]}}
    paths: dict[str, Any] = {
        path: {
            "post": {
                "operationId": skill,
                "parameters": [prefer],
                "requestBody": {"required": True, **body(KINDS[skill], "The job.")},
                "responses": {
                    "200": body(_RESULTS[skill], "The command line's JSON."),
                    "202": body(Task, "It is under way. Follow the Location header."),
                    **failed,
                },
            }
        }
        for path, skill in SKILL_AT.items()
    }
    paths["/v1/tasks/{id}"] = {
        "parameters": [
            {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
        ],
        "get": {"operationId": "getTask", **task},
        "delete": {"operationId": "cancelTask", **task},
    }
    paths["/health"] = {"get": {"security": [], "responses": {"200": {"description": "It is up."}}}}
    paths["/metrics"] = {"get": {"responses": {"200": {"description": "For Prometheus."}}}}
    token = {"token": {"type": "http", "scheme": "bearer"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "forerun", "version": __version__},
        "paths": paths,
        "security": [{"token": []}],
        "components": {"schemas": schemas, "securitySchemes": token},
    }
