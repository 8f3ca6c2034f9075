"""Lets a client say which run it means, since another may have taken the address while a request was being retried."""

from __future__ import annotations

import hashlib
from urllib.parse import unquote

from pidd_serve.errors import ConflictError
from pidd_serve.http.door_call import DoorCall


async def store_tag(call: DoorCall) -> bytes:
    """Tells two runs with one id apart, and says nothing else. It outlasts restarts, but not a move or a restore."""
    identity = await call.instance.view(lambda reads: reads.identity())
    telling = [birth[1] or birth for birth in identity or ()]  # Its birth time if it has one, as in `Birth.same_file`.
    return hashlib.sha256(repr(telling).encode()).hexdigest()[:16].encode()


async def check_aim(call: DoorCall) -> None:
    run, store = call.headers.get(b"pidd-run"), call.headers.get(b"pidd-store")
    if run is not None and unquote(run) != call.instance.context.run.id:
        raise ConflictError("This was meant for another run than the one that now has this address.")
    if store is not None and store != await store_tag(call):
        raise ConflictError("The run that this was meant for has been replaced, moved or restored since.")
