"""Reading `--mcp` and `mcpServers` files."""

import json

import pytest

from pidd_serve.errors import UsageError
from pidd_serve.harnesses.model.mcp_config import Endpoint, server_configs
from tests.model.mcp_given import config_file

pytestmark = pytest.mark.real

URL, SECRET = "https://example.com/mcp", "s3cret-0123456789abcdef"


def only(path):
    (server,) = server_configs([], [path])
    return server.target


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"mcpServers": {"a": {"url": URL}}, "theme": "dark"}),
        "\ufeff" + json.dumps({"mcpServers": {"a": {"type": "streamable-http", "url": f" {URL} "}}}, indent="\t"),
        json.dumps({"servers": {"a": {"type": "HTTP", "serverUrl": URL, "headers": None}}}),
        f'// Ours\r\n{{"mcpServers": {{\r\n/* "b": 1, */ "a": {{"httpUrl": "{URL}", // Its address\r\n}},}}}}\r\n',
        json.dumps({"mcpServers": {"a": {"url": "${env:SITE}/${UNSET:-mcp}"}, "b": {"enabled": False}}}),
    ],
)
def test_a_file_reads_the_same_as_each_client_or_editor_saves_it(tmp_path, monkeypatch, text):
    monkeypatch.setenv("SITE", "https://example.com")
    (tmp_path / "f").write_bytes(text.encode())
    assert only(tmp_path / "f") == Endpoint(URL)


def test_a_program_is_found_and_its_arguments_are_not_read_by_a_shell(tmp_path):
    (tmp_path / "my server").touch(0o755)
    args = ["$HOME", "a,]", "// b", 8080]
    program = only(config_file(tmp_path, a={"command": "./my server", "args": args, "cwd": str(tmp_path)}))
    assert (program.argv, program.cwd) == ([str(tmp_path / "my server"), "$HOME", "a,]", "// b", "8080"], tmp_path)
    program = only(config_file(tmp_path, a={"command": "my server", "env": {"PATH": str(tmp_path), "DEBUG": True}}))
    assert (program.argv, program.env["DEBUG"]) == ([str(tmp_path / "my server")], "true")
    own = {"command": "sh", "args": ["-c", "echo ${OWN}"], "env": {"OWN": "x"}}
    assert only(config_file(tmp_path, a=own)).argv[1:] == own["args"]
    assert only(config_file(tmp_path, a={"command": "sh -c true"})).argv == ["sh", "-c", "true"]


def test_a_later_file_overrides_a_server_and_its_tools_can_be_chosen(tmp_path):
    first = config_file(tmp_path, a={"command": "missing"}).rename(tmp_path / "first")
    second = config_file(tmp_path, a={"url": URL, "includeTools": ["x", "y"], "excludeTools": ["y"]})
    (server,) = server_configs([], [first, second])
    assert [*filter(server.offers, "xyz")] == ["x"] and server.files() == [str(second)]


def test_the_secrets_in_an_address_and_its_headers_are_known():
    endpoint = Endpoint("https://me:p%40ss@example.com/?apiKey=q&team=t", {"X-Api-Key": "k", "Accept-Language": "en"})
    assert {*endpoint.secrets()} == {"k", "q", "p%40ss", "p@ss", "bWU6cEBzcw=="} and endpoint.shown == "example.com"


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        (SECRET, "must be an object"),
        ({}, "either"),
        ({"command": "sh", "url": URL}, "either"),
        ({"command": "no-such-program", "args": [SECRET]}, "'no-such-program', which is not on PATH"),
        ({"command": "sh", "args": SECRET}, 'a list as its "args"'),
        ({"command": "sh", "env": {"A": [SECRET]}}, 'text in its "env"'),
        ({"command": "sh", "env": {f"A={SECRET}": ""}}, "no variable can have"),
        ({"command": "sh", "cwd": "/no/such"}, "no directory"),
        ({"command": "sh", "envFile": ".env"}, "not read"),
        ({"command": "sh", "disabled": "false"}, "true or false"),
        ({"url": f"example.com/{SECRET}"}, "an address such as"),
        ({"url": URL, "type": "ws"}, "stdio, http or sse"),
        ({"url": URL, "headers": {"A": f"{SECRET}\nB: c"}}, "the header 'A'"),
        ({"url": URL, "headers": {"A": "${UNSET}"}}, r"\$\{UNSET\}"),
        ({"url": URL, "headers": {"A": "${input:api-key}"}}, r"\$\{input:api-key\}"),
    ],
)
def test_a_bad_server_is_refused_by_name_and_no_value_is_quoted(tmp_path, entry, complaint):
    with pytest.raises(UsageError, match=f"the server 'shop' .*{complaint}") as refusal:
        only(config_file(tmp_path, shop=entry))
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (None, "No such file"),
        (b"", "not valid JSON"),
        (b'/* a\nb */ {"mcpServers": {]}', "line 2 column 22"),
        (b'{"shop": {"command": "sh"}}', "must have the form"),
        (b'{"mcpServers": {"a": {}, "a": {}}}', "'a' twice"),
        ("{}".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, data, complaint):
    if data is not None:
        (tmp_path / "f").write_bytes(data)
    with pytest.raises(UsageError, match=complaint):
        only(tmp_path / "f")


@pytest.mark.parametrize("address", ["ws://example.com", "http://", "http://example.com:port/", "https://a b"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(UsageError, match="--mcp needs an address"):
        server_configs([address], [])
