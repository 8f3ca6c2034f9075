"""The harness that runs when no other is named. It is for trying the door out."""

from pidd_serve.door.app import App
from pidd_serve.protocol.attachments import file_block
from pidd_serve.protocol.wire import Json, blocks_of
from pidd_serve.turns.hook import Turns
from pidd_serve.turns.turn import Turn


async def echo(t: Turn) -> str | Json:
    answer = f"echo: {t.text}"
    t.stream(answer)
    if not t.files:
        return answer
    return {"role": "assistant", "content": [*blocks_of(answer), *map(file_block, t.files)]}


def echo_app() -> App:
    return App(Turns(echo, replay=True, harness="echo"))
