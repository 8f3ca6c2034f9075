"""The kinds of child, and which of them each value of `--sandbox` confines."""

from __future__ import annotations

from typing import Final, Literal, TypeAlias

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
