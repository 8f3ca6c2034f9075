"""The harness that runs when no other is named. It is for trying the door out."""

from pidd_serve.door.app import App
from pidd_serve.turns.hook import Turns
from pidd_serve.turns.turn import Turn


async def echo(t: Turn) -> str:
    answer = f"echo: {t.text}"
    t.stream(answer)
    return answer


def echo_app() -> App:
    return App(Turns(echo, replay=True, harness="echo"))
