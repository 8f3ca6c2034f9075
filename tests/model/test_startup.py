"""What is checked, and what is not loaded, before the first model call."""

import importlib.util

import pytest

from pidd_serve import ModelAgent, UsageError
from pidd_serve.harnesses.model.catalog import PROVIDERS, choices
from pidd_serve.harnesses.model.from_flags import model_app
from tests.harnesses.support import start
from tests.model.given import ANTHROPIC, CHAT, KEY
from tests.support import cli

pytestmark = pytest.mark.real


@pytest.fixture
def no_keys(monkeypatch):
    for needs in PROVIDERS.values():
        for name in filter(None, (*needs.keys, needs.url)):
            monkeypatch.delenv(name, raising=False)


def test_a_missing_key_is_one_line_and_exit_2(no_keys, tmp_path):
    done = cli("run", tmp_path / "run", "--model", "anthropic:some-model")
    assert done.returncode == 2 and "Set ANTHROPIC_API_KEY" in done.stderr and done.stderr.count("\n") == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("key", [f"{KEY}\n{KEY}", f"{KEY}\u2026"])
def test_a_key_that_no_header_can_hold_is_refused_unquoted(monkeypatch, key):
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    with pytest.raises(UsageError, match="ANTHROPIC_API_KEY has a line break") as raised:
        ModelAgent(ANTHROPIC)
    assert KEY not in raised.value.message


LOCAL = {"model": [CHAT], "base_url": "http://127.0.0.1:1/v1"}


@pytest.mark.parametrize(
    ("given", "remedy"),
    [
        ({"model": ["gpt"]}, "PROVIDER:NAME"),
        ({"model": ["opnai:gpt"]}, "usual providers are .*openai"),
        ({"model": [CHAT]}, "Set OPENAI_API_KEY, or give --base-url"),
        ({"model": ["ollama:x"]}, "OLLAMA_BASE_URL"),
        ({**LOCAL, "model": [CHAT, ANTHROPIC]}, "Set ANTHROPIC_API_KEY"),
        ({**LOCAL, "model": ["deepseek:x"]}, "openai-chat:NAME"),
        ({**LOCAL, "base_url": "localhost:8080"}, "http or https URL"),
        ({**LOCAL, "system": "@no-such-file"}, "Check the path"),
        ({**LOCAL, "mcp": ["no-such-program --stdio"]}, "not on PATH"),
        ({**LOCAL, "tools": ["web"]}, "'files', 'bash', 'ask'"),
        ({**LOCAL, "tools": [lambda: 1]}, "made with def"),
        ({**LOCAL, "tools": [cli, cli]}, "Rename one"),
        ({**LOCAL, "max_steps": 0}, "above 0"),
        ({**LOCAL, "max_cost": 0}, "max_cost must be a number above 0"),
        ({**LOCAL, "max_cost": float("nan")}, "max_cost must be a number above 0"),
        ({**LOCAL, "silence_timeout": "60"}, "silence_timeout must be a number above 0"),
        ({**LOCAL, "approve": False}, "'always' or 'never'"),
    ],
)
def test_a_setting_that_cannot_work_names_its_remedy(no_keys, given, remedy):
    with pytest.raises(UsageError, match=remedy) as raised:
        model_app(given)
    assert "\n" not in raised.value.message


@pytest.mark.parametrize(("absent", "remedy"), [("pydantic_ai", r"\.\[model\]"), ("anthropic", r"slim\[anthropic\]")])
def test_a_missing_extra_says_what_to_install(monkeypatch, absent, remedy):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == absent else name)
    with pytest.raises(UsageError, match=remedy):
        ModelAgent(ANTHROPIC)


@pytest.mark.parametrize("name", [name for name, needs in PROVIDERS.items() if needs.module in ("openai", "anthropic")])
def test_the_table_of_providers_agrees_with_the_library(no_keys, monkeypatch, name):
    import httpx2
    from pydantic_ai.providers import infer_provider_class

    from pidd_serve.harnesses.model.provider import Provider

    needs = PROVIDERS[name]
    assert infer_provider_class(name).credential_env_vars in (needs.keys, ())
    monkeypatch.setenv(needs.keys[-1], KEY)
    (choice,) = choices([f"{name}:maker/model"], LOCAL["base_url"] if needs.url else None)
    assert Provider(choice, {}, 1, httpx2.AsyncClient())._model.client.api_key == KEY


def test_settings_as_people_save_them_work(serve, provider, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\r\n")
    monkeypatch.delenv("OPENAI_BASE_URL")
    pasted = f" {provider.url}/v1/chat/completions/"
    serve(" OpenAI-Chat: qwen:7b", base_url=pasted, settings={"temperature": 0.5}).say("hello")
    (request,) = provider.requests
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert (request.body["model"], request.body["temperature"]) == ("qwen:7b", 0.5)
    assert choices([ANTHROPIC], f"{provider.url}/v1")[0].url() == provider.url


def test_a_wake_that_calls_no_model_imports_no_sdk(runs, provider):
    assert runs.start().turn("old")["turn"]["state"] == "done"
    runs.instances[0].stop()
    flags = ("--model", CHAT, "--model", ANTHROPIC, "--tools", "files,bash,ask", "--mcp", "cat")
    door = start(runs, *flags, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert door.status()["harness"] == "model" and door.turn("old")["answer"]["text"] == "echo: hello"
    door.stop()
    imported = {line.rpartition("|")[2].strip() for line in door.log().splitlines()}
    assert "pidd_serve.harnesses.model.loop" in imported
    assert not imported & {"pydantic", "pydantic_ai", "openai", "anthropic", "mcp"}


def test_a_call_imports_no_more_of_its_sdk_than_it_uses(runs, provider):
    door = start(runs, "--model", CHAT, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert door.turn("r")["turn"]["state"] == "done"
    door.stop()
    assert "openai.types.chat" in door.log() and "openai.types.beta" not in door.log()
