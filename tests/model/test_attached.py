"""What a model is shown of attached files."""

import pytest

from pidd_serve import Turn
from pidd_serve.limits import MAX_IMAGE_BYTES
from tests.files.support import attaching
from tests.model.given import PNG, PROTOCOLS, call, image

pytestmark = pytest.mark.real


@pytest.mark.parametrize("model", PROTOCOLS)
def test_the_model_sees_an_image_and_is_told_every_path(serve, provider, runs, model):
    door = serve(model)
    files = {"dot.dat": PNG, "notes.png": b"private words", "huge.png": PNG + bytes(MAX_IMAGE_BYTES)}
    for name, data in files.items():
        door.http.put(f"/files/{name}", content=data)

    def sent():
        messages = provider.requests[-1].messages
        return [each for message in messages for each in message.images], str([message.text for message in messages])

    for content in (attaching(*files), "and now?"):
        door.say(content)
        images, text = sent()
        assert images == [("image/png", image()["data"])]
        assert all(text.count(f'"{name}"') >= 1 for name in files) and "private words" not in text
    assert runs.messages()[0]["content"] == attaching(*files)
    door.http.delete("/files/dot.dat")
    door.say("and without it?")
    assert sent()[0] == []


def test_a_function_attaches_a_file_to_the_models_answer(serve, runs):
    async def report(t: Turn) -> str:
        (t.run.work / "report.txt").write_text("made")
        await t.attach("file", "report.txt")
        return "attached"

    door = serve(tools=[report])
    assert door.turn("r", call("report"))["answer"]["files"] == ["report.txt"]
    assert door.say("and then") == "got: and then"
