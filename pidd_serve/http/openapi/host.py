"""The description of a host, and of a run under one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from pidd_serve.access.grants import Scope
from pidd_serve.http.openapi import door
from pidd_serve.http.openapi.operations import Operation, as_json, as_text, describe, document, number
from pidd_serve.http.openapi.schemas import HOST_REPLIES, NAME, REPLIES, RUN_STATE, STRING, ref
from pidd_serve.http.routes import ROUTES
from pidd_serve.limits import DEFAULT_PAGE_RUNS, MAX_PAGE_RUNS
from pidd_serve.protocol import wire
from pidd_serve.protocol.wire import Json

_NAME: Final = {"name": "name", "in": "path", "required": True, "description": "The run's name.", "schema": NAME}
_NAME_PART: Final = {"name": "q", "in": "query", "description": "Text in the name, in either case.", "schema": STRING}
_PAGING: Final = [
    {"name": "after", "in": "query", "description": "The `next` of the page before.", "schema": STRING},
    number("limit", f"At most this many ({DEFAULT_PAGE_RUNS}). A page never has over {MAX_PAGE_RUNS}.", least=1),
]
_NO_RUN: Final = {404: "NOT_FOUND: no such run.", 410: "GONE: the run was deleted."}

# By path and method: the scopes that may use it, as `describe` takes them, and the operation.
_OWN: Final[dict[str, dict[str, tuple[Sequence[Scope] | None, Operation]]]] = {
    "/runs": {
        "get": (
            ["read"],
            Operation(
                "listRuns",
                "A page of the runs, by name. A scoped token must be for every run.",
                as_json(ref("Runs")),
                parameters=[{"name": "state", "in": "query", "schema": RUN_STATE}, _NAME_PART, *_PAGING],
            ),
        )
    },
    "/runs/{name}": {
        "get": (
            ["read"],
            Operation("getRun", "One run's item of the list.", as_json(ref("Run")), None, [_NAME], _NO_RUN),
        ),
        "put": (
            [],
            Operation(
                "createRun",
                "Create the run, or fork the run that `from` names. It does nothing to a run that exists.",
                as_json(ref("Run")),
                wire.PUT_RUN.schema(),
                [_NAME],
                {
                    404: "NOT_FOUND: `from` names no run.",
                    409: "CONFLICT: the original stayed busy, or cannot be forked.",
                    410: "GONE: the original was deleted.",
                },
            ),
        ),
        "delete": (
            [],
            Operation("deleteRun", "Stop the run and remove it.", as_json(ref("Deleted")), None, [_NAME], _NO_RUN),
        ),
    },
    "/asks": {
        "get": (
            ["read"],
            Operation(
                "listAsks",
                "A page of the open asks of all runs. A scoped token must be for every run.",
                as_json(ref("Asks")),
                parameters=_PAGING,
            ),
        )
    },
    "/held": {
        "get": (
            ["read"],
            Operation("listHeld", "A page of the held turns of all runs.", as_json(ref("Held")), parameters=_PAGING),
        )
    },
    "/counts": {
        "get": (["read"], Operation("counts", "How many runs, open asks and held turns.", as_json(ref("Counts"))))
    },
    "/deploy": {
        "post": (
            [],
            Operation(
                "deploy",
                "Load the app as it is on disk, and move the runs to it. `force` skips the replay of waiting turns.",
                as_json(ref("Deployed")),
                wire.DEPLOY.schema(),
                refusals={422: "DEPLOY_FAILED: the old code goes on serving. `held` lists the turns in the way."},
            ),
        )
    },
    "/health": {
        "get": (
            None,
            Operation(
                "health",
                "Whether the host can open runs.",
                as_json(ref("Health")),
                refusals={503: "UNAVAILABLE: it cannot."},
            ),
        )
    },
    "/metrics": {
        "get": (["monitor", "read"], Operation("hostMetrics", "Prometheus metrics of all runs.", as_text("text/plain")))
    },
    "/openapi.json": {"get": (["read"], Operation("hostOpenapi", "This description.", as_json({"type": "object"})))},
    "/": {"get": (None, Operation("hostConsole", "The host's web page.", as_text("text/html")))},
}


def describe_host() -> Json:
    paths = {
        path: {method: describe(operation, scopes, needs_token=True) for method, (scopes, operation) in methods.items()}
        for path, methods in _OWN.items()
    }
    paths |= {f"/runs/{{name}}{path}": _hosted_route(path, [_NAME]) for path in ROUTES}
    summary = "Any number of durable agent runs behind one address."
    return document(summary, "/", paths, REPLIES | HOST_REPLIES, needs_token=True)


def describe_run(name: str) -> Json:
    paths = {path: _hosted_route(path, []) for path in ROUTES}
    return document(door.SUMMARY, f"/runs/{name}", paths, REPLIES, needs_token=True)


def _hosted_route(path: str, parameters: list[Json]) -> Json:
    def hosted(operation: Operation) -> Operation:
        refusals = dict(operation.refusals)
        if not ROUTES[path].public:
            refusals |= {status: f"{refusals.get(status, '')} {why}".strip() for status, why in _NO_RUN.items()}
        return operation._replace(parameters=[*parameters, *operation.parameters], refusals=refusals)

    return door.describe_route(path, hosted, needs_token=True)
