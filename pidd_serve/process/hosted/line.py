"""Messages between the host's front and one of its processes, over a socket pair.

A message is a name and some plain values. Receiving `name` calls the receiver's method `on_name`, so those methods
are the protocol. Either side may send at any time, and messages arrive in order.
"""

from __future__ import annotations

import asyncio
import marshal
import socket
import struct
from typing import Any, Final, cast

from pidd_serve.limits import KIB
from pidd_serve.util.tasks import Changes, resolve

# Raise it when a message changes. A deploy starts a template from what is installed now, under a front that is older.
PROTOCOL: Final = 3
# What the front sends to a template: FORK, together with the new fork's line, or the id of a fork that is to be killed.
ORDER: Final = struct.Struct("<I")
FORK: Final = 0
_LENGTH: Final = struct.Struct("<I")
# After reading this much from one line, the event loop serves everything else before it reads more.
_FAIR_SHARE_BYTES: Final = 32 * KIB


def pack(name: str, *values: object) -> bytes:
    data = marshal.dumps((name, values))  # type: ignore[arg-type]
    return _LENGTH.pack(len(data)) + data


def receive(sock: socket.socket) -> tuple[str, tuple[Any, ...]]:
    """One message from a socket that blocks. It reads nothing of the next."""

    def read(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (piece := sock.recv(size - len(data), socket.MSG_WAITALL)):
                raise ConnectionError("the line has ended")
            data += piece
        return data

    return cast(tuple[str, tuple[Any, ...]], marshal.loads(read(*_LENGTH.unpack(read(_LENGTH.size)))))


class Line(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._handlers: dict[str, object] = {}
        self._unread = bytearray()
        self._writable = Changes()
        self.backed_up = False  # The other side is not keeping up with what we send.
        self.ended: asyncio.Future[None] = self._loop.create_future()

    async def connect(self, sock: socket.socket) -> None:
        """The line owns the socket from now on."""
        await self._loop.create_unix_connection(lambda: self, sock=sock)

    def deliver_to(self, receiver: object) -> None:
        """Add a receiver. Where two have the same method, the later one gets the message."""
        self._handlers |= {name[3:]: receiver for name in vars(type(receiver)) if name.startswith("on_")}

    def send(self, name: str, *values: object) -> None:
        if not self._transport.is_closing():
            self._transport.write(pack(name, *values))

    def unsent_bytes(self) -> int:
        return 0 if self._transport.is_closing() else self._transport.get_write_buffer_size()

    async def writable(self) -> None:
        await self._writable.until(lambda: not self.backed_up)

    def close(self) -> None:
        """What has been sent is still delivered."""
        self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._handlers = {}
        self.resume_writing()
        resolve(self.ended, None)

    def pause_writing(self) -> None:
        self.backed_up = True

    def resume_writing(self) -> None:
        self.backed_up = False
        self._writable.notify()

    def data_received(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        while len(unread) >= _LENGTH.size and len(unread) >= (end := _LENGTH.size + _LENGTH.unpack_from(unread)[0]):
            name, values = marshal.loads(unread[_LENGTH.size : end])
            del unread[:end]
            if receiver := self._handlers.get(name):
                getattr(receiver, f"on_{name}")(*values)
        if len(data) >= _FAIR_SHARE_BYTES and not self._transport.is_closing():
            self._transport.pause_reading()
            self._loop.call_soon(self._read_on)

    def _read_on(self) -> None:
        if not self._transport.is_closing():
            self._transport.resume_reading()
