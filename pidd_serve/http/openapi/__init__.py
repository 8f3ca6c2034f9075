"""`GET /openapi.json`. The routes come from the router's table, and the bodies from the shapes that check them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple
from urllib.parse import quote

from pidd_serve.access.grants import SCOPES, Grant
from pidd_serve.http.agui.inputs import run_input_schema
from pidd_serve.http.door_call import DoorCall
from pidd_serve.http.openapi.schemas import REPLIES, STRING, ref
from pidd_serve.http.routes import ROUTES, Route
from pidd_serve.limits import DEFAULT_PAGE_ENTRIES
from pidd_serve.protocol import wire
from pidd_serve.protocol.wire import Json
from pidd_serve.util.version import __version__


class _Operation(NamedTuple):
    name: str
    summary: str
    reply: Json  # By media type.
    body: Json | None = None
    parameters: Sequence[Json] = ()
    refusals: Mapping[int, str] = {}


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def _text(media_type: str) -> Json:
    return {media_type: {"schema": STRING}}


def _number(name: str, description: str, least: int = 0, place: str = "query") -> Json:
    schema = {"type": "integer", "minimum": least, "maximum": 10**18 - 1}
    return {"name": name, "in": place, "description": description, "schema": schema}


_EVENT: Final = {"type": "object", "description": "One event.", "properties": {"event": STRING, "data": STRING}}
_EVENTS: Final = {"text/event-stream": {"schema": _EVENT}}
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
_SUBMIT_REFUSALS: Final = {
    409: "BUSY or WAITING: the input was not taken, and its id is free.",
    422: "MISMATCH: the id was used with other content.",
    429: "QUEUE_FULL: the queue is full, or a chat token's share of it is.",
    500: "FAILED: the hook raised.",
    504: "UNKNOWN: the hook had the input, and its outcome is not known.",
}
_NEVER_ADMITTED: Final = {404: "NOT_FOUND: no such request was admitted."}
_SCHEMES: Final = {
    "token": {"type": "http", "scheme": "bearer", "description": "A root token, from --token-file."},
    "scopedToken": {
        "type": "http",
        "scheme": "bearer",
        "bearerFormat": "JWT",
        "description": "Signed with HS256 by a root token. Its claims are run, scope, exp and, if you like, sub.",
    },
}

_OPERATIONS: Final = {
    "/submit": _Operation(
        "submit",
        "Send an input. A requestId is taken once; sending it again reads its record. `wait` awaits the turn's end.",
        _json(ref("Record")),
        wire.SUBMIT.schema(),
        refusals=_SUBMIT_REFUSALS,
    ),
    "/abort": _Operation(
        "abort",
        "Stop the running turn and withdraw the queue, or only the turn of one requestId.",
        _json(ref("Aborted")),
        wire.ABORT.schema(),
        refusals={
            409: "CONFLICT: a plain hook cannot abort one requestId.",
            500: "FAILED: the hook raised.",
            504: "UNKNOWN: the hook overran the abort timeout.",
        },
    ),
    "/answer": _Operation(
        "answer",
        "Answer an open ask. The same answer may be sent again.",
        _json(ref("Answered")),
        wire.ANSWER.schema(),
        refusals={404: "NOT_FOUND: no such ask.", 409: "CONFLICT: the ask is closed, or has a different answer."},
    ),
    "/resume": _Operation(
        "resume",
        "Queue a held or failed turn again.",
        _json(ref("Record")),
        wire.RESUME.schema(),
        refusals={**_NEVER_ADMITTED, 409: "CONFLICT: the turn is neither held nor failed.", 429: "QUEUE_FULL."},
    ),
    "/status": _Operation("status", "The run's present state.", _json(ref("Status"))),
    "/request": _Operation(
        "request",
        "One request's record, whatever its status.",
        _json(ref("Record")),
        parameters=[{"name": "id", "in": "query", "required": True, "schema": wire.REQUEST_ID.schema}],
        refusals=_NEVER_ADMITTED,
    ),
    "/entries": _Operation(
        "entries",
        "A page of the journal, oldest first. With no cursor, the newest page.",
        _json(ref("Entries")),
        parameters=[
            _number("after", "Only entries with a greater id."),
            _number("before", "Only entries with a smaller id."),
            _number("limit", f"At most this many ({DEFAULT_PAGE_ENTRIES}).", least=1),
        ],
    ),
    "/events": _Operation(
        "events",
        "Server-sent events: one `snapshot`, then `events` frames that each hold an array, then one `end`.",
        _EVENTS,
        parameters=[
            _number("tail", "Start with only the newest N entries. Not with `after`."),
            _number("after", "Start with only the entries after this id."),
            _number("Last-Event-ID", "Takes the place of `tail` or `after`, when one is given.", place="header"),
        ],
    ),
    "/ag-ui": _Operation(
        "agUi",
        "Run the newest user message as a turn, and stream it as AG-UI events. The message's id is the requestId.",
        _EVENTS,
        run_input_schema(),
        refusals={**_SUBMIT_REFUSALS, 404: "NOT_FOUND: no such interrupt."},
    ),
    "/openapi.json": _Operation("openapi", "This description.", _json({"type": "object"})),
    "/metrics": _Operation("metrics", "Prometheus metrics. A scrape is not activity.", _text("text/plain")),
    "/": _Operation("console", "The web console.", _text("text/html")),
}


async def serve(call: DoorCall) -> None:
    # A door that runs commands has a token without the option, so without it the token is only optional.
    security: list[Json] = [{"token": []}] if call.instance.options.token_file else [{}, {"token": []}]
    paths = {path: {route.method.lower(): _describe(path, route, security)} for path, route in ROUTES.items()}
    await call.reply(
        {
            "openapi": "3.1.0",
            "info": {"title": "pidd-serve", "version": __version__, "summary": "One durable agent run over HTTP."},
            "servers": [{"url": quote(call.scope.get("root_path") or "/")}],
            "security": security,
            "paths": paths,
            "components": {"schemas": REPLIES, "securitySchemes": _SCHEMES},
        }
    )


def _describe(path: str, route: Route, root: list[Json]) -> Json:
    operation = _OPERATIONS[path]
    described: Json = {"operationId": operation.name, "summary": operation.summary}
    refusals = {**_ANY_REFUSALS, **operation.refusals}
    responses = {200: {"description": "OK.", "content": operation.reply}}
    if path == "/submit":
        responses[202] = {"description": "A duplicate of an input that the hook still has.", "content": operation.reply}
    if route.public:
        described["security"] = []
    else:
        refusals |= _GUARDED_REFUSALS
        scopes = [scope for scope in SCOPES if any(map(Grant((scope,)).has, route.scopes))]
        described["security"] = [*root, *({"scopedToken": [scope]} for scope in scopes)]
    if operation.parameters:
        described["parameters"] = operation.parameters
    if operation.body:
        described["requestBody"] = {"required": bool(operation.body["required"]), "content": _json(operation.body)}
        refusals[413] = "TOO_LARGE: the body is over --max-body."
    responses |= {status: {"description": why, "content": _json(ref("Error"))} for status, why in refusals.items()}
    return {**described, "responses": {str(status): responses[status] for status in sorted(responses)}}
