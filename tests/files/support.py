"""A run to try files on, alone or under a host."""

import http.client
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from pidd_serve import App, Turns
from tests.support import HANG_S, Client

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(64))


async def turn(t):
    word, _, rest = t.text.partition(" ")
    if word == "attach":
        await t.attach("file", rest)
    elif word == "think":
        t.think("a private thought")
        result = {"role": "toolResult", "toolCallId": "c", "toolName": "look", "content": "a private result"}
        await t.append_message("result", result)
    elif word == "fail":
        raise ValueError("told to")
    return f"said {t.text} {t.files}" if t.files else f"said {t.text}"


APP = App(Turns(turn, replay=True))


@dataclass
class Place:
    LIMIT = 3_000_000

    door: Client
    dir: Path
    token: str
    scoped: Callable[..., Client]
    host: object

    @property
    def work(self):
        return self.dir / "work"

    def begin(self, method, path, token=None, **headers):
        """Send a request's head, with the path exactly as it is given."""
        url = urlsplit(self.door.address)
        connection = http.client.HTTPConnection(url.netloc, timeout=HANG_S)
        connection.putrequest(method, url.path + path)
        for name, value in {"authorization": f"Bearer {token or self.token}", **headers}.items():
            connection.putheader(name.replace("_", "-"), value)
        connection.endheaders()
        return connection

    def raw(self, method, path):
        return outcome_of(self.begin(method, path, content_length=0))


def outcome_of(connection):
    reply = connection.getresponse()
    body = json.loads(reply.read())
    connection.close()
    return reply.status, body.get("error")


def attaching(*paths, text="see"):
    return [{"type": "text", "text": text}, *({"type": "file", "path": path} for path in paths)]
