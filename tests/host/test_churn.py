"""Clients that never retry, against a run that parks whenever it can."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.host.sockets import Caller

pytestmark = pytest.mark.slow

CLIENTS = 3


def churn(runs, wakes, listen):
    host = runs.start("--park-idle", "0.05", "--listen", listen, command="supervise")
    dice = random.Random(7)

    def client(request_id, arrives_after, pause):
        time.sleep(arrives_after)
        caller = Caller(host.address)
        time.sleep(pause)
        status, body = caller.send("/submit", requestId=request_id, content=request_id, wait=True).reply()
        assert status == 200 and body["answer"]["text"] == f"echo: {request_id}", body
        return body["generation"]

    sent = paused = generation = 0
    with ThreadPoolExecutor(CLIENTS) as pool:
        while generation <= wakes:
            assert sent < 100 * wakes, "the run does not park"
            # Each round aims at the moment of the park that follows the round before.
            start = dice.uniform(0.045, 0.085)
            pauses = [dice.choice([0, 0, dice.uniform(0, 0.15)]) for _ in range(CLIENTS)]
            replies = [
                pool.submit(client, f"r{sent + n}", start + dice.uniform(0, 0.02), pause)
                for n, pause in enumerate(pauses)
            ]
            generation = max(reply.result() for reply in replies)
            sent, paused = sent + CLIENTS, paused + sum(map(bool, pauses))
    assert host.stop() == 0
    assert "instance failed" not in host.log()
    assert sorted(each["requestId"] for each in runs.data("door.input")) == sorted(f"r{n}" for n in range(sent))
    print(f"{generation - 1} wakes, {sent} requests ({paused} after a pause), no errors")


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:{}/door.sock"])
def test_no_client_sees_a_park(runs, listen):
    churn(runs, 6, listen.format(runs.root))


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_no_client_sees_any_of_a_thousand_parks(runs):
    churn(runs, 1000, "127.0.0.1:0")
