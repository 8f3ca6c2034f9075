"""The turn function: keeps one agent alive between turns, and decides what follows a prompt that was cut."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from pidd_serve.door.app import App
from pidd_serve.errors import BadValueError, EffectInterrupted, StepFailed, TransientError, TurnFailed
from pidd_serve.harnesses.acp.environment import PASSWORD_VARIABLE, agent_environment
from pidd_serve.harnesses.child import Child
from pidd_serve.harnesses.commands import need_extra
from pidd_serve.harnesses.loading import lazy_module
from pidd_serve.protocol.wire import Json
from pidd_serve.turns.hook import Turns
from pidd_serve.turns.turn import Turn

if TYPE_CHECKING:
    from pidd_serve.harnesses.acp.session import AgentSession

INTERRUPTION_NOTE: Final = (
    "[Note: your work on the request below was interrupted. Commands that were running may have been stopped midway, "
    "and open permission requests went unanswered. Check what was already done, do not repeat it, and finish.]\n\n"
)


class AcpAgent:
    harness = "acp"
    runs_commands = True
    child_kinds = ("acp",)

    def __init__(self, argv: Sequence[str], *, approve: bool) -> None:
        self._argv, self._approve = argv, approve
        self._session: AgentSession | None = None

    async def __call__(self, t: Turn) -> Json:
        """No prompt can be continued. So each is an effect, and one that did not finish is followed by another."""
        session = await self._ready(t)
        if not session.resumable:
            await t.hold_if_cut()
        number = 1
        while (answer := await self._prompt(t, session, number)) is None:
            if number == 1 and session.lost:
                await _hold_once(t, *session.lost)
            number += 1
        return answer

    def warm(self) -> None:
        """Load the SDK now, for a process that forks instances."""
        lazy_module("pidd_serve.harnesses.acp.prompt").get_now()

    async def close(self) -> None:
        if self._session:
            await self._session.link.leave()

    async def _ready(self, t: Turn) -> AgentSession:
        if self._session and not await self._session.link.is_ready():
            await self._session.link.close()
            self._session = None
        # Each start is a step, so that a check of a replay starts no agent, and a failure to start is no sign that
        # the replay has diverged. The steps that are stored were for agents that have gone since.
        number = 0
        while self._session is None:
            number += 1
            await t.step(f"start-{number}", self._start, t)
        return self._session

    async def _start(self, t: Turn) -> None:
        env = agent_environment(t.secrets.program_environment(), approve=self._approve)
        secrets = t.secrets.including(env[PASSWORD_VARIABLE])
        child = Child(t, self._argv, env, secrets, kind="acp")
        try:
            # The SDK takes about as long to load as an agent does to start, so the two go side by side.
            await lazy_module("pidd_serve.harnesses.acp.prompt").get()
        except BaseException:
            await child.close()
            raise
        from pidd_serve.harnesses.acp.session import open_session

        self._session = await open_session(t.run, child, env, secrets)

    async def _prompt(self, t: Turn, session: AgentSession, number: int) -> Json | None:
        """The answer, or None if an earlier pass sent this prompt and got none."""
        from pidd_serve.harnesses.acp.prompt import AgentPrompt

        name = f"prompt-{number}"
        prompt = AgentPrompt(t, session, name, approve=self._approve, note=INTERRUPTION_NOTE if number > 1 else None)
        try:
            answer: Json = await t.effect(name, prompt.run)
        except EffectInterrupted:
            return None
        except StepFailed:
            if prompt.error is None:
                return None
            if isinstance(prompt.error, TransientError | TurnFailed | BadValueError):
                raise prompt.error from None
            raise
        return answer


async def _hold_once(t: Turn, session_id: str, why: str) -> None:
    """Without its session the agent cannot know what it has done, so only a person may send the input again."""
    first_time = False

    async def notice() -> None:
        nonlocal first_time
        await t.hold_if_cut()
        first_time = True

    await t.step(f"lost-{session_id}", notice)
    if first_time:
        held = EffectInterrupted("prompt-1")
        held.message = (
            f"The turn was cut, and the agent's session could not be resumed: {why} "
            "Check what it had done. Resuming the turn sends the input to a new session."
        )
        raise held


def acp_app(argv: Sequence[str], *, approve: bool) -> App:
    need_extra("--acp", "acp", "acp")
    return App(Turns(AcpAgent(argv, approve=approve), replay=True))
