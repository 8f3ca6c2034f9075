"""What the harnesses' tests share."""

import asyncio
import contextlib
import os
import threading

import httpx
import pytest

from pidd_serve import serve_run
from pidd_serve.access.secrets import is_secret
from pidd_serve.protocol.wire import text_of
from tests.support import HANG_S, Client, until

KEY = "sk-test-0123456789abcdefghijklmn"


@pytest.fixture(autouse=True)
def no_outside_secrets(monkeypatch):
    """The machine's keys would decide which of a text's last letters are held back."""
    for name in [name for name, value in os.environ.items() if is_secret(name, value)]:
        monkeypatch.delenv(name)


def start(runs, *args, **options):
    """An instance on a Unix socket, which needs no token unless its children are confined."""
    door = runs.start("--listen", f"unix:{runs.root}/door.sock", *args, **options)
    use_own_token(door, options.get("dir") or runs.dir)
    return door


def use_own_token(door, dir):
    """Send the token that the instance has written for itself, if it has."""
    with contextlib.suppress(FileNotFoundError):
        door.http.headers.setdefault("Authorization", f"Bearer {(dir / 'token').read_text().strip()}")


@contextlib.contextmanager
def served(runs, app, dir=None, **options):
    """A door in this process, on asyncio's own loop. Leaving it cuts a running turn, as a drain with no time does."""
    options.setdefault("abort_timeout", HANG_S)
    socket, loop = runs.root / "door.sock", asyncio.new_event_loop()
    task = loop.create_task(serve_run(dir or runs.dir, app, listen=f"unix:{socket}", **options))

    def serve():
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([task]))

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    door = Client(f"unix:{socket}")

    def answers():
        assert not task.done(), task.exception()
        with contextlib.suppress(httpx.ConnectError):
            door.http.get("/status")
            use_own_token(door, dir or runs.dir)
            return door.status()

    try:
        until(answers, "the door answers")
        yield door
    finally:
        door.http.close()
        if not task.done():
            loop.call_soon_threadsafe(task.cancel)
        thread.join(HANG_S)


def answer(door, request_id, content):
    reply = door.turn(request_id, content)
    assert reply["turn"]["state"] == "done", door.request(request_id)
    return reply["answer"]["text"]


def ending(door, request_id, content):
    """Run a turn, and return its last state with its reason and its message."""
    door.turn(request_id, content)
    turn = door.request(request_id)["turn"]
    return turn["state"], turn.get("reason"), turn.get("message", "")


def said(runs):
    """The assistant's messages, as stop reasons and texts."""
    return [(each["stopReason"], text_of(each["content"])) for each in runs.messages() if each["role"] == "assistant"]
