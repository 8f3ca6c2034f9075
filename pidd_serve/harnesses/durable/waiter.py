"""pydantic-ai's waits for an external event, as signals: the token that a wait hands out is the signal's name."""

from __future__ import annotations

import secrets
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from pydantic_ai.durable_exec import ExternalEventError, ExternalEventWaiter

from pidd_serve.harnesses.durable.units import Units


class SignalWaiter(ExternalEventWaiter):
    def __init__(self, units: Units) -> None:
        self._units = units

    async def wait(self, name: str, *, ask: Callable[[str], Awaitable[Any]], timeout: timedelta | None) -> Any:
        units, name = self._units, self._units.name(f"event-{name}")
        token = await units.step(f"{name}/token", _new_token)
        if (answer := await units.step(f"{name}/ask", lambda: ask(token))) is not None:
            return answer
        try:
            return await units.t.receive(name, token, timeout=None if timeout is None else timeout.total_seconds())
        except TimeoutError:
            raise ExternalEventError(f"No signal arrived within {timeout}.") from None


async def _new_token() -> str:
    return secrets.token_hex(16)
