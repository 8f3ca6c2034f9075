"""What one call used, in tokens and in dollars."""

from __future__ import annotations

import dataclasses

from pydantic_ai import messages as ai
from pydantic_ai.usage import RequestUsage

from pidd_serve.harnesses.model.exchange import Prompt, Reply, weight
from pidd_serve.harnesses.model.limits import CHARS_PER_TOKEN


class Meter:
    def __init__(self, model: str) -> None:
        """`model` is the name that is asked for, without its provider."""
        self._model = model
        self._unlisted: set[str | None] = set()  # Looking for a price that is not there takes longest.

    def measure(self, reply: Reply, prompt: Prompt, response: ai.ModelResponse) -> None:
        """Fill in the reply's `usage`, `tokens` and `cost`."""
        reported = used = response.usage
        if reply.content and not (reported.total_tokens and response.state == "complete"):
            used = _estimate(prompt, weight({"content": reply.content}), reported)
        reply.tokens = used.total_tokens
        reply.cost = self._cost(response, used) if reply.tokens else 0
        if reported.total_tokens:
            reply.usage = {
                "input": max(reported.input_tokens - reported.cache_read_tokens - reported.cache_write_tokens, 0),
                "output": reported.output_tokens,
                "cacheRead": reported.cache_read_tokens,
                "cacheWrite": reported.cache_write_tokens,
                "totalTokens": reported.total_tokens,
            } | ({} if reply.cost is None else {"cost": reply.cost})

    def so_far(self, prompt: Prompt, chars: int, response: ai.ModelResponse) -> tuple[int, float | None]:
        """The tokens and the cost of a call whose reply has come to that many characters."""
        used = _estimate(prompt, chars, response.usage)
        return used.total_tokens, self._cost(response, used)

    def _cost(self, response: ai.ModelResponse, used: RequestUsage) -> float | None:
        if response.usage.cost is not None:  # A gateway has said what it charged.
            return float(response.usage.cost)
        # The name in the reply may be more exact than the one that was asked for, or one that no price list has.
        for name in (response.model_name, self._model):
            if name not in self._unlisted:
                try:
                    return float(dataclasses.replace(response, usage=used, model_name=name).cost().total_price)
                except LookupError:
                    self._unlisted.add(name)
                except ValueError:  # The counts contradict each other.
                    pass
        return None


def _estimate(prompt: Prompt, reply_chars: int, reported: RequestUsage) -> RequestUsage:
    """Usage comes at the end of a stream, so one that was cut tells of its input at most. It is paid for even so."""
    asked = len(prompt.system or "") + sum(map(weight, prompt.messages))
    asked += sum(len(tool.description) + len(repr(tool.parameters)) for tool in prompt.tools)
    return RequestUsage(
        input_tokens=reported.input_tokens or asked // CHARS_PER_TOKEN,
        cache_read_tokens=reported.cache_read_tokens,
        cache_write_tokens=reported.cache_write_tokens,
        output_tokens=max(reported.output_tokens, reply_chars // CHARS_PER_TOKEN),
    )
