"""JSON Schemas for replies. Those for request bodies come from the tables that check them."""

from __future__ import annotations

from typing import Final

from pidd_serve.protocol import wire
from pidd_serve.protocol.states import END_STATES, OPEN_STATES
from pidd_serve.protocol.wire import Json
from pidd_serve.run.root import NAME_PATTERN
from pidd_serve.run.summary import RUN_STATES

STRING: Final = {"type": "string"}
_INTEGER: Final = {"type": "integer"}
_EPOCH_MS: Final = {**_INTEGER, "description": "Milliseconds since 1970."}


def ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(required: Json, **optional: Json) -> Json:
    return {"type": "object", "properties": {**required, **optional}, "required": list(required)}


def _array(items: Json) -> Json:
    return {"type": "array", "items": items}


def _enum(*values: str) -> Json:
    return {**STRING, "enum": list(values)}


_PRUNED: Final = {"type": "boolean", "description": "Entries that belong here have been dropped."}
_INSTANCE: Final = {"run": STRING, "generation": _INTEGER}

REPLIES: Final[dict[str, Json]] = {
    "Error": _object({"error": STRING, "message": STRING}, status=ref("RequestStatus")),
    "RequestStatus": _enum("ADMITTED", "ACCEPTED", "REJECTED_BUSY", "REJECTED_WAITING", "FAILED", "UNKNOWN"),
    "Turn": _object(
        {"state": _enum(*sorted(OPEN_STATES), *END_STATES)},
        requestId=STRING,
        reason=STRING,
        message=STRING,
        lane=_enum("server_restart", "transient_failure"),
        wakeAt=_EPOCH_MS,
        signals=_array(STRING),
        serverRestarts=_INTEGER,
        serverRestartWindowStartedAt=_EPOCH_MS,
        failureRetries=_INTEGER,
        accepted=_array(STRING),
        processLoss={"type": "object"},
    ),
    "Record": _object(
        {**_INSTANCE, "requestId": STRING, "status": ref("RequestStatus")},
        turn=ref("Turn"),
        answer=_object({"entry": _INTEGER, "text": STRING}, files=_array(STRING), data={}),
        pruned=_PRUNED,
        error=STRING,
        message=STRING,
    ),
    "Ask": _object(
        {"id": STRING, "requestId": STRING, "question": {}}, choices=_array({}), of=_enum("user"), expiresAt=_EPOCH_MS
    ),
    "Status": _object(
        {
            **_INSTANCE,
            "busy": _object({"kind": _enum("busy", "idle")}),
            "queued": _INTEGER,
            "asks": _array(ref("Ask")),
        },
        turn=ref("Turn"),
        later=_INTEGER,
        calls=_array(
            _object(
                {"requestId": STRING, "name": STRING, "run": STRING, "id": STRING},
                held=_object({"reason": STRING, "message": STRING}),
            )
        ),
        # Only a chat token's reply lacks these.
        status=_enum(*wire.RUN_STATUSES),
        harness=STRING,
        cost={"type": "number", "description": "What the model agent has spent in this run, in US dollars."},
        called={**_array(STRING), "description": "The runs that this one has called or sent to. Of many, the newest."},
        held=_array(ref("Turn")),
        wakeAt={**_EPOCH_MS, "type": ["integer", "null"]},
    ),
    "Message": _object({"role": _enum(*wire.MESSAGE_KINDS), "content": wire.CONTENT.schema}),
    "Entry": _object({"id": _INTEGER, "kind": STRING, "at": _EPOCH_MS}, data={}, model=_array(ref("Message"))),
    "Entries": _object({"entries": _array(ref("Entry"))}, pruned=_PRUNED),
    "Pruned": _object({"run": STRING, "entries": _INTEGER, "requests": _INTEGER}),
    "Listing": _object(
        {
            "run": STRING,
            "path": STRING,
            "files": _array(
                _object(
                    {
                        "name": STRING,
                        "type": _enum("file", "directory", "link", "other"),
                        "bytes": _INTEGER,
                        "modifiedAt": _EPOCH_MS,
                    }
                )
            ),
            "next": {"type": ["string", "null"]},
        }
    ),
    "Uploaded": _object({"run": STRING, "path": STRING, "bytes": _INTEGER}),
    "FileDeleted": _object({"run": STRING, "path": STRING, "result": _enum("deleted")}),
    "Aborted": _object({"result": _enum("aborted", "idle")}),
    "Schedule": _object(
        {"id": STRING, "content": wire.CONTENT.schema, "nextAt": _EPOCH_MS},
        data={},
        cron=STRING,
        tz=STRING,
        every={"type": "number"},
        declared={"type": "boolean", "description": "It is the app's."},
        last={**STRING, "description": "The requestId of its newest tick."},
    ),
    "Schedules": _object({"run": STRING, "schedules": _array(ref("Schedule"))}),
    "Unscheduled": _object({"run": STRING, "id": STRING, "result": _enum("deleted", "absent")}),
    "Signalled": _object({**_INSTANCE, "id": STRING, "name": STRING}),
    "Answered": _object({**_INSTANCE, "id": STRING, "answer": {}}),
}

NAME: Final = {**STRING, "pattern": f"^{NAME_PATTERN}$"}
RUN_STATE: Final = _enum(*RUN_STATES)
_NEXT: Final = {"type": ["string", "null"], "description": "Give it as `after` for the next page. Null on the last."}
_MISSING: Final = {
    **_array(_object({"index": _INTEGER, "url": STRING, "message": STRING})),
    "description": "The peers that did not answer, and whose items the page lacks.",
}

HOST_REPLIES: Final[dict[str, Json]] = {
    "Error": _object(
        {"error": STRING, "message": STRING},
        status=ref("RequestStatus"),
        held=_array(_object({"run": NAME, "requestId": STRING, "reason": STRING, "message": STRING})),
    ),
    "Run": _object(
        {
            "name": NAME,
            "state": RUN_STATE,
            "live": {"type": "boolean"},
            "updatedAt": _EPOCH_MS,
            "wakeAt": {**_EPOCH_MS, "type": ["integer", "null"]},
            **dict.fromkeys(("queued", "asks", "held", "bytes"), _INTEGER),
        },
        message={**STRING, "description": "Why it is broken."},
    ),
    "Runs": _object({"runs": _array(ref("Run")), "next": _NEXT}, missing=_MISSING),
    "Asks": _object({"asks": _array({"allOf": [ref("Ask"), _object({"run": NAME})]}), "next": _NEXT}, missing=_MISSING),
    "Held": _object(
        {
            "held": _array({"allOf": [ref("Turn"), _object({"run": NAME, "entry": _INTEGER, "input": STRING})]}),
            "next": _NEXT,
        },
        missing=_MISSING,
    ),
    "Counts": _object(
        {"runs": _object(dict.fromkeys(RUN_STATES, _INTEGER)), "asks": _INTEGER, "held": _INTEGER}, missing=_MISSING
    ),
    "Deleted": _object({"name": NAME, "result": _enum("deleted")}),
    "Deployed": _object({"result": _enum("deployed"), "checked": _INTEGER, "drained": _INTEGER}),
    "Health": _object({"status": _enum("ok")}),
}
