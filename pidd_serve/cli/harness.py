"""The flags that choose a harness, and the app that they stand for."""

from __future__ import annotations

import argparse
import math
import re
from typing import TYPE_CHECKING, Any, Final

from pidd_serve.cli.flags import INSTANCE_FLAGS, Flag, count, one_of, seconds, settings, switch, words
from pidd_serve.errors import UsageError

if TYPE_CHECKING:
    from pidd_serve.door.app import App

_TOOLS: Final = ("files", "bash", "ask")


def _dollars(text: str) -> float:
    found = re.fullmatch(r"\$? ?([0-9]{1,9}\.?[0-9]*|\.[0-9]+)(?: ?(?:\$|usd))?", text.strip().lower())
    if not found or not float(found[1]):
        raise ValueError("an amount above 0, such as 5 or 0.25")
    return float(found[1])


def _patience(text: str) -> float:
    if not 0 < (value := seconds(text)) < math.inf:
        raise ValueError("a number of seconds above 0")
    return value


def _tools(text: str) -> list[str]:
    names = [name for name in words(text.lower()) if name != "none"]
    if not set(names) <= set(_TOOLS):
        raise ValueError(f"some of {','.join(_TOOLS)}")
    return names


def _lines(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.strip()]


HARNESS_FLAGS: Final = (
    Flag("--app", "MODULE:NAME", "your own App, from a module or from path/to/file.py"),
    Flag("--model", "PROVIDER:NAME", "a model with tools; repeat it for fallbacks, in order", str.strip, words),
    Flag("--acp", "COMMAND", "a coding agent that speaks the Agent Client Protocol, such as 'opencode acp'"),
    Flag("--exec", "COMMAND", "a command to run for each turn: the text on its stdin, the answer on its stdout"),
    Flag("--replay", None, "with --exec: run the command again if its turn was cut", switch),
    Flag(
        "--approve",
        "always|never",
        "with --model or --acp: ask before each call that can run code, or for each permission (always)",
        one_of("always", "never"),
    ),
    Flag("--base-url", "URL", "with --model openai-chat:NAME: any compatible server", str.strip),
    Flag("--system", "TEXT|@FILE", "with --model: the system prompt"),
    Flag("--tools", "files,bash,ask", "with --model: the built-in tools to offer (none)", _tools, words),
    Flag("--env", "NAME", "with --model: a variable that bash and MCP servers get; repeatable", str.strip, words),
    Flag("--mcp", "COMMAND|URL", "with --model: an MCP server whose tools to offer; repeatable", split=_lines),
    Flag("--mcp-config", "FILE", "with --model: a JSON file of mcpServers; repeatable", str.strip, _lines),
    Flag("--max-steps", "N", "with --model: the most model calls in one turn (50)", count),
    Flag("--token-budget", "N", "with --model: the most tokens that the run may use (no limit)", count),
    Flag("--max-cost", "USD", "with --model: the most that one turn may spend, in US dollars (no limit)", _dollars),
    Flag("--silence-timeout", "SECONDS", "with --model: how long a model may send nothing (900)", _patience),
)

# Each harness, and the flags that go with it.
_TAKES: Final = {
    "app": (),
    "model": (
        "approve",
        "base_url",
        "system",
        "tools",
        "env",
        "mcp",
        "mcp_config",
        "max_steps",
        "token_budget",
        "max_cost",
        "silence_timeout",
    ),
    "acp": ("approve",),
    "exec": ("replay",),
}


def app_from(args: argparse.Namespace) -> App:
    harness, given = harness_settings(args)
    if harness == "app":
        from pidd_serve.process.loading import load_app

        return load_app(given["app"])
    if harness == "model":
        from pidd_serve.harnesses.model.from_flags import model_app

        return model_app(given)
    if harness == "acp":
        from pidd_serve.harnesses.acp.agent import acp_app

        return acp_app(_argv(args, "--acp", given["acp"]), approve=given.get("approve") != "never")
    if harness == "exec":
        from pidd_serve.harnesses.exec import exec_app

        return exec_app(_argv(args, "--exec", given["exec"]), replay=given.get("replay", False))
    from pidd_serve.harnesses.echo import echo_app

    return echo_app()


def harness_settings(args: argparse.Namespace) -> tuple[str | None, dict[str, Any]]:
    """The harness that was chosen, and its settings.

    The command line overrides the environment. So a harness that it names sets aside the variables of the others.
    """
    typed = {flag.dest for flag in HARNESS_FLAGS if getattr(args, flag.dest, None)}
    overriding = typed & _TAKES.keys()
    heeded = typed.union(*(_TAKES[name] for name in overriding))
    given = settings(args, [flag for flag in HARNESS_FLAGS if not overriding or flag.dest in heeded])
    source = {flag.dest: flag.name if flag.dest in typed else flag.variable for flag in HARNESS_FLAGS}
    chosen = [name for name in _TAKES if name in given]
    if len(chosen) > 1:
        raise UsageError(
            f"A run has one harness, but {' and '.join(map(source.__getitem__, chosen))} are given. Keep one."
        )
    harness = chosen[0] if chosen else None
    if harness in overriding - {"model"} and len(set(getattr(args, harness))) > 1:
        raise UsageError(f"A run has one harness, but --{harness} is given more than once. Keep one.")
    for name in sorted(given.keys() - {harness, *_TAKES.get(harness or "", ())}):
        # One environment file may serve runs of several kinds.
        if name in typed:
            fitting = " or ".join(f"--{each}" for each, takes in _TAKES.items() if name in takes)
            raise UsageError(f"{source[name]} goes only with {fitting}. Remove it, or use that harness.")
        del given[name]
    if not all(name.isidentifier() for name in given.get("env", ())):
        # The usual message would quote the text, and NAME=VALUE may well hold a key.
        raise UsageError(
            f"{source['env']} takes a variable's name alone, such as TZ. Set its value in the environment."
        )
    if "tools" in given:
        given["tools"] = [name for name in _TOOLS if any(name in each for each in given["tools"])]
    return harness, given


def _argv(args: argparse.Namespace, flag: str, command: str) -> list[str]:
    from pidd_serve.harnesses.commands import command_argv
    from pidd_serve.run.layout import Layout

    # A run that starts as a fork gets its work/ from the original.
    runs = filter(None, [args.dir, settings(args, INSTANCE_FLAGS).get("from")])
    return command_argv(flag, command, [Layout(dir).work for dir in runs])
