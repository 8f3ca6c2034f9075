"""A model with tools. Only `provider`, `convert`, `functions` and `mcp_client` import the SDKs, on first use."""

from pidd_serve.harnesses.model.agent import ModelAgent
from pidd_serve.harnesses.model.user_tool import Tool

__all__ = ["ModelAgent", "Tool"]
