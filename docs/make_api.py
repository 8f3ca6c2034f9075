"""Writes docs/api.md from the signatures and docstrings of the public names. `make fmt` runs it."""

import ast
import inspect
from pathlib import Path

import pidd_serve
from pidd_serve import Lanes, PiddError
from pidd_serve.host.place import Place
from pidd_serve.testing import TestRun

PAGE = Path(__file__).with_name("api.md")

HEAD = """\
# Python API

Import these from `pidd_serve`. They are typed, and run on asyncio. This page is made from the source by `make fmt`.
`help()` shows the types, and the rest of each docstring.
"""

SECTIONS = {
    "Turns": "App Turns Lanes retrying Turn Run",
    "Agents": "ModelAgent Tool durable",
    "Testing": "TestRun",
    "Clients": "make_token DoorClient TurnStream HostClient",
    "Hooks": "DoorHook DoorInput DoorContext",
    "Serving": "serve_run create_asgi_app MountedDoor local_host LocalHost local_place Place PlaceOutcome",
    "Directories": "open_run fork_run read_run_status RunRecord door_took door_entries",
}
# Users are given these, and never construct one.
GIVEN = {"Turn", "Run", "TurnStream", "DoorHook", "DoorContext", "MountedDoor", "LocalHost", "Place", "RunRecord"}
MODULES = {"TestRun": "pidd_serve.testing", "durable": "pidd_serve.pydantic_ai"}


def load_durable():
    """Only its `def`, since its module needs the `model` extra."""
    tree = ast.parse((Path(pidd_serve.__file__).parent / "harnesses/durable/agent.py").read_text())
    kept = "__future__", "durable"
    tree.body = [node for node in tree.body if getattr(node, "name", getattr(node, "module", "")) in kept]
    names = {}
    exec(compile(tree, "durable", "exec"), names)
    return names["durable"]


def summary(thing):
    if not thing.__doc__:
        raise ValueError(f"{getattr(thing, 'fget', thing).__qualname__} is public, and has no docstring.")
    return " ".join(inspect.cleandoc(thing.__doc__).split("\n\n")[0].split())


def signature(name, thing):
    if isinstance(thing, property) or name in GIVEN:
        return name
    whole = inspect.signature(thing)
    parameters = [each.replace(annotation=each.empty) for each in whole.parameters.values() if each.name != "self"]
    text = str(inspect.Signature(parameters)).replace(repr(Lanes()), "Lanes()").replace(repr(Exception), "Exception")
    text = text.replace("'", '"')
    return f"{'await ' if inspect.iscoroutinefunction(thing) else ''}{name}{text}"


def members(cls):
    """Those for users. The docstring of one that is for the package's own use starts with "For"."""
    found = {}
    for base in cls.__mro__:
        for name, member in vars(base).items():
            if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)):
                found.setdefault(getattr(member, "__name__", name), member)  # An alias is not listed.
    return {name: member for name, member in found.items() if not summary(member).startswith("For ")}


def describe(name, thing):
    where = f" In `{MODULES[name]}`." if name in MODULES else ""
    listed = members(thing) if inspect.isclass(thing) else {}
    head = "" if name in GIVEN else f"`{signature(name, thing)}`\n\n"
    lines = "".join(f"- `{signature(*member)}`: {summary(member[1])}\n" for member in listed.items())
    return f"### {name}\n\n{head}{summary(thing)}{where}\n" + (f"\n{lines}" if lines else "")


def describe_errors(errors):
    refusals = [each for each in errors if each.http_status != PiddError.http_status or each.code == "FAILED"]
    lines = ""
    for error in errors:
        if error not in refusals:
            name = signature(error.__name__, error) if "__init__" in vars(error) else error.__name__
            exits = f" Exit {error.exit_code}." if error.exit_code != PiddError.exit_code else ""
            lines += f"- `{name}`, `{error.code}`: {summary(error)}{exits}\n"
    names = ", ".join(f"`{error.__name__}`" for error in refusals)
    return f"## Errors\n\n{lines}\nClients raise [the HTTP errors](http.md#errors) as {names}.\n"


def page():
    public = {name: getattr(pidd_serve, name) for name in pidd_serve.__all__}
    public |= {"TestRun": TestRun, "Place": Place, "durable": load_durable()}
    parts = [HEAD]
    for title, names in SECTIONS.items():
        parts += [f"## {title}\n", *(describe(name, public.pop(name)) for name in names.split())]
    if left := [name for name, each in public.items() if not (inspect.isclass(each) and issubclass(each, PiddError))]:
        raise ValueError(f"Add {', '.join(left)} to SECTIONS.")
    errors = sorted(public.values(), key=lambda error: error is not PiddError)
    return "\n".join([*parts, describe_errors(errors)])


if __name__ == "__main__":
    PAGE.write_text(page())
