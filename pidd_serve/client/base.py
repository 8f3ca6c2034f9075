"""What the clients of a door and of a host have in common: their settings, and how they are closed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, Self

from pidd_serve.client.transport import Transport
from pidd_serve.errors import PiddError, UsageError
from pidd_serve.options import StrPath

# Long enough for a deploy: a drain, an abort, a close and the next start.
RETRY_FOR_S: Final = 60.0
# A door that has never answered is more likely misspelt than restarting.
CONNECT_FOR_S: Final = 10.0


class Client:
    def __init__(
        self,
        target: StrPath,
        token: str | None = None,
        *,
        token_file: StrPath | None = None,
        retry_for: float | None = None,
        connect_for: float | None = None,
        on_retry: Callable[[PiddError], object] | None = None,
    ) -> None:
        if connect_for is None:
            connect_for = CONNECT_FOR_S if retry_for is None else retry_for
        retry_for = RETRY_FOR_S if retry_for is None else retry_for
        for seconds in (retry_for, connect_for):
            if not (isinstance(seconds, int | float) and seconds >= 0):
                raise UsageError(f"The time to retry for must be a number of seconds, 0 or more, not {seconds!r}.")
        self._transport = Transport(target, token, token_file, retry_for, connect_for, on_retry)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close, as `async with` does."""
        await self._transport.aclose()

    close = aclose

    @classmethod
    def over(cls, transport: Transport) -> Self:
        """A client on a transport that exists already."""
        self = cls.__new__(cls)
        self._transport = transport
        return self

    @property
    def address(self) -> str:
        """Where requests go.

        For a directory, it is known after the first one.
        """
        return self._transport.address

    @property
    def reached(self) -> bool:
        """For the commands: whether the server has ever been there for this client."""
        return self._transport.connections.reached
