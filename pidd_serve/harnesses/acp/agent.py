"""The turn function: keeps one agent alive between turns, and decides what follows a prompt that was cut."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from pidd_serve.access.secrets import new_secret
from pidd_serve.door.app import App
from pidd_serve.errors import BadValueError, EffectInterrupted, StepFailed, TransientError, TurnFailed
from pidd_serve.harnesses.child import Child, unless_stopped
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

# `opencode acp` also serves its whole HTTP API on loopback, to anybody, unless this is set.
_PASSWORD_VARIABLE: Final = "OPENCODE_SERVER_PASSWORD"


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

    async def close(self) -> None:
        if self._session:
            await self._session.link.leave()

    async def _ready(self, t: Turn) -> AgentSession:
        if self._session and not await self._session.link.is_ready():
            await self._session.link.close()
            self._session = None
        if self._session is None:
            self._session = await self._start(t)
        return self._session

    async def _start(self, t: Turn) -> AgentSession:
        env = t.secrets.program_environment()
        env[_PASSWORD_VARIABLE] = env.get(_PASSWORD_VARIABLE) or new_secret()
        secrets = t.secrets.including(env[_PASSWORD_VARIABLE])
        child = Child(t, self._argv, env, secrets, kind="acp")
        try:
            # The SDK takes about as long to load as an agent does to start, so the two go side by side.
            await lazy_module("pidd_serve.harnesses.acp.prompt").get()
        except BaseException:
            await child.close()
            raise
        from pidd_serve.harnesses.acp.session import open_session

        return await open_session(t.run, child, secrets)

    async def _prompt(self, t: Turn, session: AgentSession, number: int) -> Json | None:
        """The answer, or None if an earlier pass sent this prompt and got none."""
        from pidd_serve.harnesses.acp.prompt import AgentPrompt

        raised: list[Exception] = []

        async def send() -> Json:
            try:
                prompt = AgentPrompt(t, session, f"prompt-{number}", approve=self._approve)
                return await unless_stopped(t, prompt.run(INTERRUPTION_NOTE if number > 1 else None))
            except Exception as error:
                raised.append(error)
                raise

        try:
            answer: Json = await t.effect(f"prompt-{number}", send)
        except EffectInterrupted:
            return None
        except StepFailed as failure:
            if not raised:
                return None
            if isinstance(raised[0], TransientError | TurnFailed | BadValueError):
                raise raised[0] from None
            raise failure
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
