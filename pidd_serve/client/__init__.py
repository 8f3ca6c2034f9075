"""An async client for a door. It uses only the public routes."""

from pidd_serve.client.door import DoorClient
from pidd_serve.client.transport import UnreachableError
from pidd_serve.client.turn import TurnStream

__all__ = ["DoorClient", "TurnStream", "UnreachableError"]
