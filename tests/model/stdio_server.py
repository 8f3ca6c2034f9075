"""A small MCP server that misbehaves on request.

Its arguments choose how: `modern`, `same-cursor`, `endless-cursor`, `empty-cursor`, `bad-page`, `lists-once` or
`no-tools`. The file that the variable MORE_TOOLS names has more tools to list. With `saves WHEN FILE`, it writes its
pid to that file as it exits: `at-eof`, `at-sigterm`, or at once with `never`, which outlasts both.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

NAMES = ["where", "die", "hang", "huge", "ls", "odd.name", "grow", "raw", "about"]
# It has no handshake, and its results say what type they are.
MODERN = {"resultType": "complete", "ttlMs": 3_600_000, "cacheScope": "private"} if "modern" in sys.argv else {}
MORE = json.loads(Path(os.environ["MORE_TOOLS"]).read_text()) if "MORE_TOOLS" in os.environ else []
seen = {"lists": 0, "subscription": None}


def send(**message):
    message.get("result", {}).update(MODERN)
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def use(name, arguments):
    if name == "die":
        sys.exit(f"dying with {arguments}")
    if name == "hang":
        with open(arguments["pid_file"], "w") as file:
            file.write(str(os.getpid()))
        time.sleep(600)
    if name == "grow":
        NAMES.append("grown")
        if not MODERN or seen["subscription"]:
            send(method="notifications/tools/list_changed", params=seen["subscription"] or {})
    if name == "about":
        return json.dumps({"argv": sys.argv[1:], "env": dict(os.environ), "lists": seen["lists"]})
    if name not in NAMES:
        return json.dumps(arguments)
    return {"where": os.getcwd(), "huge": "x" * 33 * 2**20}.get(name) or f"{name} {arguments.get('say')}\ud83d"


def page(cursor):
    seen["lists"] += 1
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES]
    if "same-cursor" in sys.argv or "endless-cursor" in sys.argv:
        return {"result": {"tools": tools, "nextCursor": "1" if "same-cursor" in sys.argv else str(seen["lists"])}}
    if "empty-cursor" in sys.argv and cursor is None:
        return {"result": {"tools": tools[:2], "nextCursor": ""}}
    if "no-tools" in sys.argv or ("lists-once" in sys.argv and "grown" in NAMES):
        return {"error": {"code": -32601, "message": "Method not found"}}
    if cursor and "bad-page" in sys.argv:
        return {"result": {"tools": "none"}}
    return {"result": {"tools": tools[2:] + MORE} if cursor is not None else {"tools": tools[:2], "nextCursor": "2"}}


def save():
    time.sleep(0.1)  # Long enough for a kill that does not wait to come first.
    Path(sys.argv[-1]).write_text(str(os.getpid()))


if "at-sigterm" in sys.argv:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(save()))
elif "never" in sys.argv:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    save()

ABOUT = {
    "capabilities": {} if "no-tools" in sys.argv else {"tools": {"listChanged": True}},
    "instructions": "Be brief.",
}
print("A banner, which is no message.", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params") or {}
    if method == "server/discover":
        if not MODERN:
            sys.exit("expected initialize")
        send(id=request["id"], result={"supportedVersions": ["2026-07-28"], **ABOUT})
    elif method == "initialize" and not MODERN:
        info = {"name": "small", "version": "1"}
        send(id=request["id"], result={"protocolVersion": params["protocolVersion"], "serverInfo": info, **ABOUT})
    elif method == "subscriptions/listen":
        seen["subscription"] = {"_meta": {"io.modelcontextprotocol/subscriptionId": request["id"]}}
        agreed = {"notifications": params["notifications"], **seen["subscription"]}
        send(method="notifications/subscriptions/acknowledged", params=agreed)
    elif method == "tools/list":
        send(id=request["id"], **page(params.get("cursor")))
    elif method == "tools/call" and params["name"] == "raw":
        print(params["arguments"]["reply"].replace("ID", str(request["id"])), flush=True)
    elif method == "tools/call":
        send(id=request["id"], result={"content": [{"type": "text", "text": use(params["name"], params["arguments"])}]})
    elif "id" in request:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})
if "at-eof" in sys.argv:
    save()
elif "saves" in sys.argv:
    time.sleep(600)
