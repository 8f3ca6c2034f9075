"""`ModelAgent`, the turn function behind `--model`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from pidd_serve.errors import UsageError
from pidd_serve.harnesses.commands import need_extra
from pidd_serve.harnesses.model.catalog import choices
from pidd_serve.harnesses.model.limits import DEFAULT_MAX_STEPS
from pidd_serve.harnesses.model.loop import Loop, Setup
from pidd_serve.harnesses.model.models import Models
from pidd_serve.harnesses.model.toolbox import Toolbox
from pidd_serve.harnesses.model.user_tool import Tool
from pidd_serve.protocol.wire import Json
from pidd_serve.run.run import Run
from pidd_serve.turns.turn import Turn


class ModelAgent:
    """A model-and-tools loop, for `Turns(ModelAgent("PROVIDER:NAME"), replay=True)`.

    `model` may be a list, whose later names are fallbacks. `tools` holds typed functions, sync or async, and any of
    "files", "bash" and "ask". `settings` are pydantic-ai's `ModelSettings`. The rest are as the command's flags.
    A missing extra, key or program raises `UsageError` here. The SDKs are imported by the first model call.
    """

    harness = "model"

    def __init__(
        self,
        model: str | Sequence[str],
        *,
        system: str | None = None,
        tools: Sequence[str | Callable[..., Any]] = (),
        mcp: Sequence[str] = (),
        env: Sequence[str] = (),
        approve: Literal["always", "never"] = "always",
        base_url: str | None = None,
        max_steps: int = DEFAULT_MAX_STEPS,
        token_budget: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        if approve not in ("always", "never"):
            raise UsageError(f"ModelAgent: approve must be 'always' or 'never', not {approve!r}.")
        if not isinstance(system, str | None):
            raise UsageError(f"ModelAgent: system must be a string, not {type(system).__name__}.")
        for name, count in (("max_steps", max_steps), ("token_budget", 1 if token_budget is None else token_budget)):
            if type(count) is not int or count < 1:
                raise UsageError(f"ModelAgent: {name} must be a whole number above 0, not {count!r}.")
        models = Models(choices(_listed(model), base_url), dict(settings or {}), token_budget)
        need_extra("--model", "model", "pydantic_ai")
        models.check()
        toolbox = Toolbox(
            [each if isinstance(each, str) else Tool(each) for each in _listed(tools)], _listed(mcp), _listed(env)
        )
        self.runs_commands, self.child_kinds = toolbox.runs_commands, toolbox.child_kinds
        self._setup = Setup(models, toolbox, (system or "").strip() or None, approve == "always", max_steps)

    async def __call__(self, t: Turn) -> Json:
        """Returns the final message, which `Turns` appends."""
        return await Loop(t, self._setup).run()

    async def open(self, run: Run) -> None:
        self._setup.toolbox.open(run)
        self._setup.models.open(run)

    async def close(self) -> None:
        await self._setup.toolbox.close()
        await self._setup.models.close()


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set) else [value]
