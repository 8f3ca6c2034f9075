"""An ACP agent that does what its prompt says. It uses no SDK, so that it checks what is really on the wire.

Usage: python scripted_agent.py STATE_DIR [resume] [load] [images] [v2] [NAME=VALUE]...      (what to advertise)

  modes=A,B     it starts in mode A, and offers B too. `options=A,B` lists them as a configuration option instead
  careful=WORDS the description of the mode `careful`
  login=ID      it opens no session until `authenticate` with that method, which takes any SCRIPTED_KEY but `bad`

A prompt is a JSON list of steps, each `[name, *arguments]` for a method of `Script`. Other text is sent back.
After a note of interruption, the steps up to the first that waits or dies are skipped.
Every message that it receives is appended to STATE_DIR/agent.notes.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

STATE, CAN = Path(sys.argv[1]), sys.argv[2:]
SETTINGS = dict(word.split("=") for word in CAN if "=" in word)
KINDS = ("allow_always", "allow_once", "reject_always", "reject_once")


class Reply(Exception):
    """Ends a request with these fields."""


def note(name, line):
    with open(STATE / f"{name}.notes", "a") as file:
        file.write(f"{line}\n")


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    line = sys.stdin.readline()
    if not line:
        note("left", os.getpid())
        sys.exit()
    note("agent", line.strip())
    return json.loads(line)


class Script:
    def __init__(self, session):
        self.session = session

    def update(self, kind, fields):
        update = {"sessionUpdate": kind, **fields}
        send(method="session/update", params={"sessionId": self.session, "update": update})

    def say(self, text, times=1):
        self.update("agent_message_chunk", {"content": {"type": "text", "text": text * times}})

    def think(self, text):
        self.update("agent_thought_chunk", {"content": {"type": "text", "text": text}})

    def tool(self, id, status, fields=None, output=None):
        content = {"content": [{"type": "content", "content": {"type": "text", "text": output}}]} if output else {}
        kind = "tool_call" if status == "pending" else "tool_call_update"
        self.update(kind, {"toolCallId": id, "status": status, **(fields or {}), **content})

    def leak(self, name):
        """Say a variable's value in two halves, and have a tool take it and print it."""
        value = os.environ[name]
        self.tool("leak", "in_progress", {"title": value, "rawInput": {"key": value}}, value[:12])
        self.tool("leak", "completed", None, value)
        self.say(value[:12])
        self.say(value[12:])

    def raw(self, line):
        print(line, flush=True)

    def request(self, id, bare=False):
        call = {"toolCallId": id} | ({} if bare else {"title": "bash", "rawInput": {"command": f"run {id}"}})
        options = [{"optionId": kind, "name": kind, "kind": kind} for kind in KINDS]
        params = {"sessionId": self.session, "toolCall": call, "options": options}
        send(id=id, method="session/request_permission", params=params)

    def ask(self, *ids):
        for id in ids:
            self.request(id)
        outcomes = {}
        while len(outcomes) < len(ids):
            if "result" in (message := receive()):
                outcomes[message["id"]] = message["result"]["outcome"].get("optionId", "cancelled")
        if "cancelled" in outcomes.values():
            self.stop("cancelled")
        for id in ids:
            self.tool(id, "completed", None, outcomes[id])
        self.say(" ".join(outcomes[id] for id in ids))

    def wait(self):
        receive()

    def call(self, method):
        send(id="call", method=method, params={"sessionId": self.session, "path": "/etc/hostname"})
        self.say(str(receive()["error"]["code"]))

    def spawn(self):
        """Start a command outside our process group, as real agents do. In an exec it would show no mark."""
        if not (pid := os.fork()):
            time.sleep(600)
            os._exit(0)
        os.setpgid(pid, pid)
        note("command", pid)

    def hang(self, deaf=False):
        note("hanging", os.getpid())
        while receive().get("method") != "session/cancel" or deaf:
            pass
        self.stop("cancelled")

    def die(self):
        print("last words", file=sys.stderr, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

    def fail_as_codex(self, text):
        self.update("session_info_update", {"_meta": {"codex": {"threadStatus": {"type": "systemError"}}}})
        self.say(f"{text}\n\n")
        self.stop("end_turn")

    def stop(self, reason, usage=None):
        raise Reply({"result": {"stopReason": reason, "usage": usage}})

    def fail(self, code, message, data=None):
        raise Reply({"error": {"code": code, "message": message, "data": data}})


def prompt(params):
    script, texts = Script(params["sessionId"]), [block["text"] for block in params["prompt"] if "text" in block]
    steps = json.loads(texts[-1]) if texts[-1].startswith("[") else [["say", f"got: {texts[-1]}"]]
    if any(text.startswith("[Note: your work") for text in texts):
        ends = ("ask", "hang", "die", "fail", "fail_as_codex")
        cut = next((index for index, step in enumerate(steps) if step[0] in ends), -1)
        steps = steps[cut + 1 :]
    for name, *arguments in steps:
        getattr(script, name)(*arguments)
    return {"stopReason": "end_turn"}


def modes():
    if listed := SETTINGS.get("modes"):
        ids = listed.split(",")
        offered = [{"id": id, "name": id, "description": SETTINGS.get(id)} for id in ids]
        return {"modes": {"currentModeId": ids[0], "availableModes": offered}}
    if listed := SETTINGS.get("options"):
        ids = listed.split(",")
        group = {"group": "all", "name": "All", "options": [{"value": id, "name": id} for id in ids]}
        option = {"id": "how", "name": "How", "category": "mode", "type": "select", "currentValue": ids[0]}
        return {"configOptions": [option | {"options": [group]}]}
    return {}


def answer(method, params):
    if method == "initialize":
        can = {"loadSession": "load" in CAN, "promptCapabilities": {"image": "images" in CAN}}
        can["sessionCapabilities"] = {"resume": {}} if "resume" in CAN else {}
        logins = [{"id": "login", "name": "Log in", "description": "Run `scripted login`"}]
        logins.append({"id": "type-an-api-key", "name": "Type a key", "type": "terminal"})
        logins += [{"id": SETTINGS["login"], "name": "Key", "_meta": {"api-key": {}}}] if "login" in SETTINGS else []
        return {"protocolVersion": 2 if "v2" in CAN else 1, "agentCapabilities": can, "authMethods": logins}
    if method == "session/prompt":
        return prompt(params)
    if method == "authenticate":
        if os.environ.get("SCRIPTED_KEY") == "bad":
            Script(None).fail(-32000, "That key is wrong")
        (STATE / "logged-in").touch()
        return {}
    if method in ("session/set_mode", "session/set_config_option"):
        return Script(None).fail(-32602, "Not allowed") if "stubborn" in CAN else {}
    if "login" in SETTINGS and not (STATE / "logged-in").exists():
        Script(None).fail(-32000, "Authentication required")
    assert os.path.samefile(params["cwd"], ".") and params["mcpServers"] == []
    if method == "session/new":
        (STATE / f"session-{os.getpid()}").touch()
        return {"sessionId": f"session-{os.getpid()}"} | modes()
    assert method.removeprefix("session/") in CAN
    script = Script(params["sessionId"])
    if not (STATE / script.session).exists():
        script.fail(-32603, "no such session")
    if method == "session/load":
        script.say("replayed history")
    return modes() or None


note("started", os.getpid())
while True:
    message = receive()
    if "id" in message and "method" in message:
        try:
            send(id=message["id"], result=answer(message["method"], message["params"]))
        except Reply as reply:
            send(id=message["id"], **reply.args[0])
