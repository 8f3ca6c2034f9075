"""The routes that only a host with `--peers` has."""

from __future__ import annotations

from typing import Final

from pidd_serve.http.openapi.operations import Operation, as_json, describe
from pidd_serve.http.openapi.schemas import NAME, STRING
from pidd_serve.protocol.wire import Json, Shape, Type
from pidd_serve.run.root import is_name

_COUNT: Final = {"type": "integer", "minimum": 0}
_BOOLEAN: Final = {"type": "boolean"}
_INDEXES: Final = {"type": "array", "items": _COUNT}
_NAMES: Final = Type(
    lambda value: isinstance(value, dict) and all(is_name(key) and isinstance(value[key], bool) for key in value),
    "an object that says of each run's name whether it is deleted",
    {"type": "object", "propertyNames": NAME, "additionalProperties": _BOOLEAN},
)
HANDED_NAMES: Final = Shape({"names": _NAMES}, required=("names",))


def _reply(**fields: Json) -> Json:
    return as_json({"type": "object", "properties": fields, "required": list(fields)})


_STANDING: Final = Operation(
    "peers",
    "This host's place in its set, and whether it may create runs.",
    _reply(
        id={**STRING, "description": "Of its directory."},
        index=_COUNT,
        peers={"type": "array", "items": STRING},
        process={**STRING, "description": "Random, and new at each start."},
        misplaced={**_COUNT, "description": "The runs here that belong to other hosts."},
        foreignNames={**_COUNT, "description": "The names of deleted or missing runs that it has yet to hand over."},
        holdsRuns=_BOOLEAN,
        awaited={**_INDEXES, "description": "The hosts that have left the set, and may still hold runs."},
        holders={
            "type": "object",
            "additionalProperties": _COUNT,
            "description": "The ids of the other hosts that may hold runs, each with its last index.",
        },
        emptied={"type": "array", "items": STRING, "description": "The ids of those that have left, and hold none."},
        confirmed={**_BOOLEAN, "description": "Every host has said that it holds nothing of another's."},
        waitingFor={"type": "array", "items": STRING},
    ),
)
_BETWEEN_HOSTS: Final = {
    "/peers/confirm": Operation(
        "confirmPeers", "From a peer that has started: ask all hosts again.", _reply(result={"const": "asked"})
    ),
    "/peers/names": Operation(
        "takeNames",
        "From a peer: take over the names of deleted or missing runs.",
        _reply(result={"const": "taken"}),
        HANDED_NAMES.schema(),
        refusals={409: "CONFLICT: a name belongs to another host."},
    ),
    "/peers/forks/{name}": Operation(
        "sendFork",
        "From a peer: give a fork of this run.",
        {"application/x-tar": {}},
        parameters=[{"name": "name", "in": "path", "required": True, "schema": NAME}],
        refusals={404: "NOT_FOUND: no such run.", 409: "CONFLICT: it cannot be forked.", 410: "GONE: it was deleted."},
    ),
}


def with_peers(document: Json) -> Json:
    paths = {path: {"post": describe(operation, [], needs_token=True)} for path, operation in _BETWEEN_HOSTS.items()}
    paths["/peers"] = {"get": describe(_STANDING, ["monitor", "read"], needs_token=True)}
    return {**document, "paths": {**document["paths"], **paths}}
