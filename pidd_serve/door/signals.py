"""A signal, from its checked body to the store."""

from __future__ import annotations

from hashlib import blake2b

from pidd_serve.door.context import InstanceContext
from pidd_serve.door.driver import Driver
from pidd_serve.errors import BadValueError, MismatchError, QueueFullError, TooLargeError
from pidd_serve.limits import MAX_UNRECEIVED_SIGNALS
from pidd_serve.protocol.codec import canonical, encode_value, quote
from pidd_serve.protocol.wire import Json
from pidd_serve.store import signals
from pidd_serve.store.tx import Tx


async def send(context: InstanceContext, driver: Driver, body: Json, by: str | None) -> Json:
    """Store a signal, unless its id is taken. A turn that waits for it gets it in the same commit."""
    id, name, data = body["id"], body["name"], body.get("data")
    try:
        encode_value(data, "data")
    except BadValueError as error:
        raise TooLargeError(error.message) from None
    digest = blake2b(canonical([name, data]).encode(), digest_size=16).digest()

    def store(tx: Tx) -> None:
        if (known := signals.digest_of(tx, id)) == digest:
            return
        if known is not None:
            raise MismatchError(f"The signal id {quote(id)} was already used with another name or other data.")
        if signals.unreceived_count(tx) >= MAX_UNRECEIVED_SIGNALS:
            raise QueueFullError(
                f"The run is at its limit of {MAX_UNRECEIVED_SIGNALS:,} signals that no turn has received. "
                "Send this one again later."
            )
        signals.add(tx, {"id": id, "name": name, "data": data, **({"by": by} if by else {})}, digest)
        driver.signalled(tx, name)

    await context.store.commit(store)
    return {"run": context.run.id, "generation": context.run.generation, "id": id, "name": name}
