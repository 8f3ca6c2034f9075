"""A model agent in a host's template."""

import pytest

from tests.host.hosts import Host

pytestmark = pytest.mark.real

# The hook is a plain function, so nothing but the import says that there is an agent.
WRAPPED = """
from pidd_serve import ModelAgent

agent = ModelAgent("openai-chat:scripted")

async def turn(t):
    note("loaded", "openai" in sys.modules)
    return await agent(t)

async def on_open(run):
    if run.id == "own-key":
        os.environ["OPENAI_API_KEY"] = "the-key-of-one-customer"

app = App(hook=Turns(turn, replay=True), on_open=on_open)
"""


def test_instances_are_forked_with_the_sdk_loaded_and_each_uses_its_own_key(runs, provider):
    env = {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "the-key-of-the-host"}
    host = Host(runs.app(WRAPPED), env=env)
    for name in ("first", "own-key", "last"):
        assert host.run(name).turn("r1")["turn"]["state"] == "done"
    keys = [request.headers["authorization"].removeprefix("Bearer the-key-of-") for request in provider.requests]
    assert keys == ["the-host", "one-customer", "the-host"]
    assert runs.notes("loaded") == ["True"] * 3
    assert "each instance imports the app" not in host.log()
