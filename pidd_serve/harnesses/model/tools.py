"""What a tool is, and the shapes of its call and its result."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Final, Literal, NamedTuple, TypeAlias

from pidd_serve.access.secrets import Secrets
from pidd_serve.harnesses.model.limits import MAX_RESULT_CHARS
from pidd_serve.harnesses.model.text import clip
from pidd_serve.protocol.wire import Content, Json, blocks_of
from pidd_serve.turns.turn import Turn

NOT_ALLOWED: Final = "The user did not allow this call, and it was not run."
_TYPES: Final = {"string": str, "integer": int}
# Why a call has no result of its own.
Outcome: TypeAlias = Literal["denied", "interrupted"]


class ToolCall(NamedTuple):
    t: Turn
    id: str
    name: str
    arguments: Json
    secrets: Secrets
    scope: str = ""  # The name of its step or effect, and the prefix of the names that its function uses.
    unapproved: bool = False  # Approvals are on, and none was asked for this call.
    on_append: Callable[[int], None] = lambda id: None  # Gets the entry of each message that its function appends.

    def emit(self, phase: Literal["start", "update", "end"], **fields: Any) -> None:
        self.t.emit({"type": f"tool_execution_{phase}", "toolCallId": self.id, "toolName": self.name, **fields})

    def question(self) -> Json:
        """For the ask by which a person allows this call."""
        return {"tool": self.name, "toolCallId": self.id, "arguments": self.arguments}

    async def end(self, name: str, outcome: Json) -> int:
        """Append what `result` has made, under that name. Returns the entry's id."""
        self.emit("end", isError=outcome["isError"])
        message = {"role": "toolResult", "toolCallId": self.id, "toolName": self.name, **outcome}
        return await self.t.append_message(name, message)


class ToolError(Exception):
    """A call failed in a way that the model should read as it stands."""

    def __init__(self, content: Content) -> None:
        super().__init__(content)
        self.content = content


Run: TypeAlias = Callable[[ToolCall], Content | Awaitable[Content]]


def every_call(call: ToolCall) -> bool:
    return True


def no_call(call: ToolCall) -> bool:
    return False


class ToolSpec(NamedTuple):
    """A tool as the loop sees it, whether it is built in, an MCP server's or the user's function."""

    name: str
    description: str
    parameters: Json
    # Only a call that changes nothing may be a step, which can run twice. "turn" is for a function that uses the
    # verbs itself, and "output" for the tool through which the model gives a typed answer.
    verb: Literal["step", "effect", "ask", "turn", "output"]
    run: Run | None = None
    # Whether `--approve` applies to a call. It is asked once, after `fault_in`, and its answer is stored.
    guarded: Callable[[ToolCall], bool] = no_call
    own: bool = False  # We wrote it, and it counts on `fault_in` for its arguments.
    # A function's own check of a call: it raises `ToolError`, or says whether to ask, whatever `--approve` says.
    review: Callable[[ToolCall], Awaitable[bool]] | None = None
    instructions: str = ""  # For the system prompt. The tools of one MCP server share theirs.

    def fault_in(self, arguments: Json) -> str | None:
        """Why a call cannot be made. It is asked before a person is troubled for an approval."""
        for name, schema in self.parameters["properties"].items() if self.own else ():
            given = arguments.get(name)
            if type(given) is not _TYPES[schema["type"]] and (given is not None or name in self.parameters["required"]):
                return f"{self.name} needs its argument {name!r} to be of the type {schema['type']}."
        return None


def built_in(
    name: str,
    description: str,
    verb: Literal["step", "effect", "ask"],
    run: Run | None,
    strings: dict[str, str],
    optional: dict[str, tuple[str, str]] | None = None,
) -> ToolSpec:
    """`strings` describes the required arguments, and `optional` gives the others' types and descriptions."""
    described = {name: ("string", text) for name, text in strings.items()} | (optional or {})
    properties = {name: {"type": type_, "description": text} for name, (type_, text) in described.items()}
    parameters = {"type": "object", "properties": properties, "required": list(strings)}
    return ToolSpec(name, description, parameters, verb, run, own=True)


ASK_USER: Final = built_in(
    "ask_user", "Ask the user a question, and wait for the answer.", "ask", None, {"question": "The question."}
)


def result(call: ToolCall, content: Content, *, is_error: bool = False, outcome: Outcome | None = None) -> Json:
    """Masked before it is shortened, or the cut could leave most of a key."""
    kept, room = [], MAX_RESULT_CHARS
    for block in blocks_of(content):
        if block["type"] == "text":
            block = {"type": "text", "text": clip(call.secrets.mask(block["text"]), room)}
            room = max(room - len(block["text"]), 0)
        kept.append(block)
    return {"content": kept, "isError": is_error} | ({"outcome": outcome} if outcome else {})
