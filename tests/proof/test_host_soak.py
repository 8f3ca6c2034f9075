"""Twenty clients on a host's runs, through random kills, deploys and parks. PIDD_SOAK_SEED picks other ones."""

import os
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from pidd_serve import read_run_status
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from pidd_serve.run.summary import RUN_STATES, summary
from tests.host.hosts import children_of
from tests.proof.host_faults import Faults
from tests.proof.host_load import APP, Load
from tests.proof.ledger import Journal, verify_ended
from tests.support import until

# About as long as a round of faults takes.
ROUND_S = 10


def stored(host, names):
    """What the stores say. Reading them wakes nothing."""
    dirs = {name: host.root / "runs" / name for name in names}
    return {name: {**read_run_status(dir), **read_store(Layout(dir), summary)} for name, dir in dirs.items()}


def until_at_rest(host, names):
    """Wait, with no request, until every run has done all that it can do unaided."""
    left = list(names)

    def look():
        left[:] = [name for name, run in stored(host, left).items() if run["state"] in ("working", "sleeping")]
        return not left

    until(look, left)
    host.until_parked()


def verify_lists(host, names):
    """The counts and filters come first, since a page of runs corrects its own rows."""
    runs, metrics = stored(host, names), host.metrics()
    asks = {(ask["run"], ask["id"]) for ask in host.get("/asks", limit=1000)["asks"]}
    assert asks == {(name, ask["id"]) for name, run in runs.items() for ask in run["asks"]}
    for state in RUN_STATES:
        expected = {name for name, run in runs.items() if run["state"] == state}
        assert metrics[f'pidd_runs{{state="{state}"}}'] == len(expected), state
        assert set(host.listed(state=state, limit=1000)) == expected, state
    for name, item in host.listed(limit=1000).items():
        run = runs[name]
        expected = {"state": run["state"], "wakeAt": run["wakeAt"], "queued": run["queued"], "asks": len(run["asks"])}
        assert expected.items() <= item.items()


def deadlines_kept(runs, load, journals):
    """How late the quiet runs were woken, in ms. Nobody but the host could have woken them."""
    alarms = {name: int(at) for name, at in map(str.split, runs.notes("alarms"))}
    rung = {name: int(at) for name, at in map(str.split, reversed(runs.notes("rung")))}
    assert rung.keys() == alarms.keys(), "an alarm never rang"
    late = [rung[name] - at for name, at in alarms.items()]
    for name in set(load.quiet) - alarms.keys():
        states = [entry for entry in journals[name].entries if entry["kind"] == "door.turn"]
        late.append(states[-1]["at"] - max(entry["data"].get("wakeAt") or 0 for entry in states))
    assert min(late) >= 0, "a run went on before its deadline"
    return late


@pytest.fixture
def faults(runs, run_count):
    seed = os.environ.get("PIDD_SOAK_SEED", "1")
    print(f"seed {seed}")
    faults = Faults(runs.app(APP), lambda host: Load(host.address, host.token, run_count, seed), random.Random(seed))
    yield faults
    for pid in faults.processes():
        faults.kill(pid)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    "run_count, rounds", [pytest.param(40, 1, marks=pytest.mark.proof), pytest.param(200, 8, marks=pytest.mark.soak)]
)
def test_a_host_loses_repeats_and_misses_nothing(run_count, rounds, runs, faults, count):
    load, struck = faults.load, Counter()
    with ThreadPoolExecutor(20) as pool:
        requesters = [pool.submit(client) for client in load.requesters(rounds * ROUND_S)]
        readers = [pool.submit(client) for client in load.readers()]

        def clients_are_well():
            return all(client.result() is None for client in requesters + readers if client.done())

        try:
            load.running.set()
            for _ in range(rounds):
                for fault in faults.round():
                    struck[fault] += 1
                    clients_are_well()
            until(lambda: clients_are_well() and len(load.created) == run_count, "every run has been used")
            load.over = True
            for client in requesters:
                client.result()

            # The last host gets no submit, so it has to find the unfinished work and the deadlines by itself.
            load.nap(faults.host.http, 4)
            faults.kill_all()
            host = faults.host
            while True:
                until_at_rest(host, load.names)
                verify_lists(host, load.names)
                if not (asks := host.get("/asks", limit=1000)["asks"]):
                    break
                for ask in asks:
                    reply = host.http.post(f"/runs/{ask['run']}/answer", json={"id": ask["id"], "answer": "yes"})
                    assert reply.status_code == 200, reply.text
            for follower in load.followers:
                newest = len(host.entries(follower.name))
                until(lambda f=follower, n=newest: clients_are_well() and len(f.entries()) >= n, "a stream catches up")
            until(lambda: len(children_of(host.process.pid)) == 1, "one template is left")
        finally:
            load.over = load.streams_over = True
            load.running.set()
            exit_code = faults.host.process.stop()
    assert clients_are_well() and exit_code == 0

    # A child whose instance was killed before it could adopt it is nobody's.
    adopted = set(map(int, runs.notes("children")))
    until(
        lambda: not [pid for pid, program in faults.processes().items() if program != "child" or pid in adopted],
        "no process is left over",
    )
    journals, effects = {name: Journal(host.root / "runs" / name) for name in load.names}, runs.notes("effects")
    for name, journal in journals.items():
        load.ledgers[name].notes["effects"] = [effect for effect in effects if effect.startswith(f"{name}:")]
        load.ledgers[name].verify(journal)
        verify_ended(journal)
    for follower in load.followers:
        assert follower.entries() == journals[follower.name].entries, "a stream missed or repeated an entry"
        assert len(follower.streams) <= len(faults.hosts), "a stream ended although its host went on"
    late = deadlines_kept(runs, load, journals)
    turns = [turn for journal in journals.values() for turn in journal.turns().values()]
    assert {turn["reason"] for turn in turns if turn["state"] == "failed"} <= {"told_to"}
    for each in faults.hosts:
        errors = re.findall(r"^\S+ error (.*)", each.log(), re.MULTILINE)
        assert set(errors) <= {"app failed"}, each.log()  # The broken deploys log that.
    assert len(turns) > run_count, "the load was too light to show anything"

    for what, number in {
        **struck,
        "runs": len(journals),
        "instances": sum(run["generation"] for run in stored(host, load.names).values()),
        "turns": len(turns),
        "turns continued after a cut": sum(bool(turn.get("serverRestarts")) for turn in turns),
        "effects": len(effects),
        "effects cut and not repeated": sum(len(journal.effects("interrupted")) for journal in journals.values()),
        "replies borne out": sum(len(ledger.replies) for ledger in load.ledgers.values()),
        "streamed entries borne out": sum(len(follower.entries()) for follower in load.followers),
        "lists checked under load": load.lists,
        "deadlines kept with no request": len(late),
        "ms by which the latest of them was late": max(late),
        "adopted children ended": len(adopted),
        **{f"requests sent again after 503 {code}": number for code, number in Counter(load.refusals).items()},
    }.items():
        count(f"host soak: {what}", number)
