"""A model with tools. The modules that import an SDK are loaded on first use."""

from pidd_serve.harnesses.model.agent import ModelAgent
from pidd_serve.harnesses.model.user_tool import Tool

__all__ = ["ModelAgent", "Tool"]
