"""Instances that drive a real coding agent, each in a network namespace that has only loopback."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from tests.harnesses.support import KEY, start
from tests.support import HANG_S, until
from tests.support.tools import CACHE, OPENCODE, missing, need

_AGENTS = CACHE.resolve() / "agents"
_BIN = _AGENTS / "node_modules" / ".bin"
COMMANDS = {
    "opencode": [OPENCODE, "acp"],
    "claude": [_BIN / "claude-agent-acp"],
    "codex": [_BIN / "codex-acp"],
    "gemini": [_BIN / "gemini", "--acp"],
}
# The files that `with-agents` puts in the user's home.
_SETTINGS = (".codex/config.toml", ".gemini/settings.json")


class RealAgent:
    """The tests reach each instance through its Unix socket, which no network namespace hides."""

    def __init__(self, runs, name):
        self.runs, self.name, self.door = runs, name, None
        self.state = runs.root / "agent"
        self._argv = list(map(str, COMMANDS[name]))

    def start(self, *args, env=(), quick_retries=False):
        """`env` holds arguments of env(1), to change what `with-agents` has set."""
        if quick_retries:
            self.runs.app(f"""
                from pidd_serve import App, Lanes, Turns
                from pidd_serve.harnesses.acp.agent import AcpAgent
                app = App(Turns(AcpAgent({self._argv}, approve=True), replay=True, lanes=Lanes(failure_delay=(0, 0))))
            """)
        flags = [*(() if quick_retries else ("--acp", shlex.join(self._argv))), "--abort-timeout", HANG_S, *args]
        for path in _SETTINGS:
            flags += ["--allow-read", self.state / "home" / path]
        wrapper = [Path(__file__).with_name("with-agents"), self.state, "env", *env, f"ACME_API_KEY={KEY}"]
        path = f"{_AGENTS}/node/bin:{os.environ['PATH']}"
        self.door = start(self.runs, *flags, wrapper=wrapper, env={"PATH": path})
        self._pid = self.runs.record()["holder"]["pid"]  # The door's own process is the wrapper.
        return self.door

    def end(self, number=signal.SIGTERM):
        if self.door and self.door.process.poll() is None:
            os.kill(self._pid, number)
            return self.door.wait()

    def requests(self):
        """What the model was asked, less the requests for a session's title."""
        return list(map(json.loads, (self.state / "model.log").read_text().split("\n")[:-1]))

    def ask_for(self, request_id, command):
        self.door.submit(request_id, run(command))

        def asked():
            turn = self.door.request(request_id).get("turn", {})
            assert turn.get("state") not in ("done", "failed", "held"), turn
            return self.door.status()["asks"]

        return until(asked, "an ask is open")[0]

    def permit(self, request_id, command, allowed):
        ask = self.ask_for(request_id, command)
        assert self.door.post("/answer", id=ask["id"], answer=allowed).status_code == 200
        return ask


@pytest.fixture
def agent(runs, name):
    need("ip")
    if not COMMANDS[name][0].exists():
        missing(f"{name}, which .ci/install/children.sh installs")
    if subprocess.run([need("unshare"), "-n" if os.getuid() == 0 else "-rn", "true"]).returncode:
        missing("network namespaces")
    agent = RealAgent(runs, name)
    yield agent
    agent.end()


def script(text):
    """An input that `agent_provider.py` follows."""
    return "{{" + text + "}}"


def run(command):
    return script(f"run {command}")
