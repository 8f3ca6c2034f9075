"""A warmed agent that forks an instance for each line of its standard input, so that a kill costs no import.

Usage: python template.py DIR SOCKET MODEL      (prints what it holds once warm, then each child's pid)
"""

import asyncio
import contextlib
import json
import os
import signal
import sys

from pidd_serve import App, Lanes, ModelAgent, Turns, serve_run

dir, socket, model = sys.argv[1:]


def note(text: str) -> str:
    """Write a line."""
    with open(f"{dir}.notes", "a") as notes:
        notes.write(f"{text}\n")
    return text[::-1]


def imported() -> list[str]:
    """Name the modules that were imported after the fork."""
    return sorted(sys.modules.keys() - warm_modules)


def descriptors():
    links = []
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            links.append(os.readlink(f"/proc/self/fd/{name}"))
    return links


agent = ModelAgent(model, tools=[note, imported])
lanes = Lanes(failure_delay=(0, 0), restarts=1000, restart_backoff=0)
before = descriptors()
agent.warm()
warm_modules = set(sys.modules)
opened = [link for link in descriptors() if link not in before]
print(json.dumps({"threads": len(os.listdir("/proc/self/task")), "opened": opened}), flush=True)
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in sys.stdin:
    if pid := os.fork():
        print(pid, flush=True)
        continue
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        asyncio.run(serve_run(dir, App(Turns(agent, replay=True, lanes=lanes)), listen=f"unix:{socket}"))
    finally:
        os._exit(0)
