"""A model's tools, as a customer with a chat token meets them."""

import pytest

from pidd_serve import make_token
from tests.door.scoped import ROOT
from tests.model.given import CHAT, call
from tests.model.scripted import THOUGHT
from tests.support import Client

pytestmark = pytest.mark.real


def test_a_customer_answers_the_models_question_but_cannot_approve_its_call(runs, provider):
    (token_file := runs.root / "token").touch(0o600)
    token_file.write_text(ROOT)
    runs.app(f"""
        from pidd_serve import ModelAgent, Tool, Turn

        async def refund(t: Turn, cents: int) -> str:
            return "refunded for " + t.by

        app = App(Turns(ModelAgent({CHAT!r}, tools=["ask", Tool(refund, approve=True)]), replay=True))
    """)
    door = runs.start("--token-file", token_file, token=ROOT)
    chat = Client(door.address, make_token(ROOT, run="run", scope="chat", subject="ada"))
    with chat.http:
        chat.submit("r1", "think " + call("ask_user", question="Which card?"))
        chat.post("/answer", id=chat.until_ask()["id"], answer="visa").raise_for_status()
        chat.until_state("r1", "done")
        chat.submit("r2", call("refund", cents=500))
        approval = door.until_ask()["id"]
        assert (chat.status()["asks"], chat.post("/answer", id=approval, answer=True).status_code) == ([], 403)
        door.post("/answer", id=approval, answer=True)
        chat.until_state("r2", "done")
        assert chat.request("r2")["answer"]["text"] == "got: refunded for ada"
        assert [THOUGHT in client.http.get("/entries").text for client in (door, chat)] == [True, False]
