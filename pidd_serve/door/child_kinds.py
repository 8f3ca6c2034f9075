"""The kinds of child, which of them an app starts, and which each value of `--sandbox` confines."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Final, Literal, TypeAlias

from pidd_serve.door.app import App
from pidd_serve.options import Options, SandboxMode

ChildKind: TypeAlias = Literal["bash", "acp", "exec", "mcp"]

_CONFINED: Final[dict[SandboxMode, frozenset[ChildKind]]] = {
    "off": frozenset(),
    "auto": frozenset({"bash", "acp"}),
    "commands": frozenset({"bash", "acp", "exec"}),
    "on": frozenset({"bash", "acp", "exec", "mcp"}),
}


def confined_kinds(options: Options) -> frozenset[ChildKind]:
    return _CONFINED[options.sandbox]


def child_kinds(app: App) -> frozenset[ChildKind]:
    """The kinds of child that an app starts: the `child_kinds` of its turn function, and of the agents that it names.

    An agent that is reached in another way is missed here. `Child` then refuses it if the door has no token.
    """
    kinds: set[ChildKind] = set()
    seen: set[int] = set()
    ahead = [getattr(app.hook, "fn", None)]
    while ahead:
        if id(each := ahead.pop()) in seen or not callable(each) or isinstance(each, type):
            continue
        seen.add(id(each))
        kinds.update(inspect.getattr_static(each, "child_kinds", ()))
        ahead += inspect.getattr_static(each, "tool_functions", ())  # An agent's tools may run sub-agents.
        if type(each) is FunctionType:
            ahead += _named_by(each)
    return frozenset(kinds)


def _named_by(function: FunctionType) -> Iterator[object]:
    """The globals and the enclosing variables that a function's code mentions."""
    codes = [function.__code__]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        yield from map(function.__globals__.get, code.co_names)
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It has no value yet.
            yield cell.cell_contents
