"""`ModelAgent`, the turn function behind `--model`."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from pidd_serve.errors import UsageError
from pidd_serve.harnesses.commands import need_extra
from pidd_serve.harnesses.model.catalog import choices
from pidd_serve.harnesses.model.limits import DEFAULT_MAX_STEPS, DEFAULT_SILENCE_S
from pidd_serve.harnesses.model.loop import Answer, Loop, Setup
from pidd_serve.harnesses.model.mcp_config import server_configs
from pidd_serve.harnesses.model.models import Models
from pidd_serve.harnesses.model.sub_agent import SubAgentTurn
from pidd_serve.harnesses.model.toolbox import Toolbox
from pidd_serve.harnesses.model.user_tool import Tool
from pidd_serve.protocol.wire import Content, Json, assistant_message, text_of
from pidd_serve.turns.turn import Turn

if TYPE_CHECKING:
    from pidd_serve.harnesses.model.output import Output

T = TypeVar("T")


class ModelAgent:
    """A model-and-tools loop, for `Turns(ModelAgent("PROVIDER:NAME"), replay=True)`.

    `model` may be a list, whose later names are fallbacks. `tools` holds typed functions, `Tool`s, and any of
    "files", "bash" and "ask". By default the built-in and MCP tools ask as the command's do, and a function asks only
    if its `Tool` says so. With `approve="always"` every function asks too. `output` is the type of the answer.
    `settings` are pydantic-ai's `ModelSettings`. The rest are as the command's flags.
    A missing extra, key or program raises `UsageError` here. The SDKs are imported by the first model call.
    """

    harness = "model"

    def __init__(
        self,
        model: str | Sequence[str],
        *,
        system: str | None = None,
        tools: Sequence[str | Tool | Callable[..., Any]] = (),
        mcp: Sequence[str] = (),
        mcp_config: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
        env: Sequence[str] = (),
        approve: Literal["always", "never"] | None = None,
        output: Any = None,
        base_url: str | None = None,
        max_steps: int = DEFAULT_MAX_STEPS,
        token_budget: int | None = None,
        max_cost: float | None = None,
        silence_timeout: float = DEFAULT_SILENCE_S,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        if approve not in ("always", "never", None):
            raise UsageError(f"ModelAgent: approve must be 'always' or 'never', not {approve!r}.")
        if not isinstance(system, str | None):
            raise UsageError(f"ModelAgent: system must be a string, not {type(system).__name__}.")
        for name, count in (("max_steps", max_steps), ("token_budget", 1 if token_budget is None else token_budget)):
            if type(count) is not int or count < 1:
                raise UsageError(f"ModelAgent: {name} must be a whole number above 0, not {count!r}.")
        for name, amount in (("max_cost", 1 if max_cost is None else max_cost), ("silence_timeout", silence_timeout)):
            if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 < amount < math.inf:
                raise UsageError(f"ModelAgent: {name} must be a number above 0, not {amount!r}.")
        models = Models(
            choices(_listed(model), base_url), dict(settings or {}), token_budget, max_cost, silence_timeout
        )
        need_extra("--model", "model", "pydantic_ai")
        models.check()
        self._output = _output_for(output)
        offered = [_as_tool(each, always_ask=approve == "always") for each in _listed(tools)]
        toolbox = Toolbox(offered, server_configs(_listed(mcp), _listed(mcp_config or ())), _listed(env))
        self.runs_commands, self.child_kinds = toolbox.runs_commands, toolbox.child_kinds
        self.tool_functions = [each.fn for each in offered if isinstance(each, Tool)]
        self._setup = Setup(models, toolbox, (system or "").strip() or None, approve != "never", max_steps)

    async def __call__(self, t: Turn) -> Json:
        """Returns the final message, which `Turns` appends. A typed answer is its `data`, and as JSON its text."""
        with self._setup.models.budget.covering_sub_agents():
            return final_message(await Loop(t, self._setup, self._output).run())

    @overload
    async def run(self, t: Turn, name: str, prompt: Content, output: type[T]) -> T: ...
    @overload
    async def run(self, t: Turn, name: str, prompt: Content, output: Any = None) -> Any: ...
    async def run(self, t: Turn, name: str, prompt: Content, output: Any = None) -> Any:
        """Work on `prompt` as a sub-agent of the turn `t`, with a conversation of its own.

        Returns the answer's text, or a value of the type `output`, which is by default the agent's. As with a step,
        `name` is used once in a turn, and a replay gets the same answer without calling the model again.
        """
        view, wanted = SubAgentTurn(t, name, prompt), self._output if output is None else _output_for(output)
        with self._setup.models.budget.covering_sub_agents():
            answer = await Loop(view, self._setup, wanted, view.journal).run()
        text = text_of(final_message(answer)["content"])
        # A stored answer has no verdict if a deploy has added the type since.
        return wanted.value(answer.verdict or wanted.read_text(text)) if wanted else text

    def warm(self) -> None:
        """Load the SDKs now, and do the one-time work of a first request, without sending one.

        It leaves no thread, socket or event loop behind, so the process may fork afterwards.
        """
        self._setup.models.warm()
        self._setup.toolbox.warm()


def _as_tool(given: str | Tool | Callable[..., Any], *, always_ask: bool) -> str | Tool:
    if isinstance(given, str):
        return given
    tool = given if isinstance(given, Tool) else Tool(given)
    return Tool(tool.fn, approve=True, effect=tool.effect) if always_ask else tool


def _output_for(type_: Any) -> Output | None:
    if type_ is None or type_ is str:
        return None
    from pidd_serve.harnesses.model.output import Output

    return Output(type_)


def final_message(answer: Answer) -> Json:
    message, verdict = answer
    if verdict is None:
        return message
    typed = assistant_message(json.dumps(verdict["value"], ensure_ascii=False)) | {"data": verdict["value"]}
    if any(block["type"] == "toolCall" for block in message["content"]):
        return typed | {"model": message["model"]}  # The reply with the call has the usage, which must count once.
    thinking = [block for block in message["content"] if block["type"] == "thinking"]
    return message | typed | {"content": thinking + typed["content"]}


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set) else [value]
