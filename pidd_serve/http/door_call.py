"""A request to the door of one instance."""

from __future__ import annotations

from pidd_serve.access.view import CHAT, View
from pidd_serve.door.instance import Instance
from pidd_serve.errors import PiddError
from pidd_serve.http.call import Call, Message, Receive, Send
from pidd_serve.http.capacity import Capacity


class DoorCall(Call):
    __slots__ = ("instance", "view")

    def __init__(self, instance: Instance, capacity: Capacity, scope: Message, receive: Receive, send: Send) -> None:
        super().__init__(capacity, scope, receive, send)
        self.instance = instance
        self.view: View = CHAT  # It is widened only once the token is known to be good for this run.

    async def body(self) -> bytes:
        body = await super().body()
        self.grant.require_unexpired()  # A slow body must not stretch a token's life.
        return body

    async def refuse(self, error: PiddError) -> None:
        await super().refuse(self.view.error(error))
