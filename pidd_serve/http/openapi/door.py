"""A door. Its routes come from the router's table, and the bodies from the shapes that check them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from pidd_serve.door.outbox.letters import LETTER
from pidd_serve.http.agui.inputs import run_input_schema
from pidd_serve.http.door_call import DoorCall
from pidd_serve.http.openapi.files import FILE_OPERATIONS
from pidd_serve.http.openapi.operations import Operation, as_json, as_text, describe, document, number
from pidd_serve.http.openapi.schemas import REPLIES, STRING, ref
from pidd_serve.http.routes import ROUTES
from pidd_serve.limits import DEFAULT_PAGE_ENTRIES
from pidd_serve.protocol import schedules, wire
from pidd_serve.protocol.wire import Json

_EVENT: Final = {"type": "object", "description": "One event.", "properties": {"event": STRING, "data": STRING}}
_EVENTS: Final = {"text/event-stream": {"schema": _EVENT}}
_SUBMIT_REFUSALS: Final = {
    409: "BUSY, WAITING, or CONFLICT for `at` with a plain hook: the input was not taken, and its id is free.",
    422: "MISMATCH: the id was used with other content.",
    429: "QUEUE_FULL: the queue is full, or a chat token's share of it is.",
    500: "FAILED: the hook raised.",
    504: "UNKNOWN: the hook had the input, and its outcome is not known.",
}
_NEVER_ADMITTED: Final = {404: "NOT_FOUND: no such request was admitted."}
_SCHEDULE_ID: Final = {"name": "id", "in": "path", "required": True, "schema": schedules.ID.schema}
_DECLARED: Final = {409: "CONFLICT: the app declares this schedule."}

OPERATIONS: Final = {
    "/submit": Operation(
        "submit",
        "Send an input. A requestId is taken once; sending it again reads its record. `wait` awaits the turn's end.",
        as_json(ref("Record")),
        wire.SUBMIT.schema(),
        refusals=_SUBMIT_REFUSALS,
        other_replies={202: "A duplicate of an input that the hook still has."},
    ),
    "/abort": Operation(
        "abort",
        "Stop the running turn and withdraw the queue. With a requestId, end only that turn, even if held or failed.",
        as_json(ref("Aborted")),
        wire.ABORT.schema(),
        refusals={
            409: "CONFLICT: a plain hook cannot abort one requestId.",
            500: "FAILED: the hook raised.",
            504: "UNKNOWN: the hook overran the abort timeout.",
        },
    ),
    "/answer": Operation(
        "answer",
        "Answer an open ask. The same answer may be sent again.",
        as_json(ref("Answered")),
        wire.ANSWER.schema(),
        refusals={404: "NOT_FOUND: no such ask.", 409: "CONFLICT: the ask is closed, or has a different answer."},
    ),
    "/resume": Operation(
        "resume",
        "Queue a held or failed turn again.",
        as_json(ref("Record")),
        wire.RESUME.schema(),
        refusals={**_NEVER_ADMITTED, 409: "CONFLICT: the turn is neither held nor failed.", 429: "QUEUE_FULL."},
    ),
    "/signal": Operation(
        "signal",
        "Store a signal, once for each id, for a turn to receive. It may come before any turn waits for it.",
        as_json(ref("Signalled")),
        wire.SIGNAL.schema(),
        refusals={422: "MISMATCH: the id was used with another name or other data.", 429: "QUEUE_FULL."},
    ),
    "/prune": Operation(
        "prune",
        "Drop the entries that are older than `before` seconds, but those that a turn still needs.",
        as_json(ref("Pruned")),
        wire.PRUNE.schema(),
    ),
    "/schedules": Operation("schedules", "The run's schedules, by id.", as_json(ref("Schedules"))),
    "/schedules/{id}": Operation(
        "putSchedule",
        "Send `content` as an input at each tick of `cron` in the zone `tz` (UTC), or else `every` so many seconds.",
        as_json(ref("Schedule")),
        schedules.BODY.schema(),
        [_SCHEDULE_ID],
        refusals={**_DECLARED, 429: "QUEUE_FULL: the run has as many schedules as it may."},
    ),
    "DELETE /schedules/{id}": Operation(
        "deleteSchedule",
        "Remove a schedule, if there is one of this id.",
        as_json(ref("Unscheduled")),
        parameters=[_SCHEDULE_ID],
        refusals=_DECLARED,
    ),
    "/status": Operation("status", "The run's present state.", as_json(ref("Status"))),
    "/request": Operation(
        "request",
        "One request's record, whatever its status.",
        as_json(ref("Record")),
        parameters=[{"name": "id", "in": "query", "required": True, "schema": wire.REQUEST_ID.schema}],
        refusals=_NEVER_ADMITTED,
    ),
    "/entries": Operation(
        "entries",
        "A page of the journal, oldest first. With no cursor, the newest page.",
        as_json(ref("Entries")),
        parameters=[
            number("after", "Only entries with a greater id."),
            {"name": "q", "in": "query", "description": "Only the messages that hold this text.", "schema": STRING},
            {"name": "input", "in": "query", "description": "Only this requestId's `door.input`.", "schema": STRING},
            number("before", "Only entries with a smaller id."),
            number("limit", f"At most this many ({DEFAULT_PAGE_ENTRIES}).", least=1),
        ],
    ),
    "/events": Operation(
        "events",
        "Server-sent events: one `snapshot`, then `events` frames that each hold an array, then one `end`.",
        _EVENTS,
        parameters=[
            number("tail", "Start with only the newest N entries. Not with `after`."),
            number("after", "Start with only the entries after this id."),
            number("Last-Event-ID", "Takes the place of `tail` or `after`, when one is given.", place="header"),
        ],
    ),
    "/ag-ui": Operation(
        "agUi",
        "Run the newest user message as a turn, and stream it as AG-UI events. The message's id is the requestId.",
        _EVENTS,
        run_input_schema(),
        refusals={**_SUBMIT_REFUSALS, 404: "NOT_FOUND: no such interrupt."},
    ),
    **FILE_OPERATIONS,
    "/letters": Operation(
        "letters",
        "For hosts alone: what another run has written to this one, for `t.call` or `t.send`. Its shape may change.",
        as_json({"type": "object"}),
        LETTER.schema(),
        refusals={**_SUBMIT_REFUSALS, 404: "NOT_FOUND: the run is not under a host."},
    ),
    "/openapi.json": Operation("openapi", "This description.", as_json({"type": "object"})),
    "/metrics": Operation("metrics", "Prometheus metrics. A scrape is not activity.", as_text("text/plain")),
    "/": Operation("console", "The web console.", as_text("text/html")),
}


SUMMARY: Final = "One durable agent run over HTTP."


async def serve(call: DoorCall) -> None:
    # A door that runs commands has a token without the option, so without it the token is only optional.
    needs_token = bool(call.instance.options.token_file)
    paths = {path: describe_route(path, needs_token=needs_token) for path in ROUTES}
    await call.reply(document(SUMMARY, call.scope.get("root_path") or "/", paths, REPLIES, needs_token=needs_token))


def describe_route(
    path: str, amend: Callable[[Operation], Operation] = lambda same: same, *, needs_token: bool
) -> Json:
    """A path's first method is in `OPERATIONS` under the path, and each other under "METHOD PATH"."""
    described = {}
    for route in ROUTES[path].methods():
        operation = amend(OPERATIONS[path if route is ROUTES[path] else f"{route.method} {path}"])
        scopes = None if route.public else route.scopes
        described[route.method.lower()] = describe(operation, scopes, needs_token=needs_token)
    return described
