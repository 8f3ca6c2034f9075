"""Serve a pydantic-ai agent as it is: `Turns(durable(agent), replay=True)`. Needs the `model` extra."""

from pidd_serve.harnesses.commands import need_extra

need_extra("pidd_serve.pydantic_ai", "model", "pydantic_ai")

from pidd_serve.harnesses.durable.agent import durable  # noqa: E402

__all__ = ["durable"]
