"""`POST /letters`: how a host gives a run what another run has written to it."""

from __future__ import annotations

from pidd_serve.door import letterbox
from pidd_serve.door.outbox import letters
from pidd_serve.errors import NotFoundError
from pidd_serve.http.door_call import DoorCall


async def serve(call: DoorCall) -> None:
    letter = letters.parse(await call.body())
    if call.instance.context.carrier is None:
        raise NotFoundError("Only a run under a host takes letters from other runs. Use POST /submit.")
    await call.reply(await letterbox.receive(call.instance, letter))
