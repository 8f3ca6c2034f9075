"""Gives each toolset the id and the kind that pydantic-ai needs in order to record its calls."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.models import Model
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset, ExternalToolset, FunctionToolset


class AgentView(WrapperAgent[Any, Any]):
    """The agent as an engine is to see it when it binds. The user's own object is never changed."""

    def __init__(
        self, agent: AbstractAgent[Any, Any], model: Model | str | None, toolsets: Sequence[AbstractToolset[Any]] = ()
    ) -> None:
        super().__init__(agent)
        self._seen_model, self._seen_toolsets = model or agent.model, toolsets

    @property
    def model(self) -> Model | str | None:
        return self._seen_model

    @property
    def toolsets(self) -> Sequence[AbstractToolset[Any]]:
        return self._seen_toolsets


def recordable(toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
    """The library refuses a toolset with no id, and would run one of a class that it does not know on every replay.

    As a dynamic toolset, any kind has its listing and its calls recorded, so a replay connects to no server.
    """
    taken: set[str] = set()

    def replace(leaf: AbstractToolset[Any]) -> AbstractToolset[Any]:
        if isinstance(leaf, ExternalToolset):  # It runs nothing.
            return leaf
        id = leaf.id if leaf.id and leaf.id not in taken else f"toolset{len(taken)}"
        taken.add(id)
        if not isinstance(leaf, FunctionToolset):
            return DynamicToolset(lambda ctx: leaf, per_run_step=getattr(leaf, "per_run_step", False), id=id)
        if id == leaf.id:
            return leaf
        twin = copy.copy(leaf)
        twin.__class__ = _with_id(type(leaf), id)
        return twin

    return toolset.visit_and_replace(replace)


@functools.cache
def _with_id(kind: type[Any], id: str) -> type[Any]:
    return type(kind.__name__, (kind,), {"id": id})
