"""What a start checks and says about the sandbox."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Iterator
from types import CodeType, FunctionType

from pidd_serve.door.app import App
from pidd_serve.errors import UsageError
from pidd_serve.harnesses.sandbox.kinds import ChildKind, confined_kinds
from pidd_serve.harnesses.sandbox.paths import is_within
from pidd_serve.options import Options, StrPath
from pidd_serve.run.layout import Layout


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


def settle_own_home(dir: StrPath) -> None:
    """If this process's `HOME` is in the run, make it `private/`: a model can write in the other directories there.

    Whatever the app starts inherits our `HOME`, and would run the start-up files that it finds in it.
    """
    layout, home = Layout(dir), os.environ.get("HOME")
    ours = (layout.work, layout.tmp, layout.home, layout.private_home)
    if home and any(is_within(os.path.realpath(home), os.path.realpath(each)) for each in ours):
        layout.private_home.mkdir(0o700, exist_ok=True)
        os.environ["HOME"] = str(layout.private_home)


def check_sandbox(dir: StrPath, app: App, options: Options) -> dict[str, str]:
    """Raise `UsageError` if the app's children cannot be confined as asked. Returns fields for the start-up line."""
    kinds = child_kinds(app)
    confined = kinds & confined_kinds(options)
    if kinds and not confined and options.network == "off":
        raise UsageError("--network off holds only for confined commands, and this run has none. Add --sandbox on.")
    if not confined:
        return {"sandbox": "off"} if kinds else {}
    from pidd_serve.harnesses.sandbox.sandbox import Sandbox

    gaps = Sandbox(Layout(dir), options).check()
    fields = {"sandbox": ",".join(sorted(confined)), "network": options.network}
    if kinds - confined:
        fields["unconfined"] = ",".join(sorted(kinds - confined))
    if gaps:
        fields["sandbox_lacks"] = f"on this system a confined command can still {'; '.join(gaps)}"
    return fields
