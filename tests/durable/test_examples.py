"""The three examples as processes, killed in a model call, in a tool and during an approval."""

import importlib.util
import subprocess
import sys

import pytest

from pidd_serve import make_token
from tests.door.scoped import ROOT as ROOT_TOKEN
from tests.model.given import call
from tests.model.scripted import THOUGHT
from tests.support import Client, until
from tests.support.instances import clean_env
from tests.support.tools import ROOT, missing

pytestmark = pytest.mark.real

EXAMPLES = ROOT / "examples/your_agent"
NEEDS = {"with_pydantic_ai": "pydantic_ai", "with_openai_agents": "agents", "with_langgraph": "langgraph"}
NO_TRACING = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}

APP = """
    sys.path.insert(0, {examples!r})
    import shop

    async def find(order):
        note("find", order)
        return "found"

    async def pay(order, cents):
        await gate("pay")
        return "paid"

    shop.find, shop.pay = find, pay
    from {name} import app
"""


def need(*names):
    for name in names:
        if importlib.util.find_spec(NEEDS[name]) is None:
            missing(NEEDS[name])


def test_the_examples_check_out():
    need(*NEEDS)
    done = subprocess.run([sys.executable, EXAMPLES / "check.py"], capture_output=True, text=True, env=clean_env())
    assert done.returncode == 0 and done.stdout.count("Refunded") == 3, done.stderr


@pytest.mark.timeout(240)
@pytest.mark.parametrize("name", NEEDS)
def test_a_kill_in_a_model_call_an_approval_or_a_tool_repeats_no_tool(runs, provider, name):
    need(name)
    runs.app(APP.format(examples=str(EXAMPLES), name=name))
    provider.scripts = [call("look_up", order=7), "hang", call("refund", order=7, cents=5)]

    def restarted(door):
        door.kill()
        return runs.start(env=NO_TRACING)

    door = runs.start(env=NO_TRACING)
    door.submit("r", "help")
    until(lambda: len(provider.requests) == 2, "the second model call hangs")
    door = restarted(door)
    ask = door.until_ask()
    door = restarted(door)
    assert door.until_ask() == ask and not runs.notes("pay")
    door.post("/answer", id=ask["id"], answer=True)
    runs.reached("pay")
    door = restarted(door)
    assert "outcome is unknown" in door.turn("r", "help")["answer"]["text"]
    assert (runs.notes("find"), len(runs.notes("pay")), len(provider.requests)) == (["7"], 1, 4)
    assert name != "with_pydantic_ai" or runs.messages()[-2]["outcome"] == "interrupted"


def test_a_host_forks_the_agent_and_a_run_parks_on_its_approval(runs, provider):
    need("with_pydantic_ai")
    runs.app(APP.format(examples=str(EXAMPLES), name="with_pydantic_ai")).open_gate("pay")
    host = runs.start("--park-threshold", "0.1", command="host", dir=runs.root / "host")
    host.http.headers["Authorization"] = f"Bearer {(runs.root / 'host/token').read_text().strip()}"
    for name in ("a", "b"):
        host.post(f"/runs/{name}/submit", requestId="r", content=call("refund", order=7, cents=5))

    def parked():
        return [(run["state"], run["live"]) for run in host.http.get("/runs").json()["runs"]] == [("asking", False)] * 2

    until(parked, "both runs are parked")
    for ask in host.http.get("/asks").json()["asks"]:
        host.post(f"/runs/{ask['run']}/answer", id=ask["id"], answer=True)
        reply = host.post(
            f"/runs/{ask['run']}/submit", requestId="r", content=call("refund", order=7, cents=5), wait=True
        )
        assert reply.json()["answer"]["text"] == "got: paid"
    assert (len(runs.notes("pay")), len(provider.requests)) == (2, 4)
    assert "its import leaves" not in host.log()


def test_a_chat_token_sees_no_thinking_tool_or_approval(runs, provider):
    need("with_pydantic_ai")
    runs.app(APP.format(examples=str(EXAMPLES), name="with_pydantic_ai")).open_gate("pay")
    (token_file := runs.root / "token").touch(0o600)
    token_file.write_text(ROOT_TOKEN)
    provider.scripts = ["think " + call("refund", order=7, cents=5), "say all done"]
    door = runs.start("--token-file", token_file, token=ROOT_TOKEN)
    chat = Client(door.address, make_token(ROOT_TOKEN, run="run", scope="chat"))
    with chat.http:
        chat.submit("r", "help")
        approval = door.until_ask()["id"]
        assert (chat.status()["asks"], chat.post("/answer", id=approval, answer=True).status_code) == ([], 403)
        door.post("/answer", id=approval, answer=True)
        assert chat.turn("r", "help")["answer"]["text"] == "all done"
        for words in (THOUGHT, "refund", "paid"):
            assert [words in client.http.get("/entries").text for client in (door, chat)] == [True, False]
