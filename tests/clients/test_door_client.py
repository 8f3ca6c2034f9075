import asyncio
import contextlib
import random
import socket
from collections import Counter

import pytest

import pidd_serve
from pidd_serve import DoorClient, UnreachableError
from pidd_serve.client.events import StreamPosition
from tests.clients.apps import PLAIN, SCRIPTED, token_file
from tests.clients.frames import frames_in
from tests.support import HANG_S


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """On a busy machine a stream may trail its reply by more than a client would wait."""
    monkeypatch.setattr("pidd_serve.client.turn._CATCH_UP_S", HANG_S)


async def read_until(events, condition):
    seen = []
    async with asyncio.timeout(HANG_S):
        while not seen or not condition(seen[-1]):
            seen.append(await anext(events))
    return seen


def text_in(events):
    return "".join(change["delta"] for event in events for change in event.get("changes", ()))


def has_text(event):
    return "changes" in event


async def test_every_route_answers_as_the_wire_does_and_refusals_are_typed(runs):
    door = runs.app(SCRIPTED).start("--token-file", token_file(runs), token="open-sesame")
    odd = "漢字 \x00 \u2028 \ud800"
    async with DoorClient(door.address + "/", token=" open-sesame\n") as client:
        reply = await client.submit(odd, request_id="a+b&c", wait=True)
        assert reply == door.turn("a+b&c", odd) == await client.request("a+b&c") == await client.wait("a+b&c")
        assert reply["answer"]["text"] == odd
        assert await client.entries() == runs.entries()
        assert await client.entries(after=1, limit=2) == runs.entries()[1:3]

        asking = (await client.submit("ask Who?"))["requestId"]
        waiting = asyncio.create_task(client.wait(asking))
        ask = await asyncio.to_thread(door.until_ask)
        await asyncio.to_thread(door.until_state, asking, "waiting")
        assert await client.status() == door.status()
        with pytest.raises(pidd_serve.BusyError) as busy:
            await client.submit("hello", when_busy="reject")
        assert (busy.value.code, busy.value.status) == ("BUSY", "REJECTED_BUSY")
        with pytest.raises(pidd_serve.WaitingError):
            await client.submit("tick", answers=False, parks=["door.ask"])
        await client.submit("never", "queued")
        assert await client.abort("queued") == {"result": "aborted"}
        await client.answer(ask["id"], None)
        assert (await waiting)["answer"]["text"] == "You said None."
        assert await client.abort() == {"result": "idle"}

        assert (await client.submit("flaky", "f", wait=True))["turn"]["reason"] == "no_luck"
        runs.open_gate("mended")
        await client.resume("f")
        assert (await client.wait("f"))["answer"]["text"] == "flaky"

        for error, call in [
            (pidd_serve.MismatchError, client.submit("other", "f")),
            (pidd_serve.BadRequestError, client.submit("hello", "no spaces")),
            (pidd_serve.BadValueError, client.submit(object())),
            (pidd_serve.ConflictError, client.resume("f")),
            (pidd_serve.NotFoundError, client.wait("nobody")),
            (pidd_serve.BadRequestError, anext(client.events(after=10**6))),
        ]:
            with pytest.raises(error):
                await call
    async with DoorClient(door.address, token="wrong") as client:
        with pytest.raises(pidd_serve.UnauthorizedError):
            await client.status()
    async with DoorClient(runs.dir) as client:
        assert (await client.status())["run"] == "run"


async def test_a_plain_hooks_turns_are_awaited_and_its_failure_is_raised(runs):
    async with DoorClient(runs.app(PLAIN).start().address) as client:
        turn = client.stream("quick")
        assert [event["entry"]["kind"] async for event in turn if event["type"] == "message_end"] == ["pi.assistant"]
        assert turn.reply["answer"]["text"] == "QUICK"
        await client.submit("slow", "s")
        asyncio.get_running_loop().call_later(0.1, runs.open_gate, "slow")
        assert (await client.wait("s"))["answer"]["text"] == "SLOW"
        for call in (client.submit("raise", "r"), client.wait("r")):
            with pytest.raises(pidd_serve.HookFailedError):
                await call


async def test_events_go_on_through_a_kill_and_a_drain_with_no_gap_or_repeat(runs):
    door = runs.app(SCRIPTED).start()
    async with DoorClient(runs.dir) as client, contextlib.aclosing(client.events()) as events:
        await client.submit("before", wait=True)
        seen = [await anext(events)]
        await client.submit("slow cut", "cut")
        seen += await read_until(events, lambda event: event["type"] == "message_update")
        door.kill()
        runs.open_gate("cut")
        runs.open_gate("cut-end")
        door = runs.start()
        door.turn("missed")
        assert door.stop() == 0
        runs.start().turn("last")
        seen += await read_until(events, lambda event: event["type"] == "run_end" and event["requestId"] == "last")
    assert [event["type"] for event in seen].count("snapshot") == 1
    assert seen[0]["entries"] + [event["entry"] for event in seen if "entry" in event] == runs.entries()
    brackets = [(event["type"], event["requestId"]) for event in seen if event["type"].startswith("run_")]
    assert brackets == [(edge, id) for id in ("cut", "missed", "last") for edge in ("run_start", "run_end")]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_a_stream_is_read_in_any_form_that_the_standard_allows_wherever_it_is_split(line_end):
    text = '\ufeffevent:a\n: note\ndata: [1,\ndata:  "\u2028\x85"]\nid: 7\n\n\n:\n\nevent: b\n\ndata\n\ndata: cut\n'
    stream = text.encode().replace(b"\n", line_end)
    for size in range(1, len(stream) + 1):
        found = frames_in(stream[at : at + size] for at in range(0, len(stream), size))
        assert found == [("a", '[1,\n "\u2028\x85"]', "7")]


def test_an_incomplete_snapshot_is_asked_for_again():
    place = StreamPosition(tail=5)
    place.take_snapshot({"type": "snapshot", "entries": [], "incomplete": True}, 3)
    assert (list(place.pending), place.query()) == ([], {"tail": 5})


async def test_a_stream_has_only_its_own_turn_and_goes_on_where_it_was_left(runs):
    door = runs.app(SCRIPTED).start()
    door.submit("other", "slow other")
    runs.reached("other")
    async with DoorClient(door.address) as client:
        turn = client.stream("slow mine", "mine")
        async with contextlib.aclosing(aiter(turn)) as events:
            seen = await read_until(events, lambda event: event.get("entry", {}).get("kind") == "door.turn")
            runs.open_gate("other")
            runs.open_gate("other-end")
            seen += await read_until(events, has_text)
        runs.open_gate("mine")
        runs.reached("mine-end")
        async with (
            contextlib.aclosing(aiter(turn)) as events,
            contextlib.aclosing(aiter(client.follow("mine"))) as late,
        ):
            seen += await read_until(events, has_text)
            assert text_in(await read_until(late, has_text)) == "one two "
            runs.open_gate("mine-end")
            seen += [event async for event in events]
    assert text_in(seen) == "one two "
    assert [event["entry"]["kind"] for event in seen if event["type"] == "message_end"] == ["pi.user", "pi.assistant"]
    assert turn.reply == door.turn("mine", "slow mine")


async def test_a_directory_is_woken_but_a_stranger_at_its_address_gets_nothing(runs):
    socket_path = runs.root / ("deep" * 30) / "door.sock"
    socket_path.parent.mkdir()
    listen = ("--listen", f"unix:{socket_path}")
    host = runs.start(*listen, "--park-idle", "0.05", "--token-file", token_file(runs), command="supervise")
    async with DoorClient(runs.dir, retry_for=0) as client:
        while runs.record() is None or runs.record()["status"] != "sleeping":
            await asyncio.sleep(0.01)
        assert (await client.submit("hi", wait=True))["answer"]["text"] == "echo: hi"
        assert host.stop() == 0

        stranger = runs.start(*listen, dir=runs.root / "other" / "run")
        with pytest.raises(UnreachableError, match="something else answers"):
            await client.submit("private")
    async with DoorClient(stranger.address) as client:
        assert await client.entries() == []


async def test_loopback_is_reached_directly_whatever_the_proxy_variables_say(runs, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.delenv("no_proxy", raising=False)
        async with DoorClient(runs.start().address.removeprefix("http://")) as client, asyncio.timeout(HANG_S):
            assert (await client.status())["harness"] == "echo"


async def test_a_lost_reply_is_retried_only_where_that_is_safe():
    requests = []

    async def hang_up(reader, writer):
        requests.append((await reader.readuntil(b"}")).rpartition(b"\n")[2])
        if len(requests) == 2:
            writer.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        if len(requests) == 3:
            writer.write(b'HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{"run":"mock"}')
        writer.close()

    server = await asyncio.start_server(hang_up, "127.0.0.1", 0)
    async with server, DoorClient(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}") as client:
        assert await client.submit("hello") == {"run": "mock"}
        assert len(requests) == 3 and len(set(requests)) == 1
        for call in (client.abort(), client.resume("r1")):
            with pytest.raises(pidd_serve.UnknownOutcomeError):
                await call
    assert len(requests) == 5


async def test_a_door_that_dies_before_its_first_reply_is_waited_for(runs):
    listen = ("--listen", f"unix:{runs.root}/door.sock")
    door, retried = runs.app(SCRIPTED).start(*listen), []
    async with DoorClient(door.address, connect_for=0.001, on_retry=retried.append) as client:
        waiting = asyncio.create_task(client.submit("slow cut", wait=True))
        await asyncio.to_thread(runs.reached, "cut")
        door.kill()
        runs.open_gate("cut")
        runs.open_gate("cut-end")
        await asyncio.to_thread(runs.start, *listen)
        assert (await waiting)["answer"]["text"] == "one two three"
    assert {error.code for error in retried} == {"UNREACHABLE"}


@pytest.mark.parametrize(
    ("turns", "rounds"), [(60, 2), pytest.param(1000, 20, marks=[pytest.mark.real, pytest.mark.timeout(600)])]
)
async def test_each_turn_is_taken_once_while_the_run_is_killed_and_parked(runs, turns, rounds):
    runs.app("""
        async def turn(t):
            if (fuse := HERE / t.text).exists():
                fuse.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            return await t.step("shout", str.upper, t.text)

        app = App(Turns(turn, replay=True, lanes=Lanes(restart_backoff=0.01)))
    """)
    host = runs.start("--park-idle", "0.05", command="supervise")
    chance, each = random.Random(6), turns // rounds
    replies, retried, slots = {}, [], asyncio.Semaphore(4)

    async def send(n):
        async with slots:
            replies[n] = await client.submit(f"turn {n}", wait=True)

    async with DoorClient(host.address, on_retry=retried.append) as client:
        for first in range(0, turns, each):
            (runs.root / f"turn {chance.randrange(first, first + each // 2)}").touch()
            await asyncio.gather(*map(send, range(first, first + each)))
            while runs.record()["status"] != "sleeping":
                await asyncio.sleep(0.01)

    assert {n: reply["answer"]["text"] for n, reply in replies.items()} == {n: f"TURN {n}" for n in range(turns)}
    once = Counter(reply["requestId"] for reply in replies.values())
    assert len(once) == turns
    assert Counter(data["requestId"] for data in runs.data("door.input")) == once
    assert Counter(data["requestId"] for data in runs.data("door.turn") if data["state"] == "done") == once
    assert retried and runs.record()["generation"] >= 2 * rounds
