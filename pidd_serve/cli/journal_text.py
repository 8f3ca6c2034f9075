"""Tells the journal in words."""

from __future__ import annotations

import json
from typing import Any, Final

from pidd_serve.cli.terminal_ui.commands import Commands
from pidd_serve.protocol.wire import Content, Json
from pidd_serve.util.clock import format_ms
from pidd_serve.util.terminal import one_line, printable

_INDENT: Final = "\n" + " " * 8
_MAX_QUOTED_CHARS: Final = 200

_REASONS: Final = {
    "server_shutdown_interrupted": "a stop of its instance cut it",
    "process_lost": "its process was lost",
    "transient_failure": "it met a passing failure",
    "effect_interrupted": "an effect was cut",
    "code_changed": "the code no longer fits its stored steps",
    "replay_diverged": "a replay contradicted what is stored",
    "restored": "the run was copied or put back",
    "restart_limit": "it was interrupted too often",
    "stalled": "it went silent",
    "error": "it raised an error",
}
_CALLS: Final = {
    "sent": "sent an input to {}",
    "started": "called {}",
    "held": "waits for {}, which is held",
    "resumed": "waits for {}, which was resumed",
    "done": "has the answer of {}",
    "failed": "gets no answer from {}",
    "closed": "no longer waits for {}",
}
_EFFECTS: Final = {"started": "started", "done": "finished", "raised": "raised", "interrupted": "was cut (interrupted)"}
_RECEIVES: Final = {
    "taken": "took {}, a signal",
    "returned": "was cancelled, and gave back {}, a signal",
    "timedOut": "timed out, with no signal",
}
_SPEAKERS: Final = {"user": "user", "assistant": "assistant", "toolResult": "tool"}


class JournalText:
    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._told_upto = 0
        self._resumable: set[str] = set()  # A plain hook's turn is never queued, and cannot be resumed.

    def tell(self, entry: Json) -> str:
        """One entry. Lines after its first are indented, so that no text can pass for another entry."""
        lines = self._message(entry["model"][0]) if "model" in entry else self._data(entry["kind"], entry["data"])
        gap, self._told_upto = self.gap_upto(entry["id"] - 1), entry["id"]
        return f"{gap}{format_ms(entry['at'])} #{entry['id']} {_INDENT.join(lines)}\n"

    def gap_upto(self, id: int) -> str:
        """A line for the entries up to that one which have not been told, if there are any."""
        first, self._told_upto = self._told_upto + 1, max(self._told_upto, id)
        return f"(#{first}{f' to #{id}' if id > first else ''} pruned)\n" if id >= first else ""

    def _data(self, kind: str, data: Any) -> list[str]:
        if kind == "door.input":
            return [f"{data['requestId']} arrived ({data['whenBusy']}): {_quoted(_content(data['content']))}"]
        if kind == "door.status":
            return [f"{data['requestId']} is {data['status']}", *_barred(_lines(data.get("message")))]
        if kind == "door.turn":
            return self._turn(data)
        if kind == "door.effect":
            return [f"{data['requestId']}: the effect {_quoted(data['name'])} {_EFFECTS[data['phase']]}"]
        if kind == "door.ask":
            return self._ask(data)
        if kind == "door.signal":
            return [f"the signal {_quoted(data['name'])} ({data['id']}) arrived: {_json(data['data'])}"]
        if kind == "door.schedule":
            details = {name: value for name, value in data.items() if name not in ("id", "phase")}
            return [f"the schedule {data['id']} was {data['phase']}" + (f": {_json(details)}" if details else "")]
        if kind == "door.receive":
            what = _RECEIVES[data["phase"]].format(data.get("id"))
            return [f"{data['requestId']}: {_quoted(data['name'])} {what} {_quoted(data['signal'])}"]
        if kind == "door.call":
            what = _CALLS[data["phase"]].format(f"{one_line(data['run'])} ({data['id']})")
            return [f"{data['requestId']}: {_quoted(data['name'])} {what}", *_barred(_lines(data.get("message")))]
        if kind == "door.outbox":
            what = f"{data['type']} {data['id']} for {one_line(data['channel'])}"
            return [f"the delivery of {what} was given up", *_barred(_lines(data["message"]))]
        if kind == "door.redacted":
            return [f"a text was redacted, from {data['values']} stored values"]
        if kind == "door.restored":
            return [f"the run was restored ({data['cause']}). Unfinished turns that are held: {data['turns']}"]
        if kind == "door.wake":
            return [
                f"on_wake failed, and is due again at {format_ms(data['wakeAt'])}",
                *_barred(_lines(data["message"])),
            ]
        return [f"{one_line(kind)}: {_json(data)}"]

    def _turn(self, turn: Json) -> list[str]:
        line = f"{turn['requestId']} is {turn['state']}"
        if reason := turn.get("reason"):
            line += f": {_REASONS[reason]} ({reason})" if reason in _REASONS else f": {one_line(reason)}"
        if lane := turn.get("lane"):
            count = turn["serverRestarts" if lane == "server_restart" else "failureRetries"]
            line += f"; try {count} in the {lane} lane is due at {format_ms(turn['wakeAt'])}"
        elif turn["state"] == "queued" and "wakeAt" in turn:
            line += f" for {format_ms(turn['wakeAt'])}"
        elif "signals" in turn:
            line += f" for a signal in {_json(turn['signals'])}"
            line += f", until {format_ms(turn['wakeAt'])}" if "wakeAt" in turn else ""
        elif turn["state"] == "waiting":
            line += f" until {format_ms(turn['wakeAt'])}" if "wakeAt" in turn else " for an answer"
        lines = [line, *_barred(_lines(turn.get("message")))]
        if "accepted" in turn:
            lines[0] += f", and a person has accepted the difference in {_json(turn['accepted'])}"
        lines += _barred(_lines(turn.get("traceback", "").rstrip()))
        if "processLoss" in turn:
            lines.append(
                "observed: " + ", ".join(f"{key}={_json(value)}" for key, value in turn["processLoss"].items())
            )
        if turn["state"] == "queued":
            self._resumable.add(turn["requestId"])
        elif turn["state"] in ("done", "aborted"):
            self._resumable.discard(turn["requestId"])
        elif turn["state"] in ("held", "failed") and turn["requestId"] in self._resumable:
            lines.append("to resume it: " + one_line(self._commands.resume(turn["requestId"])))
            if "accept: true" in turn.get("message", ""):
                accept = self._commands.resume(turn["requestId"], accept=True)
                lines.append("to accept the difference: " + one_line(accept))
        return lines

    def _ask(self, ask: Json) -> list[str]:
        if ask["phase"] == "requested":
            asks = f"{ask['requestId']} asks ({ask['id']}): {_json(ask['question'])}"
            if "choices" in ask:
                asks += f", with the choices {_json(ask['choices'])}"
            return [asks, "to answer it: " + one_line(self._commands.answer(ask))]
        if "timedOut" in ask:
            return [f"{ask['id']} timed out"]
        return [f"{ask['id']} was answered: {_json(ask['answer'])}" if "answer" in ask else f"{ask['id']} was closed"]

    def _message(self, message: Json) -> list[str]:
        speaker = _SPEAKERS[message["role"]]
        if message["role"] == "toolResult":
            speaker += f" {message.get('toolName', '')}" + (" (error)" if message["isError"] else "")
        elif message.get("stopReason", "stop") not in ("stop", "toolUse"):
            speaker += f" ({message['stopReason']})"
        said = _content(message["content"]) or (_json(message["data"]) if "data" in message else "")
        first, *rest = _lines(f"{one_line(speaker)}: {said}")
        return [first, *_barred(rest)]


def _content(content: Content) -> str:
    return content if isinstance(content, str) else "\n".join(map(_block, content))


def _block(block: Json) -> str:
    if block["type"] == "toolCall":
        return f"[calls {block['name']} {_json(block.get('arguments'))}]"
    if block["type"] == "file":
        return f"[file {_json(block['path'])}]"
    if block["type"] == "image":
        return f"[image {block['mimeType']}]"
    return str(block["text"]) if block["type"] == "text" else f"[thinking] {block['thinking']}"


def _lines(text: str | None) -> list[str]:
    return printable(text).split("\n") if text else []


def _barred(lines: list[str]) -> list[str]:
    """Users' own lines, marked so that none can pass for a command that we suggest."""
    return [f"| {line}" for line in lines]


def _json(value: object) -> str:
    return one_line(json.dumps(value, ensure_ascii=False))


def _quoted(text: str) -> str:
    return _json(text[:_MAX_QUOTED_CHARS]) + ("..." if len(text) > _MAX_QUOTED_CHARS else "")
