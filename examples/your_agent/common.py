"""What any agent framework needs in order to run inside a turn. Copy it along with the example that you use."""

from collections.abc import Awaitable, Callable
from typing import Any

import openai

from pidd_serve import EffectInterrupted, TransientError, Turn
from pidd_serve.protocol.wire import text_of

REFUSED = "The user did not allow this call, and it was not run."
UNKNOWN = "This call was interrupted, and its outcome is unknown. Check before you repeat it."


async def conversation(t: Turn) -> list[Any]:
    """What the user and the assistant have said, with this turn's input last. Half answers are left out."""
    messages = [each for each in await t.history(200) if each.get("stopReason") not in ("aborted", "error")]
    said = [{"role": each["role"], "content": text_of(each["content"])} for each in messages]
    return [each for each in said if each["role"] in ("user", "assistant") and each["content"]]


async def model_step(t: Turn, name: str, call: Callable[[], Awaitable[Any]]) -> Any:
    """A replay gets the stored reply. A provider's passing trouble is retried, and the run may park meanwhile."""

    async def attempt() -> Any:
        try:
            return await call()
        except (openai.APIConnectionError, openai.RateLimitError, openai.InternalServerError) as error:
            raise TransientError(str(error)) from None

    return await t.step(name, attempt)


async def tool_effect(t: Turn, name: str, call: Callable[[], Awaitable[str]]) -> str:
    """The tool runs at most once. If a crash cuts it, the model is told so."""
    try:
        return await t.effect(name, call)
    except EffectInterrupted:
        return UNKNOWN


async def approved(t: Turn, name: str, tool: str, call_id: str, arguments: Any) -> bool:
    question = {"tool": tool, "toolCallId": call_id, "arguments": arguments}
    return await t.ask(name, question, choices=[True, False])
