"""Async clients for a door and for a host. They use only the public routes."""

from pidd_serve.client.connections import UnreachableError
from pidd_serve.client.door import DoorClient
from pidd_serve.client.host import HostClient
from pidd_serve.client.turn import TurnStream

__all__ = ["DoorClient", "HostClient", "TurnStream", "UnreachableError"]
