"""Loads the user's app from `MODULE:NAME` or `path/to/file.py:NAME`."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Final

from pidd_serve.door.app import App
from pidd_serve.errors import AppError, UsageError
from pidd_serve.process.supervisor_link import DEATHS_BEFORE_REFUSING, how_it_ended
from pidd_serve.protocol.codec import describe

# The systemd units set this to the number of instances in a row that have ended badly.
_FAILURES_VARIABLE: Final = "PIDD_FAILURES"
_SURVIVED: Final = 113  # An exit code that no library is likely to choose.


def load_app(spec: str) -> App:
    failures = os.environ.pop(_FAILURES_VARIABLE, "")
    if failures.isdecimal() and int(failures) + 1 >= DEATHS_BEFORE_REFUSING:
        _try_in_child(spec)
    return _load(spec)


def _try_in_child(spec: str) -> None:
    """An import that kills the interpreter would leave nobody to tell the waiting clients, since systemd cannot."""
    if (pid := os.fork()) == 0:
        try:
            _load(spec)
        finally:
            os._exit(_SURVIVED)
    if (code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) != _SURVIVED:
        raise AppError(f"The interpreter {how_it_ended(code)} while it imported {spec}. Fix the app or its libraries.")


def _load(spec: str) -> App:
    where, _, name = spec.strip().rpartition(":")
    is_file = where.endswith(".py")
    if not name.isidentifier() or not (is_file or all(where.split("."))) or ("/" in where and not is_file):
        raise UsageError(f"--app must be MODULE:NAME or path/to/file.py:NAME, such as agent.py:app, not {spec!r}.")
    path = Path(where).absolute()
    try:
        module = _load_file(path) if is_file else _load_module(where)
    except (Exception, SystemExit) as error:
        if isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError) and error.filename == str(
            path
        ):
            raise UsageError(f"--app names the file {where}, which does not exist. Check the path.") from None
        if isinstance(error, ModuleNotFoundError) and f"{where}.".startswith(f"{error.name}."):
            raise UsageError(
                f"--app names the module {where}, which was not found. Check its name, or give a path."
            ) from None
        raise AppError(f"Importing {where} raised {describe(error)}. Fix it and try again.") from error
    if not hasattr(module, name):
        raise UsageError(f"--app names {name!r}, but {where} has nothing of that name. Add {name} = App(hook=...).")
    app = getattr(module, name)
    if not isinstance(app, App):
        raise UsageError(f"--app names {name!r}, which is a {type(app).__name__}. Make it an App(hook=...).")
    return app


def _load_module(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())  # As `python -m` does, so that both forms of the command agree.
    return importlib.import_module(name)


def _load_file(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem not in sys.modules else f"pidd_app_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None, "every .py path has a loader"
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
