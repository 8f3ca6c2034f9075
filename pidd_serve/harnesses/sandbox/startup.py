"""What a start checks and says about the sandbox."""

from __future__ import annotations

from pidd_serve.door.app import App
from pidd_serve.errors import UsageError
from pidd_serve.harnesses.sandbox.kinds import ChildKind, confined_kinds
from pidd_serve.options import Options, StrPath
from pidd_serve.run.layout import Layout


def child_kinds(app: App) -> frozenset[ChildKind]:
    """The kinds of child that an app's harness says it starts."""
    return frozenset(getattr(getattr(app.hook, "fn", None), "child_kinds", ()))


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
