"""A door at /agent in a Starlette app of your own. It is stopped and started again, and remembers its turn.

Run it with `.venv/bin/python examples/mounted.py`.
"""

import asyncio
import contextlib
import socket
import tempfile
from collections.abc import AsyncIterator

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route

from pidd_serve import App, DoorClient, Turn, Turns, create_asgi_app

counted = []


def count_words(text: str) -> int:
    counted.append(text)
    return len(text.split())


async def turn(t: Turn) -> str:
    return f"{await t.step('count', count_words, t.text)} words"


def build_site(run_dir: str) -> Starlette:
    door = create_asgi_app(run_dir, App(Turns(turn, replay=True)))
    home = Route("/", lambda request: PlainTextResponse("my own page"))
    # Starlette tells a mounted app nothing of start-up and shutdown, so the door's lifespan is passed on here.
    return Starlette(routes=[home, Mount("/agent", door)], lifespan=door.lifespan)


@contextlib.asynccontextmanager
async def serving(site: Starlette) -> AsyncIterator[str]:
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(site, log_level="warning"))
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(server.serve([listener]))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True


async def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for generation in (1, 2):
            async with serving(build_site(f"{scratch}/run")) as url, DoorClient(f"{url}/agent") as client:
                reply = await client.submit("one two three", request_id="r1", wait=True)
                assert (reply["generation"], reply["answer"]["text"]) == (generation, "3 words"), reply
                async with httpx.AsyncClient(base_url=url, trust_env=False) as http:
                    assert (await http.get("/")).text == "my own page"
                    assert (await http.get("/agent/openapi.json")).json()["servers"] == [{"url": "/agent"}]
    assert counted == ["one two three"], counted
    print("Two servers in a row answered '3 words', and the words were counted once.")


if __name__ == "__main__":
    asyncio.run(main())
