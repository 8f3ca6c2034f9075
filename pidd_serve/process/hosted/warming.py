"""Does an app's one-time work in the template, where every fork inherits it."""

from __future__ import annotations

import contextlib
import gc
import importlib
import sys
from types import FunctionType
from typing import TYPE_CHECKING

from pidd_serve.door.app import App
from pidd_serve.errors import AppError, PiddError
from pidd_serve.protocol.codec import describe
from pidd_serve.turns.verbs.results import results_of

if TYPE_CHECKING:
    from pidd_serve.harnesses.model.agent import ModelAgent


def warm(app: App) -> list[ModelAgent]:
    """Call the app's own `warm`, and that of each model agent which it has made. Returns those agents."""
    own, agents = getattr(app.hook, "fn", app.hook), _model_agents()
    _load_what_wakes_need(own)
    try:
        if hasattr(own, "warm"):
            own.warm()
        warm_agents([agent for agent in agents if agent is not own])
    except PiddError:
        raise
    except Exception as error:
        raise AppError(f"The app's warm raised {describe(error)}. Fix it and start again.") from error
    return agents


def _load_what_wakes_need(turn_function: object) -> None:
    """Any run may get a signal or a schedule. pydantic is loaded only if a function beside the turn's needs it."""
    for module in ("cronsim", "zoneinfo", "pidd_serve.door.schedules", "pidd_serve.door.signals"):
        importlib.import_module(module)
    if isinstance(turn_function, FunctionType) and not turn_function.__module__.startswith("pidd_serve."):
        for each in list(turn_function.__globals__.values()):
            if type(each) is FunctionType and each.__module__ == turn_function.__module__:
                results_of(each)


def warm_agents(agents: list[ModelAgent]) -> None:
    for agent in agents:
        with contextlib.suppress(PiddError):  # A turn that uses this agent will meet the same fault, and report it.
            agent.warm()


def _model_agents() -> list[ModelAgent]:
    """A turn function may call an agent that nothing else leads us to."""
    module = sys.modules.get("pidd_serve.harnesses.model.agent")
    return [each for each in gc.get_objects() if issubclass(type(each), module.ModelAgent)] if module else []
