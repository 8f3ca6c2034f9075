"""What a command and a coding agent are given of attached files."""

import base64

import pytest

from pidd_serve.harnesses.attachments import file_note
from pidd_serve.harnesses.exec import exec_app
from tests.files.support import PNG, attaching
from tests.harnesses.support import answer, served


def test_a_command_reads_each_path_after_the_text(runs):
    with served(runs, exec_app(["cat"], replay=False)) as door:
        door.http.put("/files/a b", content="x")
        assert answer(door, "r", attaching("a b")) == 'see\nAttached file, in the working directory: "a b"'


@pytest.mark.real
@pytest.mark.parametrize("can", [["images"], []])
def test_an_agent_is_told_each_path_and_sees_an_image_if_it_can(runs, can):
    from tests.harnesses.acp_support import agent, received

    with agent(runs, *can) as door:
        door.http.put("/files/dot", content=PNG)
        answer(door, "r", attaching("dot"))
    image = {"type": "image", "data": base64.b64encode(PNG).decode(), "mimeType": "image/png"}
    texts = [{"type": "text", "text": text} for text in ("see", file_note("dot"))]
    assert received(runs, "session/prompt")[0]["prompt"] == texts + [image] * len(can)
