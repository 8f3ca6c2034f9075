"""An app for real processes, whose input says what each pass of its turn does."""

import contextlib

import httpx

from pidd_serve.protocol.states import END_STATES
from tests.support import until

# Wall time in the app runs ahead by the sum of what has been noted under "clock".
MOVABLE_CLOCK = """
    def read_notes(name):
        path = HERE / f"{name}.notes"
        return path.read_text().split("\\n")[:-1] if path.exists() else []

    real_time = time.time
    time.time = lambda: real_time() + sum(map(float, read_notes("clock")))
"""

_APP = """
    async def act(t, word):
        if word == "drain":
            os.kill(os.getpid(), signal.SIGTERM)
            await asyncio.Event().wait()
        elif word == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        elif word in ("child", "orphan"):
            child = await asyncio.create_subprocess_exec("sleep", "600", start_new_session=True)
            t.adopt(child.pid)
            if word == "child":
                child.kill()
                await child.wait()
                raise ProcessLost("The child died.", pid=child.pid)
        elif word == "transient":
            raise TransientError("Try later.")
        elif word == "error":
            raise ValueError("A bug.")
        elif word == "step":
            await t.step(f"step-{len(read_notes(t.request_id))}", int)
        else:
            note("clock", word)

    async def turn(t):
        passes = t.text.split()[len(read_notes(t.request_id)):]
        note(t.request_id, t.text)
        for word in passes[0].split(",") if passes else ():
            await act(t, word)
        return "finished"

    async def on_open(run):
        if os.environ.get("DIE_ON_OPEN"):
            os.kill(os.getpid(), signal.SIGKILL)

    app = App(Turns(turn, replay=REPLAY, lanes=Lanes(**LANES)), on_open=on_open)
"""


def use_script(runs, *, replay=True, **lanes):
    lanes = {"restart_backoff": 0, "failure_delay": (0, 0), **lanes}
    return runs.app(f"{MOVABLE_CLOCK}\n    REPLAY, LANES = {replay}, {lanes}\n{_APP}")


def move_clock(runs, seconds):
    with open(runs.root / "clock.notes", "a") as file:
        file.write(f"{seconds}\n")


def begin(runs, script, request_id="r1"):
    """Start an instance and send it a script. The reply may be lost with the instance."""
    door = runs.start("--drain-timeout", "0")
    with contextlib.suppress(httpx.TransportError):
        door.submit(request_id, script)
    return door


def play_out(runs, request_id="r1"):
    """Start the next instance whenever one is gone, until the turn ends. Returns its `door.turn` entries."""

    def look():
        gone = all(instance.process.poll() is not None for instance in runs.instances)
        turns = runs.data("door.turn", request_id)
        if turns and turns[-1]["state"] in END_STATES:
            return turns
        if gone:
            runs.spawn("--drain-timeout", "0")

    return until(look, f"{request_id} ends")
