"""The app that `--model` and its flags stand for."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pidd_serve.door.app import App
from pidd_serve.errors import UsageError
from pidd_serve.harnesses.model.agent import ModelAgent
from pidd_serve.turns.hook import Turns


def model_app(given: dict[str, Any]) -> App:
    """`given` has the flags' values, under the names of `ModelAgent`'s parameters."""
    if given.get("system", "").startswith("@"):
        given = {**given, "system": _read(given["system"][1:].strip())}
    return App(Turns(ModelAgent(**given), replay=True))


def _read(path: str) -> str:
    try:
        return Path(path).expanduser().read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"--system names the file {path!r}: {error.strerror}. Check the path.") from None
    except (UnicodeDecodeError, RuntimeError) as error:
        raise UsageError(f"--system names the file {path!r}, which cannot be read as UTF-8 text: {error}.") from None
