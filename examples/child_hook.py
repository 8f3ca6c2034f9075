"""A hook that owns a child process. The child does not outlive its instance, even one that is killed with -9.

Run it with `.venv/bin/python examples/child_hook.py`, on Linux.
To serve the same app: `pidd-serve run DIR --app examples/child_hook.py:app`.
"""

import asyncio
import contextlib
import json
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import Literal

from pidd_serve import App, DoorContext, DoorInput

# Stands in for your engine: a line of JSON in, a line of JSON out. On "think" it takes its time.
ENGINE = """
import json, sys, time
for line in sys.stdin:
    text = json.loads(line)
    time.sleep(600 if text == "think" else 0)
    print(json.dumps(text.upper()), flush=True)
"""
MAX_LINE_BYTES = 32 * 2**20


class EngineHook:
    harness = "engine"

    def __init__(self) -> None:
        self.child: asyncio.subprocess.Process | None = None
        self.turn: asyncio.Task[None] | None = None

    def busy(self) -> bool:
        return self.turn is not None and not self.turn.done()

    async def submit(self, input: DoorInput, ctx: DoorContext) -> bool:
        if self.busy():
            return False
        self.turn = asyncio.create_task(self.answer(input.text, ctx))
        return True

    async def answer(self, text: str, ctx: DoorContext) -> None:
        ctx.emit({"type": "run_start", "inputs": []})
        state = "failed"
        try:
            child = self.child or await self.start_child(ctx)
            child.stdin.write(json.dumps(text).encode() + b"\n")
            answer = json.loads(await child.stdout.readline())
            await ctx.run.append_message({"role": "assistant", "content": [{"type": "text", "text": answer}]})
            state = "done"
        except asyncio.CancelledError:
            state = "aborted"
            raise
        finally:
            if state != "done":
                await self.end_child()  # Or its late answer would pass for the next turn's.
            ctx.emit({"type": "run_end", "inputs": [], "state": state})

    async def abort(self, ctx: DoorContext) -> Literal["aborted", "idle"]:
        if not self.busy():
            return "idle"
        self.turn.cancel()
        await asyncio.wait([self.turn])
        return "aborted"

    async def close(self) -> None:
        await self.end_child()

    async def start_child(self, ctx: DoorContext) -> asyncio.subprocess.Process:
        pipe = asyncio.subprocess.PIPE
        self.child = await asyncio.create_subprocess_exec(
            sys.executable, "-c", ENGINE, stdin=pipe, stdout=pipe, limit=MAX_LINE_BYTES, start_new_session=True
        )
        ctx.adopt(self.child.pid)  # Before it gets any work.
        await ctx.run.append("engine.started", {"pid": self.child.pid})
        return self.child

    async def end_child(self) -> None:
        child, self.child = self.child, None
        if child is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            await child.wait()


app = App(hook=EngineHook())


def main(dir: Path) -> None:
    from three_processes import instance, say

    def engines() -> list[int]:
        entries = http.get("/entries").json()["entries"]
        return [entry["data"]["pid"] for entry in entries if entry["kind"] == "engine.started"]

    with instance(dir, f"{__file__}:app") as (process, http):
        assert say(http, "r1", "hello") == "HELLO"
        http.post("/submit", json={"requestId": "r2", "content": "think"}).raise_for_status()
        assert http.post("/submit", json={"requestId": "r3", "content": "me too"}).status_code == 409
        (orphan,) = engines()
        process.kill()
    assert running(orphan), "a killed instance cannot end its child"

    with instance(dir, f"{__file__}:app") as (process, http):
        turn = http.get("/request", params={"id": "r2"}).json()["turn"]
        assert (turn["state"], turn["processLoss"]["localCheck"], running(orphan)) == ("held", "found_alive", False)
        print(f"r2: held. The next instance found process {orphan} still running, and killed it.")
        assert say(http, "r3", "me too") == "ME TOO"
        engine = engines()[-1]
        process.terminate()
        assert (process.wait(), running(engine)) == (0, False)


def running(pid: int) -> bool:
    """An orphan that has died can stay listed for a while, with no command line."""
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary, "run"))
