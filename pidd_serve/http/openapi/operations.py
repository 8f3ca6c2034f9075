"""Turns a table of operations into an OpenAPI document."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple
from urllib.parse import quote

from pidd_serve.access.grants import SCOPES, Grant, Scope
from pidd_serve.http.openapi.schemas import STRING, ref
from pidd_serve.protocol.wire import Json
from pidd_serve.util.version import __version__

_ANY_REFUSALS: Final = {
    400: "BAD_REQUEST: the message names what is wrong.",
    403: "FORBIDDEN: the token lacks the scope or is for another run, or the Origin or the Host is not allowed.",
    408: "REQUEST_TIMEOUT. Send the same request again.",
    431: "HEADERS_TOO_LARGE.",
}
_GUARDED_REFUSALS: Final = {
    401: "UNAUTHORIZED: the token is missing, wrong or expired.",
    503: "OPENING, PARKING, RELEASED, UNAVAILABLE, OVERLOADED or TOO_MANY_WAITERS. Send it again after Retry-After.",
}
_SCHEMES: Final = {
    "token": {"type": "http", "scheme": "bearer", "description": "A root token, from --token-file."},
    "scopedToken": {
        "type": "http",
        "scheme": "bearer",
        "bearerFormat": "JWT",
        "description": "Signed with HS256 by a root token. Its claims are run, scope, exp and, if you like, sub.",
    },
}


class Operation(NamedTuple):
    name: str
    summary: str
    reply: Json  # By media type.
    body: Json | None = None
    parameters: Sequence[Json] = ()
    refusals: Mapping[int, str] = {}
    other_replies: Mapping[int, str] = {}  # Successes beside 200.
    raw_body: Json | None = None  # By media type, for a body that is not JSON.


def as_json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def as_text(media_type: str) -> Json:
    return {media_type: {"schema": STRING}}


def number(name: str, description: str, least: int = 0, place: str = "query") -> Json:
    schema = {"type": "integer", "minimum": least, "maximum": 10**18 - 1}
    return {"name": name, "in": place, "description": description, "schema": schema}


def document(summary: str, server: str, paths: Json, schemas: Json, *, needs_token: bool) -> Json:
    return {
        "openapi": "3.1.0",
        "info": {"title": "pidd-serve", "version": __version__, "summary": summary},
        "servers": [{"url": quote(server, "/@")}],
        "security": _root_security(needs_token),
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": _SCHEMES},
    }


def describe(operation: Operation, scopes: Sequence[Scope] | None, *, needs_token: bool) -> Json:
    """`scopes` are those that may use it, beside the root token. With None, anybody may."""
    described: Json = {"operationId": operation.name, "summary": operation.summary}
    refusals = {**_ANY_REFUSALS, **({} if scopes is None else _GUARDED_REFUSALS), **operation.refusals}
    successes = {200: "OK.", **operation.other_replies}
    responses = {status: {"description": what, "content": operation.reply} for status, what in successes.items()}
    if scopes is None:
        described["security"] = []
    else:
        enough = [scope for scope in SCOPES if any(map(Grant((scope,)).has, scopes))]
        described["security"] = [*_root_security(needs_token), *({"scopedToken": [scope]} for scope in enough)]
    if operation.parameters:
        described["parameters"] = operation.parameters
    if operation.body:
        described["requestBody"] = {"required": bool(operation.body["required"]), "content": as_json(operation.body)}
        refusals[413] = "TOO_LARGE: the body is over --max-body."
    if operation.raw_body:
        described["requestBody"] = {"required": False, "content": operation.raw_body}
    responses |= {status: {"description": why, "content": as_json(ref("Error"))} for status, why in refusals.items()}
    return {**described, "responses": {str(status): responses[status] for status in sorted(responses)}}


def _root_security(needs_token: bool) -> list[Json]:
    return [{"token": []}] if needs_token else [{}, {"token": []}]
