"""The routes under `/schedules`."""

from __future__ import annotations

from pidd_serve.http.door_call import DoorCall
from pidd_serve.protocol.schedules import BODY


async def index(call: DoorCall) -> None:
    await call.reply(await call.instance.schedules.all())


async def put(call: DoorCall) -> None:
    await call.reply(await call.instance.schedules.put(call.parameter, BODY.parse(await call.body())))


async def delete(call: DoorCall) -> None:
    await call.reply(await call.instance.schedules.delete(call.parameter))
