"""Logging an agent in with a key from its environment. Every other way needs a person, and is never tried."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Final

import acp
from acp import schema

from pidd_serve.harnesses.acp import saved_keys
from pidd_serve.harnesses.acp.connection import AgentConnection
from pidd_serve.harnesses.acp.failures import words

# Where codex-acp and gemini-cli look for the key, by the id of their method.
_KEY_VARIABLES: Final = {"api-key": ("CODEX_API_KEY", "OPENAI_API_KEY"), "gemini-api-key": ("GEMINI_API_KEY",)}


class Login:
    def __init__(
        self, link: AgentConnection, hello: schema.InitializeResponse, env: Mapping[str, str], home: Path
    ) -> None:
        """`home` is the run's."""
        self._link, self._methods, self._home = link, hello.auth_methods or [], home
        self._keys = [env[name] for name in _KEY_VARIABLES["api-key"] if env.get(name)]
        self._untried = [each.id for each in self._methods if _can_use_key(each, env)]
        self._refusal = ""

    async def with_key(self) -> bool:
        """Whether it is now logged in. Each method is tried once, since a process's keys do not change.

        Call it only when the agent has asked for a login: it replaces the one that the agent has stored.
        """
        while self._untried:
            try:
                await self._link.request(
                    "authenticate", {"methodId": self._untried.pop(0)}, schema.AuthenticateResponse
                )
            except acp.RequestError as error:
                self._refusal = f" It refused to log in with a key: {words(error, self._link.secrets)}"
            else:
                return True
            finally:
                self.remove_saved_key()
        return False

    def remove_saved_key(self) -> None:
        saved_keys.remove_login(self._home, self._keys)

    def advice(self) -> str:
        ways = self._link.secrets.mask("; ".join(method.description or method.name for method in self._methods))
        return (
            f"{self._refusal} Set a valid key in the environment, or log the agent in as this user and give "
            "--allow-write the path of that login." + (f" It offers: {ways}" if ways else "")
        )


def _can_use_key(method: schema.AuthMethodAgent | schema.TerminalAuthMethod, env: Mapping[str, str]) -> bool:
    # A method for a terminal says so. The SDK also takes one with no `type` for such, though that is the agent's.
    if isinstance(method, schema.TerminalAuthMethod) and "type" in method.model_fields_set:
        return False
    if method.id in _KEY_VARIABLES:
        # Without its key, gemini-cli would delete the user's Google login and gain nothing.
        return any(env.get(name) for name in _KEY_VARIABLES[method.id])
    return method.id.endswith("api-key") or "api-key" in (method.field_meta or {})
