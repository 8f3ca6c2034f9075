"""Which tokens are good, for which routes, and for how long."""

import asyncio
import json
import subprocess
import time

import httpx
import jwt
import pytest

from pidd_serve import App, Turns, UnauthorizedError, UsageError, make_token
from pidd_serve.access.grants import Grant
from pidd_serve.access.token_files import tokens_for
from pidd_serve.access.tokens import Verifier
from pidd_serve.door.instance import Instance
from pidd_serve.door.spec import RunSpec
from pidd_serve.http import routes
from pidd_serve.http.app import DoorApp
from pidd_serve.http.guard import Guard
from pidd_serve.options import Options
from pidd_serve.protocol.curl import curl_command
from tests.door.puppet import Puppet
from tests.door.scoped import ROOT, signed
from tests.support import HANG_S
from tests.support.instances import cli
from tests.support.tools import CACHE, missing, need

OTHER = "other-" + "fedcba9876543210" * 2
FILES = "/files/{path}"  # What a scope may do there depends on the file. Its own tests go through them.
READING = {"/status", "/request", "/entries", "/events", "/openapi.json", "/metrics", "/schedules"}
OPEN_TO = {
    "chat": {"/submit", "/ag-ui", "/abort", "/answer", "/status", "/request", "/entries", "/events"},
    "read": READING,
    "approve": READING | {"/answer", "/resume", "/abort"},
    "signal": {"/signal"},
    "monitor": {"/metrics"},
    "root admin Chat": set(),
    "": set(),
}


def code(door, token, path="/status", method=None):
    """A POST has a body that is not JSON, so that one which is let in gets 400 and changes nothing."""
    method = method or routes.ROUTES[path].method
    headers = {} if token is None else {"Authorization": f"Bearer {token}"}
    request = door.http.build_request(method, path, headers=headers, content="{" if method == "POST" else None)
    if token is None:
        del request.headers["Authorization"]
    reply = door.http.send(request, stream=True)
    reply.close()
    return reply.status_code


def verify(token, roots=(ROOT,)):
    return Verifier(roots).verify(f"Bearer {token}".encode())


def write_tokens(runs, data):
    path = runs.root / "token"
    path.touch(0o600)
    path.write_bytes(data.encode())
    return path


def test_every_route_with_every_scope_and_every_bad_token(serve, runs):
    door = serve(token=ROOT)
    guarded = set(routes.ROUTES) - {"/", FILES}
    as_root = {path: code(door, ROOT, path) for path in guarded}
    assert set(as_root.values()) == {200, 400}
    scopes = {**OPEN_TO, "monitor  chat": OPEN_TO["chat"] | {"/metrics"}}
    for scope, allowed in scopes.items():
        for run in ("run", "*"):
            found = {path: code(door, signed(scope=scope, run=run), path) for path in guarded}
            assert found == {path: as_root[path] if path in allowed else 403 for path in guarded}, scope
    head, _, signature = signed(scope="chat").split(".")
    for refusal, token in (
        (401, None),
        (401, signed(exp=int(time.time()) - 1)),
        (401, signed(exp=None)),
        (401, signed(OTHER)),
        (401, signed(None, "none")),
        (401, f"{head}.{signed().split('.')[1]}.{signature}"),
        (403, signed(run="another")),
        (403, signed(run="ru*")),
        (403, signed(run="")),
    ):
        assert {code(door, token, path) for path in guarded} == {refusal}, token
        assert code(door, token, "/") == 200
    assert [code(door, signed(scope="chat"), path, "HEAD") for path in ("/status", "/metrics")] == [200, 403]
    assert runs.entries() == []


def test_a_route_that_names_no_scope_needs_the_root_token(serve, monkeypatch):
    monkeypatch.setitem(routes.ROUTES, "/new", routes.Route("GET", routes.status))
    door = serve(token=ROOT)
    assert [code(door, token, "/new") for token in (signed(scope=" ".join(OPEN_TO), run="*"), ROOT)] == [403, 200]


def test_the_description_names_each_routes_scopes(serve):
    paths = serve(token=ROOT).http.get("/openapi.json").json()["paths"]
    for scope, allowed in OPEN_TO.items():
        described = {
            path for path in paths for each in paths[path].values() if {"scopedToken": [scope]} in each["security"]
        }
        assert described == allowed | ({FILES} if "/status" in allowed else set())


@pytest.mark.filterwarnings("ignore:The HMAC key")
def test_a_malformed_token_is_refused_with_its_cause():
    for token, cause in (
        (signed(run=None), '"run" claim'),
        (signed(scope=None), '"scope" claim'),
        (signed(run=7), "run claim must be a string"),
        (signed(scope=["chat"]), "scope claim must be a string"),
        (signed(sub=7), "sub claim must be a string"),
        (signed(exp="soon"), "must be an integer"),
        (signed(exp=float("inf")), "must be an integer"),
        (signed(exp=int(time.time() * 1000)), "not milliseconds"),
        (signed(nbf=int(time.time()) + 600), "not yet valid"),
        (signed(algorithm="HS512"), "alg value is not allowed"),
        ("a.b.c", "cannot be used"),
        ("\xff.\0.", "cannot be used"),
    ):
        with pytest.raises(UnauthorizedError, match=cause):
            verify(token)


def test_claims_as_other_libraries_write_them_are_accepted(serve):
    door, now = serve(token=ROOT), time.time()
    for claims in ({"iat": int(now) + 30}, {"exp": now + 60.5}, {"exp": 10**400}, {"jti": "1", "iss": "shop"}):
        assert code(door, signed(**claims), "/events") == 200, claims
    no_subject = {"run": "run", "scope": "chat", "exp": int(now) + 60, "sub": None}
    assert code(door, jwt.api_jws.encode(json.dumps(no_subject).encode(), ROOT)) == 200
    assert code(door, jwt.api_jws.encode(json.dumps(no_subject | {"scope": None}).encode(), ROOT)) == 401


@pytest.mark.filterwarnings("ignore:The HMAC key")
def test_a_short_root_token_signs_nothing():
    short = ROOT[:31]
    assert verify(short, (short,)).root and verify(signed(ROOT[:32]), (ROOT[:32],)).has("read")
    with pytest.raises(UnauthorizedError):
        verify(signed(short), (short, ROOT))
    with pytest.raises(UsageError, match="32 characters"):
        make_token(short, run="run", scope="chat")


def test_a_token_is_decoded_once_and_still_expires(monkeypatch):
    decode, decoded = jwt.decode, []
    monkeypatch.setattr(jwt, "decode", lambda *args: decoded.append(args) or decode(*args))
    verifier, header = Verifier((ROOT,)), f"Bearer {signed()}".encode()
    grant = verifier.verify(header)
    assert (verifier.verify(header), len(decoded)) == (grant, 1)
    monkeypatch.setattr(time, "time", lambda: grant.expires)
    with pytest.raises(UnauthorizedError, match="expired"):
        verifier.verify(header)


def test_make_token_takes_scopes_as_people_write_them_and_names_what_is_wrong():
    for scope in ("chat read", ["read", "chat"], "chat, read", {"chat", "read"}):
        grant = verify(make_token(f"{ROOT}\r\n{OTHER}\n", run="a b", scope=scope, subject="Zoë", ttl=60))
        assert grant[:3] == (("chat", "read"), "a b", "Zoë") and 0 < grant.seconds_left() <= 61
    for name, wrong in (("scope", "root"), ("scope", ""), ("scope", None), ("run", ""), ("subject", 7), ("ttl", 0)):
        with pytest.raises(UsageError, match=f"^{name} must be"):
            make_token(ROOT, **{"run": "run", "scope": "chat", name: wrong})


def test_the_command_prints_a_token_that_the_first_root_token_signed(runs):
    path = write_tokens(runs, f"{ROOT}\n{OTHER}\n")
    done = cli("token", "--token-file", path, "--run", "demo", "--scope", "chat", "--subject", "ada")
    claims = jwt.decode(done.stdout.removesuffix("\n"), ROOT, ["HS256"])
    assert time.time() + 3400 < claims.pop("exp") <= time.time() + 3601
    assert claims == {"run": "demo", "scope": "chat", "sub": "ada"}
    done = cli("token", "--run=*", "--scope=read", "--scope=signal", "--ttl=600", env={"PIDD_TOKEN_FILE": str(path)})
    assert (grant := verify(done.stdout))[:3] == (("read", "signal"), "*", None) and grant.seconds_left() <= 601
    done = cli("token", "--token-file", path, "--run", "demo", "--scope", "admin")
    assert (done.returncode, done.stdout, "chat, read, approve" in done.stderr) == (2, "", True)


@pytest.mark.parametrize("comment", ["#", "#old", f"#{OTHER}", "# until May"])
def test_a_comment_in_a_token_file_never_becomes_a_root_token(runs, comment):
    with pytest.raises(UsageError, match="cannot hold comments"):
        tokens_for(write_tokens(runs, f"{ROOT}\n{comment}\n"))
    assert tokens_for(write_tokens(runs, f"#{ROOT}\n")) == (f"#{ROOT}",)


def test_a_token_is_rotated_with_no_client_locked_out(runs):
    path = write_tokens(runs, f"\ufeff\r\n {OTHER}\r\n\r\n{ROOT}\r\n")
    assert tokens_for(path) == (OTHER, ROOT)
    tokens = OTHER, signed(OTHER), ROOT, signed(ROOT)
    door = runs.start("--token-file", path, token=OTHER)
    assert [code(door, token) for token in tokens] == [200] * 4
    assert cli("send", runs.dir, "hello").returncode == 0
    door.stop()
    door = runs.start("--token-file", write_tokens(runs, OTHER), token=OTHER)
    assert [code(door, token) for token in tokens] == [200, 200, 401, 401]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_suggested_command_sends_the_first_token_and_has_none_among_its_arguments(runs, end):
    path = write_tokens(runs, end.join(["\ufeff", f" {OTHER}", "", ROOT]))
    stand_in = 'curl() { echo "$@"; cat; }; '
    command = stand_in + curl_command("http://localhost", path, "submit", {})
    shown = subprocess.run(["sh", "-c", command], capture_output=True, text=True).stdout
    assert shown == f"http://localhost/submit -H @- -d {{}}\nAuthorization: Bearer {OTHER}\n"


def test_the_library_is_loaded_only_once_a_scoped_token_is_seen(runs, holder):
    runs.app("""
        async def turn(t):
            return str("jwt" in sys.modules)

        app = App(Turns(turn, replay=True))
    """)
    door = runs.start("--token-file", write_tokens(runs, ROOT), token=ROOT)
    assert code(door, "wrong") == 401
    assert door.turn("r1")["answer"]["text"] == "False"
    assert holder(door, "chat").turn("r2")["answer"]["text"] == "True"


def test_streams_and_waits_end_when_their_token_expires(serve, holder, later):
    async def turn(t):
        return await t.ask("approve", "Go on?")

    door = serve(App(Turns(turn, replay=True)), token=ROOT)
    door.submit("r1")
    ask, lasting = door.until_ask(), holder(door, "read").events()
    chat = holder(door, "chat", ttl=2)
    run = {"threadId": "t", "runId": "r", "messages": [{"id": "r3", "role": "user", "content": "hi"}]}
    wait, ag_ui = later(chat.submit, "r2", wait=True), later(chat.post, "/ag-ui", **run)
    assert chat.events().until_end() == "expired"
    assert (wait.result(HANG_S).status_code, "expired" in wait.result().text) == (401, True)
    last = json.loads(ag_ui.result(HANG_S).text.rpartition("data: ")[2])
    assert (last["type"], last["code"]) == ("RUN_ERROR", "UNAUTHORIZED")
    # Their inputs stand, and other tokens' streams go on.
    assert door.status()["queued"] == 2
    door.post("/answer", id=ask["id"], answer="yes")
    assert lasting.until("message_end")


def test_a_body_that_outlasts_its_token_is_refused(serve, runs):
    door, expires = serve(token=ROOT), int(time.time()) + 2

    def body():
        yield b'{"requestId": "r1",'
        time.sleep(max(expires - time.time(), 0) + 0.01)
        yield b'"content": "late"}'

    reply = door.http.post("/submit", content=body(), headers={"Authorization": f"Bearer {signed(exp=expires)}"})
    assert (reply.status_code, runs.entries()) == (401, [])


async def test_a_front_can_hand_over_the_grant_that_it_checked(runs):
    instance = Instance(RunSpec(str(runs.dir), Options()))
    life, app = asyncio.create_task(instance.serve(App(Puppet()))), DoorApp(instance, Guard((OTHER,), ()))

    async def submit(grant):
        sent = Grant.loads(grant.dumps())
        assert sent == grant
        async with httpx.AsyncClient(transport=httpx.ASGITransport(lambda *asgi: app(*asgi, sent))) as client:
            return (await client.post("http://front/submit", json={"requestId": "r1", "content": "hi"})).status_code

    grant = verify(signed(scope="chat", sub="Zoë\r\n"))
    refused = [grant._replace(scopes=("read",)), grant._replace(run="another"), grant._replace(expires=1)]
    assert [await submit(each) for each in (*refused, grant)] == [403, 403, 401, 200]
    assert runs.data("door.input")[0]["by"] == "Zoë\r\n"
    instance.stop("drain")
    await life


@pytest.mark.real
def test_a_token_made_by_jose_is_accepted(serve, runs):
    if not (CACHE / "jose/node_modules/jose").exists():
        missing("jose, from .ci/install/tokens.sh")
    script = """
        import { SignJWT } from "jose";
        const token = await new SignJWT({ run: "run", scope: "chat" })
          .setProtectedHeader({ alg: "HS256" }).setSubject("ada").setIssuedAt().setExpirationTime("1h")
          .sign(new TextEncoder().encode(process.argv[1]));
        process.stdout.write(token);
    """
    token = subprocess.check_output(
        [need("node"), "--input-type=module", "-e", script, ROOT], cwd=CACHE / "jose", text=True
    )
    door, headers = serve(token=ROOT), {"Authorization": f"Bearer {token}"}
    assert door.http.post("/submit", json={"requestId": "r1", "content": "hi"}, headers=headers).status_code == 200
    assert (runs.data("door.input")[0]["by"], code(door, token, "/metrics")) == ("ada", 403)
