"""Tokens, other sites' pages, and CORS."""

import os

import pytest

from pidd_serve import App, UsageError, serve_run
from pidd_serve.access.token_files import read_token
from pidd_serve.http.routes import ROUTES
from tests.door.puppet import Puppet, outcome
from tests.support import Client

TOKEN = "correct-horse-battery-staple"
BODY = '{"requestId": "r1", "content": "hi"}'
SITE = "https://app.example.com"


def token_file(tmp_path, data, mode=0o600):
    path = tmp_path / "token"
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    path.chmod(mode)
    return path


def test_a_token_guards_every_route_but_the_console(runs, serve, caplog):
    door = serve(token=TOKEN)
    with Client(door.address).http as stranger:
        for path, route in ROUTES.items():
            reply = stranger.request(route.method, path, content=BODY)
            if path == "/":
                assert (reply.status_code, TOKEN in reply.text) == (200, False)
            else:
                assert (outcome(reply), reply.headers["www-authenticate"]) == ((401, "UNAUTHORIZED", None), "Bearer")
        others = [("POST", "/"), ("GET", "/nowhere"), ("OPTIONS", "/status"), ("GET", f"/status?token={TOKEN}")]
        assert [stranger.request(*each).status_code for each in others] == [401] * 4
        for wrong in (TOKEN, f"Basic {TOKEN}", "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", b"Bearer \xff"):
            reply = stranger.post("/submit", content=BODY, headers={"Authorization": wrong})
            assert (reply.status_code, TOKEN[:-1] in reply.text) == (401, False)
        assert runs.entries() == []
        assert stranger.post("/submit", content=BODY, headers={"Authorization": f"bearer  {TOKEN}"}).is_success
    assert TOKEN not in caplog.text + str(runs.entries()) + str(runs.record())


@pytest.mark.parametrize("data", [b"abc", b"abc\n", b" \tabc \r\n\r\n", b"\xef\xbb\xbfabc\r\n", "abc\xa0".encode()])
def test_a_token_file_is_read_however_it_was_saved(tmp_path, data):
    assert read_token(token_file(tmp_path, data, 0o400)) == "abc"


def test_a_token_file_that_cannot_be_used_is_refused_without_showing_it(tmp_path):
    for data, mode, cause in (
        (b"secret", 0o640, "chmod 600"),
        (b"secret", 0o604, "chmod 600"),
        (b" \n", 0o600, "is empty"),
        (b"secret\nsecret secret\n", 0o600, "one token a line"),
        (b"secret\n" * 10000, 0o600, "over 65536 bytes"),
        ("secret".encode("utf-16"), 0o600, "UTF-8"),
        (b"secret" * 1000, 0o600, "4096"),
    ):
        with pytest.raises(UsageError, match=cause) as refusal:
            read_token(token_file(tmp_path, data, mode))
        assert "secret" not in refusal.value.message
    os.mkfifo(tmp_path / "pipe", 0o600)
    for name, cause in (("pipe", "regular file"), ("missing", "No such file"), (".", "directory")):
        with pytest.raises(UsageError, match=cause):
            read_token(tmp_path / name)


def test_a_systemd_credential_may_show_its_group_bit(tmp_path, monkeypatch):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    assert read_token(token_file(tmp_path, b"abc", 0o440)) == "abc"
    with pytest.raises(UsageError):
        read_token(token_file(tmp_path, b"abc", 0o444))


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"listen": "0.0.0.0:0"}, "--token-file"),
        ({"listen": "[::]:0"}, "--token-file"),
        ({"allow_origin": "*"}, "--token-file"),
        ({"allow_origin": "app.example.com"}, "a scheme and a host"),
    ],
)
async def test_an_unsafe_setting_is_refused_before_anything_is_made(runs, options, remedy):
    with pytest.raises(UsageError, match=remedy):
        await serve_run(runs.dir, App(Puppet()), **{"listen": "127.0.0.1:0", **options})
    assert not runs.dir.exists()


def test_a_web_page_cannot_drive_a_local_door(runs, door):
    port = int(door.address.rpartition(":")[2])
    for origin in ("https://other.example", "null", "", f"http://127.0.0.1:{port + 1}", "http://127.0.0.1", "http://["):
        reply = door.http.post("/submit", content=BODY, headers={"Origin": origin, "Content-Type": "text/plain"})
        assert (outcome(reply), "--allow-origin" in reply.json()["message"]) == ((403, "FORBIDDEN", None), True)
        assert "access-control-allow-origin" not in reply.headers
    # A name that a page has pointed at loopback is the page's own origin.
    for host in (f"other.example:{port}", "localhost.other.example", "127.0.0.1.other.example", "a@localhost"):
        for headers in ({"Host": host}, {"Host": host, "Origin": f"http://{host}"}):
            reply = door.http.get("/entries", headers=headers)
            assert (reply.status_code, "--token-file" in reply.json()["message"]) == (403, True)
    assert (runs.entries(), door.hook.heard()) == ([], [])


def test_the_doors_own_page_is_let_in_under_any_loopback_name(door):
    for host in ("127.0.0.1:8700", "localhost:8700", "LOCALHOST", "[::1]:8700", "run.localhost:1"):
        assert door.http.get("/status", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


def test_with_a_token_any_host_will_do_but_not_any_origin(serve):
    door = serve(token=TOKEN)
    proxied = {"Host": "agent.example.com"}
    assert door.http.get("/status", headers={**proxied, "Origin": "https://agent.example.com"}).status_code == 200
    assert door.http.get("/status", headers={**proxied, "Origin": SITE}).status_code == 403


@pytest.mark.parametrize("allowed", [SITE, "HTTPS://App.Example.com:443/", "*"])
def test_an_allowed_origin_can_preflight_and_read_every_reply(serve, allowed):
    door = serve(token=TOKEN, allow_origin=["http://localhost:3000", allowed])
    origin = {"Origin": SITE}
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}
    with Client(door.address).http as page:
        preflight = page.options("/submit", headers={**origin, **asking})
        refused = page.get("/status", headers=origin)
        other = page.options("/submit", headers={"Origin": "http://app.example.com", **asking})
    assert (preflight.status_code, refused.status_code, other.is_success) == (200, 401, allowed == "*")
    assert "POST" in preflight.headers["access-control-allow-methods"]
    assert preflight.headers["access-control-allow-headers"] == "authorization,content-type"
    replies = [
        preflight,
        refused,
        door.http.post("/submit", content=BODY, headers=origin),
        door.events(origin).response,
    ]
    for reply in replies:
        assert (reply.headers["access-control-allow-origin"], reply.headers["vary"]) == (SITE, "Origin")


def test_a_harness_that_runs_commands_gets_a_token_on_tcp_and_a_private_unix_socket_without(runs):
    runs.app("""
        async def turn(t):
            return "ran"

        turn.runs_commands = True
        app = App(Turns(turn, replay=False))
    """)
    door = runs.start()
    token = read_token(runs.dir / "token")
    assert (door.submit("r1").status_code, str(runs.dir / "token") in door.log()) == (401, True)
    door.http.headers["Authorization"] = f"Bearer {token}"
    assert door.turn("r1")["answer"]["text"] == "ran"
    assert (door.stop(), token in door.log()) == (0, False)

    door = runs.start("--listen", f"unix:{runs.root / 'door.sock'}")
    assert (runs.root / "door.sock").stat().st_mode & 0o777 == 0o600
    assert door.http.get("/status", headers={"Host": "anything"}).status_code == 200
    assert door.http.get("/status", headers={"Origin": SITE}).status_code == 403
