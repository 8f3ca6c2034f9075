"""Each provider's own ways: its rules, its ids, its cache and its defaults."""

import itertools
import json

import pytest

from tests.model import hosted
from tests.model.given import ANTHROPIC, CHAT, KEY, PROTOCOLS, call, exchanges, history, image, text
from tests.model.scripted import SUMMARY, Chat, objects_in

pytestmark = pytest.mark.real


@pytest.fixture
def serve_hosted(serve, provider, monkeypatch):
    """Serve a provider whose address is fixed. Its requests go to the scripted one, which applies its rules."""
    import httpx2

    transport = httpx2.AsyncHTTPTransport.handle_async_request
    monkeypatch.setenv("no_proxy", "*")

    async def to_loopback(self, request):
        request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=provider.server_port)
        return await transport(self, request)

    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", to_loopback)

    def serve_hosted(name, **options):
        model, provider.judge, provider.call_id = hosted.HOSTED[name]
        monkeypatch.setenv(f"{name.upper()}_API_KEY", KEY)
        return serve(f"{name}:{model}", **options)

    return serve_hosted


@pytest.mark.parametrize("name", hosted.HOSTED)
def test_a_hosted_provider_takes_thinking_tools_and_a_restart(serve_hosted, provider, name):
    for _ in range(2):
        door = serve_hosted(name, system="Be brief.", tools=["files"])
        assert door.say("think " + call("ls") + "\n" + call("ls")) == "got: (empty directory)"
    assert not any(request.refused for request in provider.requests)
    assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("name", ["ollama", "vllm"])
def test_a_server_of_ones_own_runs_a_tool(serve, provider, name):
    door = serve(f"{name}:qwen3", base_url=f"{provider.url}/v1", tools=["files"])
    assert door.say("think " + call("ls")) == "got: (empty directory)"


@pytest.mark.parametrize("name", ["deepseek", "openrouter"])
def test_an_image_for_a_model_that_reads_only_text_fails_only_its_turn(serve_hosted, provider, name):
    door = serve_hosted(name)
    turn = door.end([text("look"), image()])
    assert turn["reason"] == "provider_rejected" and "image" in turn["message"]
    assert door.say("never mind") == "got: never mind"
    assert provider.requests[-1].messages[0].text.startswith("look")
    before = len(provider.requests)
    assert door.say("and now") == "got: and now" and len(provider.requests) == before + 1


def test_openrouter_hides_a_full_context_in_its_metadata_and_says_what_it_charged(serve_hosted, provider, runs):
    provider.reports_usage = {"cost": 0.25}
    door = serve_hosted("openrouter", seed=history(*exchanges(15, chars=1000)))
    assert door.say("hello") == "got: hello" and SUMMARY in provider.requests[-1].messages[0].text
    assert runs.messages()[-1]["usage"]["cost"] == 0.25
    turn = door.end("x" * 30_000)
    assert turn["reason"] == "context_overflow" and "maximum context length is 5000" in turn["message"]


def test_a_limit_on_cost_is_not_passed_over_for_a_hosted_model_with_no_price(serve_hosted, provider, monkeypatch):
    monkeypatch.setitem(hosted.HOSTED, "moonshotai", ("brand-new", *hosted.HOSTED["moonshotai"][1:]))
    turn = serve_hosted("moonshotai", tools=["files"], max_cost=5).end("think " + call("ls"))
    assert (turn["reason"], len(provider.requests)) == ("max_cost", 1) and "--token-budget" in turn["message"]


def ids_in(request):
    return [id for message in request.messages for id, _, _ in message.calls]


def test_an_id_goes_back_as_it_came_wherever_the_provider_takes_it(serve, provider):
    provider.call_id = "functions.{name}:{index}"
    door = serve(tools=["files"])
    door.say(call("ls"))
    door.say(call("ls"))
    assert ids_in(provider.requests[-1]) == ["functions.ls:0"] * 2
    for model in ("openai-chat:other", *PROTOCOLS[1:]):
        serve(model, tools=["files"]).say("hello")
        first, second = ids_in(provider.requests[-1])
        assert first != second and (first == "functions.ls:0") == (model != ANTHROPIC)
    assert not any(request.refused for request in provider.requests)


@pytest.mark.parametrize("call_id", ["call_{index}", "functions.{name}:{index}"])
def test_calls_that_share_an_index_both_run(serve, provider, runs, call_id):
    provider.call_id = call_id
    script = "\n".join(call("write", path=name, content=name).replace("call", "twins") for name in "ab")
    serve(tools=["files"]).say(script)
    assert [(runs.dir / "work" / name).read_text() for name in "ab"] == ["a", "b"]


def test_calls_with_one_index_and_no_ids_both_run(serve, provider, runs, monkeypatch):

    send = Chat.call
    monkeypatch.setattr(Chat, "call", lambda self, index, id, *rest: send(self, 0, None, *rest))
    serve(tools=["files"]).say("\n".join(call("write", path=name, content=name) for name in "ab"))
    assert [(runs.dir / "work" / name).read_text() for name in "ab"] == ["a", "b"]


def cached_form(request):
    """What Anthropic's cache goes by, in its order: the settings, the tools, the system prompt, then each block."""
    body = json.loads(json.dumps(request.body))
    for each in list(objects_in(body)):
        each.pop("cache_control", None)
    blocks = [(message["role"], block) for message in body.pop("messages") for block in message["content"]]
    return [json.dumps(each) for each in (body, *blocks)]


def test_each_request_to_anthropic_is_cached_and_starts_with_the_one_before(serve, provider, runs):
    def deploy():
        return serve("anthropic:claude-sonnet-5-5", system="Be brief.", tools=["files", "ask"], failures=1)

    door = deploy()
    provider.scripts = ["think " + call("write", path="f", content="é"), call("ls") + "\n" + call("read", path="f")]
    door.say([text("look"), image()])
    provider.scripts = ["cut", "empty", "status 529 0", "status 401"]
    assert door.end("fails")["state"] == "failed"
    provider.scripts = ["status 401"]
    door.end("fails too")
    provider.scripts = []
    stream = door.events()
    door.submit("aborted", "think hang")
    stream.until_text("half an ")
    stream.close()
    door.post("/abort")
    door.submit("asks", "think " + call("ask_user", question="Which?"))
    ask = door.until_ask()
    door.submit("steer", "change of plan", whenBusy="steer")
    door = deploy()
    door.post("/answer", id=ask["id"], answer="this")
    door.until_state("asks", "done")
    deploy().say("last")

    forms = [*map(cached_form, provider.requests)]
    assert len(forms) > 10 and not any(request.refused for request in provider.requests)
    for before, after in itertools.pairwise(forms):
        assert after[: len(before)] == before
    for request in provider.requests:
        assert "cache_control" in request.body["system"][-1] and "cache_control" in request.body["tools"][-1]
        assert "cache_control" in request.body or "cache_control" in request.body["messages"][-1]["content"][-1]


def test_a_thinking_model_is_asked_for_summaries_and_streamed_arguments_unless_the_user_says_no(serve, provider):
    serve("anthropic:claude-sonnet-5-5", tools=["files"]).say("hello")
    body = provider.requests[-1].body
    assert body["thinking"]["display"] == "summarized" and all(tool["eager_input_streaming"] for tool in body["tools"])
    off = {"cache": False, "thinking_summary": False, "anthropic_eager_input_streaming": False}
    serve("anthropic:claude-sonnet-5-5", tools=["files"], settings=off).say("hello")
    assert not any(word in str(provider.requests[-1].body) for word in ("cache_control", "summarized", "eager"))
    serve(CHAT, tools=["files"]).say("hello")
    assert provider.requests[-1].body.keys() <= {
        "model",
        "messages",
        "tools",
        "tool_choice",
        "stream",
        "stream_options",
    }


@pytest.mark.parametrize(
    ("model", "word", "complaint"),
    [
        (
            "openai:gpt-6.1-sol",
            "'summary': 'auto'",
            "Your organization must be verified to generate reasoning summaries.",
        ),
        (ANTHROPIC, "eager_input_streaming", "tools.0.custom.eager_input_streaming: Extra inputs are not permitted"),
        (ANTHROPIC, "cache_control", "cache_control: Extra inputs are not permitted"),
    ],
)
def test_a_default_that_the_server_refuses_is_dropped(serve, provider, model, word, complaint):
    provider.judge = lambda request: hosted.error(400, complaint) if word in str(request.body) else None
    door = serve(model, tools=["files"])
    assert door.say("one") == "got: one" and door.say("two") == "got: two"
    assert [bool(request.refused) for request in provider.requests] == [True, False, False]
