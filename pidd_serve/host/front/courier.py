"""How the host itself sends a request to a run. It enters the front as a client does, so the run may be on a peer."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote, urlencode

from pidd_serve.errors import UnavailableError
from pidd_serve.http.call import Asgi, Message
from pidd_serve.protocol.codec import decode, encode
from pidd_serve.protocol.wire import Json


class Reply(NamedTuple):
    status: int
    body: Json  # For a refusal, `{error, message}`.


class Courier:
    def __init__(self, front: Asgi, root_token: str) -> None:
        self._front, self._authorization = front, f"Bearer {root_token}".encode()

    async def send(
        self,
        name: str,
        method: str,
        route: str,
        body: Json | None = None,
        *,
        query: Mapping[str, object] | None = None,
        headers: Sequence[tuple[bytes, bytes]] = (),
    ) -> Reply:
        """One try, at a route that answers with JSON. After a 503 it may be sent again. Cancel it to hang up."""
        content = b"" if body is None else encode(body).encode()
        scope = {
            "type": "http",
            "method": method,
            "path": f"/runs/{name}{route}",
            "raw_path": f"/runs/{quote(name, safe='')}{quote(route)}".encode(),
            "query_string": urlencode(query or {}).encode(),
            "headers": [(b"authorization", self._authorization), (b"content-length", b"%d" % len(content)), *headers],
        }
        unread: asyncio.Queue[Message] = asyncio.Queue()
        unread.put_nowait({"type": "http.request", "body": content})
        sent: list[Message] = []

        async def collect(message: Message) -> None:
            sent.append(message)

        await self._front(scope, unread.get, collect)
        try:
            return Reply(sent[0]["status"], decode(b"".join(message["body"] for message in sent[1:])))
        except (IndexError, ValueError):
            cut = UnavailableError(f"The reply of the run {name!r} was cut short.")
            return Reply(cut.http_status, cut.body())
