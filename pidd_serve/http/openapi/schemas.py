"""JSON Schemas for the door's replies. Those for request bodies come from the tables that check them."""

from __future__ import annotations

from typing import Final

from pidd_serve.protocol import wire
from pidd_serve.protocol.states import END_STATES, OPEN_STATES
from pidd_serve.protocol.wire import Json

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
        serverRestarts=_INTEGER,
        serverRestartWindowStartedAt=_EPOCH_MS,
        failureRetries=_INTEGER,
        accepted=_array(STRING),
        processLoss={"type": "object"},
    ),
    "Record": _object(
        {**_INSTANCE, "requestId": STRING, "status": ref("RequestStatus")},
        turn=ref("Turn"),
        answer=_object({"entry": _INTEGER, "text": STRING}),
        error=STRING,
        message=STRING,
    ),
    "Ask": _object({"id": STRING, "requestId": STRING, "question": {}}, choices=_array({}), of=_enum("user")),
    "Status": _object(
        {
            **_INSTANCE,
            "busy": _object({"kind": _enum("busy", "idle")}),
            "queued": _INTEGER,
            "asks": _array(ref("Ask")),
        },
        turn=ref("Turn"),
        # Only a chat token's reply lacks these.
        status=_enum(*wire.RUN_STATUSES),
        harness=STRING,
        held=_array(ref("Turn")),
        wakeAt={**_EPOCH_MS, "type": ["integer", "null"]},
    ),
    "Message": _object({"role": _enum(*wire.MESSAGE_KINDS), "content": wire.CONTENT.schema}),
    "Entry": _object({"id": _INTEGER, "kind": STRING, "at": _EPOCH_MS}, data={}, model=_array(ref("Message"))),
    "Entries": _object({"entries": _array(ref("Entry"))}),
    "Aborted": _object({"result": _enum("aborted", "idle")}),
    "Answered": _object({**_INSTANCE, "id": STRING, "answer": {}}),
}
