"""Makes the OpenAPI file from the list of operations, the models of their inputs and their result types."""

import inspect
from http import HTTPStatus
from typing import Any, Literal, TypedDict

from ax.protocol import VERSION
from ax.web.api.inputs import Letter
from ax.web.api.operations import OPERATIONS, Operation
from ax.web.api.result_schemas import REFERENCE, Schema, describe

_FAILURES = {
    400: "The request is malformed. The error names the field.",
    401: "The token is missing, wrong, expired or revoked.",
    403: "The token may not do this, or may not write to this recipient.",
    404: "There is no such message, recipient or host.",
    409: "Things do not stand as the request needs them to. The error's code says how.",
    410: "The message was pruned.",
    413: "The request is past one of ax's limits.",
    415: "The body is not JSON.",
    429: "The token has made too many requests. Try again after Retry-After seconds.",
    500: "A stored message or file is damaged, or ax has a fault.",
    502: "Another host could not be asked.",
    503: "The daemon is down. The error's `stored` says whether a message was stored, or is null if unknown.",
    507: "The host's disk is full.",
}
_ID = {
    "name": "id",
    "in": "path",
    "required": True,
    "description": "A message's ID, or a beginning that no other has.",
    "schema": {"type": "string", "minLength": 1},
}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeat with the same key and content stores nothing, and gives the first result.",
    "schema": {"type": "string", "minLength": 1},
}
_CONTENT = {
    "type": ["string", "null"],
    "contentEncoding": "base64",
    "description": "Only a fetch gives this.",
}
_PROBLEM = {"type": "string", "description": "This says why `content` is null."}


class Error(TypedDict):
    code: str
    message: str
    hint: str | None
    retry: Literal["safe", "same_key", "after_fix", "never"]
    stored: bool | None
    next: str | None
    id: str | None


class Failure(TypedDict):
    ok: Literal[False]
    error: Error


def document(url: str) -> dict[str, Any]:
    named: dict[str, Schema] = {}
    paths = {one.path: {one.method.lower(): _operation(one, named)} for one in OPERATIONS}
    named["Attachment"]["properties"] |= {"content": _CONTENT, "problem": _PROBLEM}
    failure = _json(describe(Failure, named))
    responses = {
        HTTPStatus(status).name: {"description": why, **failure} for status, why in _FAILURES.items()
    }
    token = {"type": "http", "scheme": "bearer", "description": "`ax token create MAILBOX` prints one."}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "ax",
            "version": VERSION,
            "description": "Mail between programs and coding agents.",
        },
        "servers": [{"url": url}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": named, "responses": responses, "securitySchemes": {"token": token}},
    }


def _operation(operation: Operation, named: dict[str, Schema]) -> dict[str, Any]:
    summary, _, description = inspect.cleandoc(operation.handler.__doc__ or "").partition("\n\n")
    responses: dict[str, Any] = {
        str(status): {"description": HTTPStatus(status).phrase, **_json(_success(describe(data, named)))}
        for status, data in operation.gives.items()
    }
    responses |= {str(one): {"$ref": f"#/components/responses/{HTTPStatus(one).name}"} for one in _FAILURES}
    described: dict[str, Any] = {
        "operationId": operation.handler.__name__,
        "summary": summary,
        "description": description or summary,
        "parameters": [_ID] if "{id}" in operation.path else [],
        "responses": responses,
    }
    taken = operation.takes.model_json_schema(ref_template=REFERENCE)
    if issubclass(operation.takes, Letter):
        named.update(taken.pop("$defs"), **{taken["title"]: taken})
        described["parameters"].append(_KEY)
        described["requestBody"] = {
            "required": True,
            **_json({"$ref": REFERENCE.format(model=taken["title"])}),
        }
    else:
        described["parameters"] += [
            {"name": name, "in": "query", "description": schema.pop("description"), "schema": schema}
            for name, schema in taken["properties"].items()
        ]
    return described


def _success(data: Schema) -> Schema:
    return {"type": "object", "properties": {"ok": {"const": True}, "data": data}, "required": ["ok", "data"]}


def _json(schema: Schema) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
