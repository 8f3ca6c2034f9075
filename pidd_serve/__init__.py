"""Serve one durable AI-agent run per process over HTTP.

Names load on first use, so that a wake or a `pidd-serve status` imports only what it needs.
"""

import importlib
from typing import TYPE_CHECKING

from pidd_serve.errors import (
    AppError,
    BadRequestError,
    BadStoreError,
    BadValueError,
    BusyError,
    ConflictError,
    DeployFailedError,
    DiskFullError,
    EffectInterrupted,
    FencedError,
    ForbiddenError,
    GoneError,
    HeadersTooLargeError,
    HeldError,
    HookFailedError,
    MethodNotAllowedError,
    MismatchError,
    NewerFormatError,
    NotFoundError,
    OpeningError,
    OverloadedError,
    ParkingError,
    PiddError,
    ProcessLost,
    QueueFullError,
    QuotaError,
    ReleasedError,
    RequestTimeoutError,
    StepFailed,
    TooLargeError,
    TooManyWaitersError,
    TransientError,
    TurnFailed,
    UnauthorizedError,
    UnavailableError,
    UnknownOutcomeError,
    UsageError,
    WaitingError,
)
from pidd_serve.util.version import __version__ as __version__

if TYPE_CHECKING:
    from pidd_serve.access.tokens import make_token
    from pidd_serve.client import DoorClient, HostClient, TurnStream, UnreachableError
    from pidd_serve.door.app import App
    from pidd_serve.door.hook import DoorContext, DoorHook
    from pidd_serve.door.inputs import DoorInput
    from pidd_serve.harnesses.model import ModelAgent, Tool
    from pidd_serve.host.local import LocalHost, local_host
    from pidd_serve.host.place import PlaceOutcome, local_place
    from pidd_serve.http.mount import MountedDoor, create_asgi_app
    from pidd_serve.process.serve import serve_run
    from pidd_serve.run.fork import fork_run
    from pidd_serve.run.opening import open_run
    from pidd_serve.run.record import RunRecord, door_entries, door_took, read_run_status
    from pidd_serve.run.run import Run
    from pidd_serve.turns.hook import Turns
    from pidd_serve.turns.lanes import Lanes
    from pidd_serve.turns.turn import Turn
    from pidd_serve.turns.verbs.retrying import retrying

__all__ = [
    "App",
    "AppError",
    "BadRequestError",
    "BadStoreError",
    "BadValueError",
    "BusyError",
    "ConflictError",
    "DeployFailedError",
    "DiskFullError",
    "DoorClient",
    "DoorContext",
    "DoorHook",
    "DoorInput",
    "EffectInterrupted",
    "FencedError",
    "ForbiddenError",
    "GoneError",
    "HeadersTooLargeError",
    "HeldError",
    "HookFailedError",
    "HostClient",
    "Lanes",
    "LocalHost",
    "MethodNotAllowedError",
    "MismatchError",
    "ModelAgent",
    "MountedDoor",
    "NewerFormatError",
    "NotFoundError",
    "OpeningError",
    "OverloadedError",
    "ParkingError",
    "PiddError",
    "PlaceOutcome",
    "ProcessLost",
    "QueueFullError",
    "QuotaError",
    "ReleasedError",
    "RequestTimeoutError",
    "Run",
    "RunRecord",
    "StepFailed",
    "TooLargeError",
    "TooManyWaitersError",
    "Tool",
    "TransientError",
    "Turn",
    "TurnFailed",
    "TurnStream",
    "Turns",
    "UnauthorizedError",
    "UnavailableError",
    "UnknownOutcomeError",
    "UnreachableError",
    "UsageError",
    "WaitingError",
    "create_asgi_app",
    "door_entries",
    "door_took",
    "fork_run",
    "local_host",
    "local_place",
    "make_token",
    "open_run",
    "read_run_status",
    "retrying",
    "serve_run",
]

_MODULES = {
    "access.tokens": ("make_token",),
    "client": ("DoorClient", "HostClient", "TurnStream", "UnreachableError"),
    "harnesses.model": ("ModelAgent", "Tool"),
    "host.local": ("LocalHost", "local_host"),
    "host.place": ("PlaceOutcome", "local_place"),
    "door.app": ("App",),
    "door.hook": ("DoorContext", "DoorHook"),
    "door.inputs": ("DoorInput",),
    "process.serve": ("serve_run",),
    "http.mount": ("MountedDoor", "create_asgi_app"),
    "run.fork": ("fork_run",),
    "run.opening": ("open_run",),
    "run.record": ("RunRecord", "door_entries", "door_took", "read_run_status"),
    "run.run": ("Run",),
    "turns.hook": ("Turns",),
    "turns.lanes": ("Lanes",),
    "turns.turn": ("Turn",),
    "turns.verbs.retrying": ("retrying",),
}

if not TYPE_CHECKING:  # Or a misspelt name would pass the user's type checker.

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
