"""One turn, or one sub-agent: the model replies, its tools run, and so on until it gives its answer."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, NamedTuple

from pidd_serve.errors import StepFailed, TurnFailed
from pidd_serve.harnesses.model.conversation import Conversation
from pidd_serve.harnesses.model.exchange import Reply
from pidd_serve.harnesses.model.limits import MAX_OUTPUT_TRIES
from pidd_serve.harnesses.model.models import Models
from pidd_serve.harnesses.model.repair import user_message
from pidd_serve.harnesses.model.scoped_turn import scopes_of
from pidd_serve.harnesses.model.sub_agent import PrivateJournal
from pidd_serve.harnesses.model.tool_use import ToolUse
from pidd_serve.harnesses.model.toolbox import Toolbox
from pidd_serve.harnesses.model.tools import ToolSpec
from pidd_serve.protocol.wire import Json, text_of
from pidd_serve.turns.turn import Turn

if TYPE_CHECKING:
    from pidd_serve.harnesses.model.output import Output


class Setup(NamedTuple):
    models: Models
    toolbox: Toolbox
    system: str | None
    approve: bool
    max_steps: int


class Answer(NamedTuple):
    message: Json  # The model's last reply. If it called a tool, it is in the conversation already.
    verdict: Json | None  # What `Output` made of it, if a type was asked for.


class Loop:
    """Each decision is stored with the reply that led to it, and a replay follows that, whatever the settings are."""

    def __init__(self, t: Turn, setup: Setup, output: Output | None, private: PrivateJournal | None = None) -> None:
        self._t, self._setup, self._output, self._private = t, setup, output, private
        self._conversation = Conversation(t, setup.models, setup.system, private or t.run)
        self._tools = ToolUse(t, setup.toolbox, self._note_appended, approve=setup.approve)

    async def run(self) -> Answer:
        t, own, misses = self._t, self._conversation.own, 0
        for number in itertools.count(1):
            step = await t.step(f"model-{number}", self._call_model, number)
            message, plans, verdict = step["message"], step["plans"], step.get("output")
            fault = verdict and verdict.get("fault")
            if not plans and not fault:
                break
            if self._private:
                self._private.notes = step.get("notes", {})
            own.entries.add(await t.append_message(f"reply-{number}", message))
            for index, (block, plan) in enumerate(zip(_calls(message["content"]).values(), plans, strict=True), 1):
                own.entries.add(await self._tools.carry_out(f"{number}.{index}", block, plan))
            if verdict and not fault:
                break
            if not plans:
                correction = {**user_message(f"[{fault}]"), "internal": True}
                own.entries.add(await t.append_message(f"retry-{number}", correction))
            if fault and (misses := misses + 1) % MAX_OUTPUT_TRIES == 0:
                said = f"The model has given {misses} answers that do not fit the output type. The last: {fault}"
                await self._stop_until_resumed(number, "bad_output", said)
            elif step.get("atLimit", number % self._setup.max_steps == 0):  # 0.1.0 did not store it.
                said = f"The turn has made {number} model calls, and --max-steps is {self._setup.max_steps}."
                await self._stop_until_resumed(number, "max_steps", said)
            own.inputs += [steer.content for steer in await t.steers()]
        return Answer(message, verdict)

    def _note_appended(self, id: int) -> None:
        """A function's message is part of this turn. It goes in the run's journal, which a sub-agent does not read."""
        if not self._private:
            self._conversation.own.entries.add(id)

    async def _call_model(self, number: int) -> Json:
        """The reply, and a plan for each call in it."""
        await self._setup.models.budget.check_tokens(self._t.run)
        tools = await self._setup.toolbox.offered(self._t)
        if self._output:
            final = self._output.tool(taken=tools)
            tools = tools | {final.name: final}
        model, reply = await self._conversation.reply([*tools.values()])
        plans = {
            place: await self._tools.plan(f"{number}.{index}", block, tools, reply.unreadable.get(place))
            for index, (place, block) in enumerate(_calls(reply.content).items(), 1)
        }
        verdict = self._output and _judge(self._output, final, reply, plans)
        return {
            "message": reply.message(model),
            "plans": [*plans.values()],
            "atLimit": number % self._setup.max_steps == 0,
            **_filled({"output": verdict, "notes": self._private and self._private.notes}),
        }

    async def _stop_until_resumed(self, number: int, reason: str, message: str) -> None:
        """A step's failure stands until `/resume` forgets it. So this fails every pass before that, and none after."""
        t = self._t
        key = " ".join(("model.stopped", t.request_id, *scopes_of(t)))  # Pruning knows it by its first two words.
        try:
            await t.step(f"limit-{number}", _go_on_if_stopped_before, t, key, number)
        except StepFailed as failure:
            await t.run.remember(key, number)
            raise TurnFailed(reason, f"{message} Resume it to allow as many again.") from failure


async def _go_on_if_stopped_before(t: Turn, key: str, number: int) -> None:
    if (await t.run.recall(key) or 0) < number:
        raise RuntimeError("The turn has made as many model calls as it may.")


def _judge(output: Output, final: ToolSpec, reply: Reply, plans: dict[int, Json]) -> Json | None:
    """The verdict on the answer in a reply, or None if it has none. The plan of an answer that fails is replaced."""
    if not plans:
        read = output.read_text(text_of(reply.content))
        return read if "value" in read else {"fault": f"{read['fault']} Call {final.name} with your answer."}
    verdict = None
    for place, block in _calls(reply.content).items():
        if block["name"] != final.name:
            continue
        if len(plans) > 1:  # It would report on calls that may yet fail or be refused.
            verdict = {"fault": f"Call {final.name} once and alone, after you have read the other results."}
        else:
            verdict = plans[place] if "fault" in plans[place] else output.read_arguments(block["arguments"])
        if "fault" in verdict:
            plans[place] = verdict
    return verdict


def _calls(content: list[Json]) -> dict[int, Json]:
    """The tool calls among some blocks, by their places there."""
    return {place: block for place, block in enumerate(content) if block["type"] == "toolCall"}


def _filled(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
