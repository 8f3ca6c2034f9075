"""Webhooks, from an instance in this process to a real receiver."""

import asyncio
import contextlib
import datetime
import itertools
import json
import shutil
import subprocess
from unittest import mock

import pytest

from pidd_serve import App, Turns, create_asgi_app
from pidd_serve.door.instance import Instance
from pidd_serve.door.outbox import posting, sender
from pidd_serve.door.spec import RunSpec
from pidd_serve.errors import UsageError
from pidd_serve.limits import MAX_WEBHOOK_BYTES, MAX_WEBHOOK_RETRY_S, WEBHOOK_GIVE_UP_S
from pidd_serve.options import checked_options
from pidd_serve.protocol.parcels import Carrier
from pidd_serve.testing import TestRun
from pidd_serve.util.clock import Clock, now_ms
from tests.outbox.receiver import HANG, Receiver, new_secret
from tests.outbox.test_calls import relay
from tests.support import HANG_S
from tests.support.hooks import AcceptsAtOnce
from tests.support.tools import need


class StillClock(Clock):
    """Only `skip` moves it, so that no retry falls due because the machine is slow."""

    def __init__(self):
        self._now_ms = now_ms()

    def now_ms(self):
        return self._now_ms

    def skip(self, seconds):
        self._now_ms += int(seconds * 1000)


class Alone:
    """An instance with no host, so that it posts by itself."""

    def __init__(self, instance):
        self.instance, self.context = instance, instance.context

    async def turn(self, id, content="hello"):
        return await self.instance.submit({"requestId": id, "content": content, "wait": True})

    async def rest(self):
        """Wait until nothing is due. Returns the seconds until something is, or None."""
        assert await self.instance.changes.until(lambda: not self.instance.activity().working, HANG_S)
        return self.instance.activity().due_in_s

    async def skip(self, seconds):
        self.context.clock.skip(seconds)
        self.context.timers.rearm()
        return await self.rest()


@contextlib.asynccontextmanager
async def alone(runs, app=relay["app"], **options):
    instance = Instance(RunSpec(str(runs.dir), checked_options(**options)), clock=StillClock())
    life = asyncio.create_task(instance.serve(app))
    await instance.ready()
    try:
        yield Alone(instance)
    finally:
        instance.stop("drain")
        await life


async def test_each_type_says_what_happened_in_order(runs):
    async with TestRun(relay["app"], runs.dir, webhooks=True) as run:
        (ask,) = (await run.turn("ask", "a"))["asks"]
        await run.submit("hello", "w")
        await run.abort("w")
        await run.answer({"n": 1})
        await run.turn("fail", "f"), await run.turn("hold", "h"), await run.resume("h")
        await run.crash()
        events = await run.webhooks()
    assert [(event["type"], event["data"]["requestId"]) for event in events] == [
        *(("ask.opened", "a"), ("turn.aborted", "w"), ("turn.done", "a")),
        *(("turn.failed", "f"), ("turn.held", "h"), ("turn.done", "h")),
    ]
    assert events[0]["data"] == {"run": "run", **ask} and events[2]["data"]["answer"]["data"] == {"n": 1}
    assert (events[3]["data"]["reason"], events[3]["data"]["message"]) == ("error", "ValueError: told to")
    at = datetime.datetime.fromisoformat(events[0]["timestamp"]).timestamp()
    assert round(at * 1000) == runs.entries("door.ask")[0]["at"]


async def test_a_plain_hook_has_them_too(runs):
    async with TestRun(App(AcceptsAtOnce()), runs.dir, webhooks=True) as run:
        await run.submit("hello")
        assert [event["type"] for event in await run.webhooks()] == ["turn.done"]


async def test_the_standards_library_verifies_a_post_with_each_secret_of_a_rotation(runs, receiver, monkeypatch):
    monkeypatch.setattr(sender, "_LAST_POSTS_S", HANG_S)
    async with alone(runs, **receiver.options) as run:
        await run.turn("one", "Grüße \u2028 \ud800"), await run.rest()
        receiver.secret_file.write_text(f"\ufeff{(second := new_secret()).rstrip('=')} \r\n\r\n{receiver.secret}")
        await run.turn("two", "x" * MAX_WEBHOOK_BYTES)
    one, two = receiver.events()  # The stop has waited for the second.
    assert one["data"]["answer"]["text"] == "run did Grüße \u2028 \ud800" and one.keys() == {
        "type",
        "timestamp",
        "data",
    }
    assert two["data"] == {"run": "run", "requestId": "two", "state": "done", "truncated": True}
    assert receiver.verified(receiver.posts[1], second) == two and runs.record()["wakeAt"] is None
    with pytest.raises(Exception, match="signature"):
        receiver.verified(receiver.posts[0], second)


async def test_through_an_outage_of_hours_retries_back_off_and_then_all_come_in_order(runs, receiver):
    receiver.status = 500
    async with alone(runs, **receiver.options) as run:
        await run.turn("one")
        waits = [await run.rest()]
        await run.turn("two"), await run.turn("three", "fail")
        while sum(waits) < 2 * 3600:
            waits.append(await run.skip(waits[-1] + 0.01))
        assert waits[0] < 5 and len(waits) < 25 and MAX_WEBHOOK_RETRY_S / 2 < max(waits) <= MAX_WEBHOOK_RETRY_S
        assert len({(post.id, post.body) for post in receiver.posts}) == 1
        receiver.status = 204
        assert await run.skip(waits[-1] + 0.01) is None
    assert receiver.told() == [("turn.done", "one"), ("turn.done", "two"), ("turn.failed", "three")]
    assert len(list(itertools.groupby(post.id for post in receiver.posts))) == 3


@pytest.fixture
def few_tries(monkeypatch):
    monkeypatch.setattr(sender, "WEBHOOK_GIVE_UP_TRIES", 2)


async def test_after_days_with_no_instance_one_failure_drops_no_webhook(runs, receiver):
    receiver.status = 503
    async with alone(runs, **receiver.options) as run:
        await run.turn("one"), await run.turn("two"), await run.rest()
        assert await run.skip(2 * WEBHOOK_GIVE_UP_S) is not None
        receiver.status = 204
        assert await run.skip(MAX_WEBHOOK_RETRY_S) is None
    assert receiver.told() == [("turn.done", "one"), ("turn.done", "two")]


async def test_a_redirect_is_not_followed_and_in_the_end_the_journal_says_why(runs, receiver, few_tries):
    receiver.status, receiver.reply_headers = 307, {"location": f"{receiver.url}/moved", "retry-after": "600"}
    async with alone(runs, **receiver.options) as run:
        await run.turn("one")
        assert await run.rest() < 5 and 500 < await run.skip(5) <= 600
        await run.skip(WEBHOOK_GIVE_UP_S - 1800)
        assert not runs.entries("door.outbox") and await run.skip(1800) is None
        receiver.status = 204
        await run.turn("two")
    (given_up,) = runs.data("door.outbox")
    assert (given_up["phase"], given_up["type"], given_up["id"]) == ("abandoned", "turn.done", receiver.posts[0].id)
    assert "307" in given_up["message"] and {post.path for post in receiver.posts} == {"/hook"}
    assert receiver.told() == [("turn.done", "two")]


async def test_a_receiver_that_hangs_holds_up_no_turn_and_no_stop(runs, receiver, monkeypatch):
    receiver.script = [HANG, HANG]
    monkeypatch.setattr(posting, "WEBHOOK_TIMEOUT_S", HANG_S * 2)
    async with alone(runs, drain_timeout=0.05, **receiver.options) as run:
        await run.turn("one")
        while not receiver.posts:
            await asyncio.sleep(0.01)
        assert (await run.turn("two"))["turn"]["state"] == "done" and len(receiver.posts) == 1
    monkeypatch.setattr(posting, "WEBHOOK_TIMEOUT_S", 0.2)
    async with alone(runs, **receiver.options) as run:
        while await run.rest() is not None:
            monkeypatch.undo()
            await run.skip(5)
    assert receiver.told() == [("turn.done", "one"), ("turn.done", "two")]


async def test_webhooks_share_a_connection_and_wait_for_no_replys_body(runs, receiver, monkeypatch):
    monkeypatch.setattr(posting, "_KEEP_S", HANG_S * 2)
    receiver.status, receiver.reply_headers = 200, {"set-cookie": "a=b"}
    async with alone(runs, **receiver.options) as run:
        for id in "abcdef":
            if id == "d":
                receiver.reply_headers = {"content-length": "5"}  # It never comes.
            await run.turn(id), await run.rest()
    assert [receiver.verified(post)["data"]["requestId"] for post in receiver.posts] == [*"abcdef"]
    assert len({post.port for post in receiver.posts}) == 3
    assert not any("Cookie" in post.headers for post in receiver.posts)


@pytest.mark.real
async def test_an_https_receiver_gets_nothing_until_its_certificate_is_trusted(runs, monkeypatch, few_tries):
    pem, names = runs.root / "receiver.pem", "subjectAltName=IP:127.0.0.1"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=receiver"
    subprocess.run([need("openssl"), *request.split(), "-addext", names, "-keyout", pem, "-out", pem], check=True)
    monkeypatch.setattr(posting, "_trust", posting._trust.__wrapped__)
    with contextlib.closing(Receiver(runs.root, pem)) as receiver:
        async with alone(runs, **receiver.options) as run:
            await run.turn("one"), await run.rest(), await run.skip(WEBHOOK_GIVE_UP_S)
            assert not receiver.posts and "CERTIFICATE_VERIFY_FAILED" in runs.data("door.outbox")[0]["message"]
            monkeypatch.setenv("SSL_CERT_FILE", str(pem))
            await run.turn("two"), await run.rest()
        assert receiver.told() == [("turn.done", "two")]


async def test_a_proxy_is_used_for_all_but_loopback_and_no_password_is_quoted(runs, receiver, monkeypatch, few_tries):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", receiver.url.removesuffix("/hook"))
    behind = {**receiver.options, "webhook": "http://ada:short@behind.invalid/hook"}
    for id, options in (("far", behind), ("near", receiver.options)):
        async with alone(runs, **options) as run:
            await run.turn(id), await run.rest()
    assert [post.path for post in receiver.posts] == ["http://behind.invalid/hook", "/hook"]
    assert receiver.posts[0].headers["Authorization"] == "Basic YWRhOnNob3J0" and len(receiver.told()) == 2

    monkeypatch.setenv("http_proxy", "bogus://grace:hidden@127.0.0.1")
    async with alone(runs, **behind) as run:
        await run.turn("lost"), await run.rest(), await run.skip(WEBHOOK_GIVE_UP_S)
    cause = runs.data("door.outbox")[0]["message"]
    assert "proxy" in cause and "hidden" not in cause and "short" not in cause


async def test_a_run_whose_host_is_slow_to_post_comes_back_ever_less_often(runs, receiver):
    clock, host, waits = StillClock(), mock.Mock(spec=Carrier), []
    while sum(waits) < 3600:
        instance = Instance(RunSpec(str(runs.dir), checked_options(**receiver.options)), clock=clock)
        instance.carrier = host
        life = asyncio.create_task(instance.serve(relay["app"]))
        await instance.ready()
        await Alone(instance).turn("one"), await Alone(instance).rest()
        instance.stop("park")
        await life
        waits.append((runs.record()["wakeAt"] - clock.now_ms()) / 1000)
        assert waits[-1] <= 10 or host.expedite.called, "the host would forget the receipt"
        clock.skip(waits[-1])
        assert waits[:3] == [5, 10, 20][: len(waits)]
    assert max(waits) == MAX_WEBHOOK_RETRY_S and len({call.args[0] for call in host.carry.call_args_list}) == 1


async def test_a_start_without_the_flag_loses_none(runs, receiver):
    receiver.status = 503
    async with alone(runs, **receiver.options) as run:
        await run.turn("one")
    async with alone(runs) as run:
        await run.turn("unannounced")
        assert await run.skip(5) is not None
    receiver.status = 204
    async with alone(runs, **receiver.options) as run:
        await run.skip(60)
    assert receiver.told() == [("turn.done", "one")]


async def test_a_copy_drops_the_webhooks_of_its_original_and_tells_of_the_turn_that_it_holds(runs, receiver):
    receiver.status = 500
    async with alone(runs, **receiver.options) as run:
        await run.turn("one")
        await run.instance.submit({"requestId": "two", "content": "ask"})
        await run.rest()
    receiver.status = 204
    shutil.copytree(runs.dir.rename(runs.root / "original"), runs.dir)
    async with alone(runs, **receiver.options) as run:
        assert await run.skip(60) is None
    assert receiver.told() == [("turn.held", "two")]


async def test_the_secret_is_masked_and_kept_from_children(runs, receiver, monkeypatch):
    monkeypatch.setenv("SIGNING", receiver.secret)

    async def turn(t):
        return json.dumps([t.secrets.mask(receiver.secret), "SIGNING" in t.secrets.program_environment()])

    async with alone(runs, App(Turns(turn, replay=True)), **receiver.options) as run:
        assert json.loads((await run.turn("r"))["answer"]["text"]) == ["whsec_[masked]=", False]


async def test_without_a_host_a_call_fails_its_turn_and_says_so(runs):
    async with alone(runs) as run:
        turn = (await run.turn("r", "call b x"))["turn"]
    assert (turn["state"], turn["reason"]) == ("failed", "no_host") and "pidd-serve host" in turn["message"]
    async with TestRun(relay["app"], runs.dir) as run:
        assert (await run.resume("r"))["text"] == "run heard b did x"


@pytest.mark.parametrize("url", ["", "example.com/hook", "ftp://example.com", "http://", "http://a:b", "http://a/b c"])
def test_a_bad_url_is_refused(url, tmp_path):
    with pytest.raises(UsageError, match="--webhook must be a URL"):
        checked_options(webhook=url, webhook_secret_file=tmp_path)


@pytest.mark.parametrize(
    ("text", "why"),
    [(None, "Cannot read"), (" \n", "is empty"), ("whsec_c2hvcnQ=", "at least 16"), ("not base64, " * 4, "whsec_")],
)
async def test_a_bad_secret_is_refused_and_not_quoted(runs, text, why):
    file, url = runs.root / "secret", "http://127.0.0.1/hook"
    if text:
        file.write_text(text)
    with pytest.raises(UsageError, match="needs --webhook-secret-file"):
        checked_options(webhook=url)
    with pytest.raises(UsageError, match=why) as refusal:
        async with create_asgi_app(runs.dir, relay["app"], webhook=url, webhook_secret_file=file):
            pass
    assert not text or text not in refusal.value.message
