"""A `Tool`'s `approve`: whether a person must allow one call of the user's function."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from pidd_serve.errors import UsageError


class ApprovalRule:
    """A rule that is a function gets the arguments that it names. One parameter of another name gets them as a dict."""

    def __init__(self, approve: bool | Callable[..., object], tool: Callable[..., Any]) -> None:
        if not isinstance(approve, bool) and not callable(approve):
            raise UsageError(
                f"Tool({tool.__name__}): approve must be True, False or a function of the arguments, not {approve!r}."
            )
        self._approve, self._takes_dict = approve, False
        if isinstance(approve, bool):
            return
        self._parameters = [*inspect.signature(approve).parameters.values()]
        offered = inspect.signature(tool).parameters
        required = [each for each in self._parameters if each.default is each.empty and not _is_variadic(each)]
        if unknown := [each.name for each in required if each.name not in offered]:
            if len(required) > 1 or required[0].kind is inspect.Parameter.KEYWORD_ONLY:
                raise UsageError(
                    f"Tool({tool.__name__}): approve takes {unknown[0]!r}, which is not a parameter of the tool. "
                    f"Name its parameters after the tool's: {', '.join(offered) or 'it has none'}."
                )
            self._takes_dict = True

    async def asks(self, arguments: Mapping[str, Any], turn: Mapping[str, Any]) -> bool:
        """`turn` has the tool's `Turn` parameters, which the rule gets only if it names them."""
        if isinstance(self._approve, bool):
            return self._approve
        placed, named = ([_AllArguments(arguments)], {}) if self._takes_dict else self._wanted(arguments, turn)
        verdict = await asyncio.to_thread(self._approve, *placed, **named)
        return bool(await verdict if inspect.isawaitable(verdict) else verdict)

    def _wanted(self, arguments: Mapping[str, Any], turn: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        known, kinds = {**arguments, **turn}, {each.kind for each in self._parameters}
        named = dict(arguments) if inspect.Parameter.VAR_KEYWORD in kinds else {}
        named |= {each.name: known[each.name] for each in self._parameters if each.name in known}
        placed = [named.pop(each.name, each.default) for each in self._parameters if each.kind is each.POSITIONAL_ONLY]
        if kinds == {inspect.Parameter.VAR_POSITIONAL}:
            return [*arguments.values()], {}
        return placed, named


class _AllArguments(dict[str, Any]):
    """A rule whose one parameter is misspelt gets this too. `env == "prod"` must not then be false, and ask nobody."""

    def _refuse(self, *other: object) -> NoReturn:
        raise TypeError(f"approve got all the arguments as a dict. To get one, name it: {', '.join(self)}.")

    __eq__ = __ne__ = __bool__ = _refuse


def _is_variadic(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
