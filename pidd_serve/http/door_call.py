"""A request to the door of one instance."""

from __future__ import annotations

from pidd_serve.door.instance import Instance
from pidd_serve.http.call import Call, Message, Receive, Send
from pidd_serve.http.capacity import Capacity


class DoorCall(Call):
    __slots__ = ("instance",)

    def __init__(self, instance: Instance, capacity: Capacity, scope: Message, receive: Receive, send: Send) -> None:
        super().__init__(capacity, scope, receive, send)
        self.instance = instance
