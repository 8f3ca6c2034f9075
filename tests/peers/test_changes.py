"""A set that changes, and hosts that disagree on it. No run may come to exist twice."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.host.hosts import refusal
from tests.peers.sets import listed, names, submit
from tests.support import until
from tests.support.instances import cli
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

WAITS = (503, "UNAVAILABLE")


def rename(hosts, name, source, target):
    (hosts.root(source) / "runs" / name).rename(hosts.root(target) / "runs" / name)


def test_a_new_set_creates_nothing_until_its_last_host_has_started(hosts):
    http = hosts.start(3, only=[0, 1])[0].http
    (name,) = names(of3=1)
    for reply in (submit(http, name), http.put(f"/runs/{name}"), http.get(f"/runs/{name}/status")):
        assert refusal(reply) == WAITS and "Host 2" in reply.text
    assert hosts.places() == {} and not http.get("/peers").json()["confirmed"]
    hosts.start(3, only=[2])
    assert submit(http, name).is_success


def test_a_single_host_that_joins_a_set_serves_its_own_runs_and_keeps_its_deleted_names(hosts):
    http = hosts.spawn(0).ready().http
    (stays, new), (moves, deleted, lost, new_there) = names(2, of2=0), names(4, of2=1)
    for name in (stays, moves, deleted, lost):
        assert submit(http, name, wait=True).is_success
    assert http.delete(f"/runs/{deleted}").is_success

    early = hosts.start(2, only=[1])[1].http
    assert refusal(submit(early, moves)) == WAITS and "without --peers" in submit(early, new_there).text
    hosts[0].stop()
    shutil.rmtree(hosts.root(0) / "runs" / lost)
    http = hosts.start(2, only=[0])[0].http
    assert submit(early, stays, id="second").is_success
    assert all(refusal(submit(http, name)) == WAITS for name in (moves, deleted, lost, new, new_there))
    assert hosts.places() == {stays: [0], moves: [0]} and moves in listed(early)
    assert hosts.misplaced(0) == {moves: 1}
    assert f"misplaced: belongs to host 1, {hosts[1].address}" in cli("status", hosts.root(0)).stdout

    hosts.stop()
    rename(hosts, moves, 0, 1)
    http = hosts.start(2)[0].http
    assert submit(http, moves, "other").json()["error"] == "MISMATCH"
    assert submit(http, new).is_success and submit(http, new_there).is_success
    assert refusal(submit(http, deleted)) == (410, "GONE")
    assert "has gone" in submit(http, lost).text and listed(http, state="broken") == [lost]

    hosts.stop()
    for index in (0, 1):
        (hosts.root(index) / "index.sqlite").unlink()
    http = hosts.start(2)[0].http
    assert refusal(submit(http, deleted)) == (410, "GONE") and http.put(f"/runs/{deleted}").is_success
    assert listed(http) == sorted([stays, new, moves, deleted, lost, new_there])


def test_hosts_that_disagree_on_the_set_refuse_instead_of_passing_a_request_round(hosts):
    first, second = (f"http://{address}" for address in hosts.addresses[:2])
    hosts.spawn(0, "--peers", f"{first},{second}", "--index", 0).ready()
    hosts.spawn(1, "--peers", f"{second},{first}", "--index", 0).ready()
    for index in (0, 1):
        assert "disagree" in submit(hosts[index].http, *names(of2=1)).text
        assert "is host 0 of 2" in submit(hosts[index].http, *names(of2=0)).text
    assert hosts.places() == {}


def test_a_second_host_with_the_same_index_creates_nothing(hosts):
    hosts.start(2)
    double = hosts.spawn(2, "--peers", hosts.peers(2), "--index", 0).ready()
    reply = submit(double.http, *names(of2=0))
    assert refusal(reply) == WAITS and "is not this host" in reply.text


def test_a_set_shrinks_and_grows_again_and_old_confirmations_do_not_count(hosts):
    http = hosts.start(3)[0].http
    moves, deleted, later = names(3, of3=2, of2=1)
    assert all(submit(http, name, wait=True).is_success for name in (moves, deleted))
    assert http.delete(f"/runs/{deleted}").is_success
    hosts.stop()

    assert hosts.misplaced(2) == {} and hosts.misplaced(2, "--peers", hosts.peers(2)) == {moves: 1}
    shutil.copy(hosts.root(2) / "names.log", hosts.root(0) / "names.from-2")
    http = hosts.start(2)[0].http
    assert refusal(submit(http, deleted)) == (410, "GONE") and refusal(submit(http, moves)) == WAITS
    rename(hosts, moves, 2, 1)
    assert submit(http, moves, "other").json()["error"] == "MISMATCH" and submit(http, later).is_success
    hosts.stop()

    hosts.start(3, only=[0, 1])
    http = hosts.start(3, only=[2])[2].http
    assert refusal(submit(http, later)) == WAITS and hosts.places() == {moves: [1], later: [1]}


def move(hosts, name, source, target):
    done = cli("move", *(hosts.root(index) / "runs" / name for index in (source, target)))
    assert done.returncode == 0, done.stderr


def test_a_host_that_is_started_without_its_peers_creates_nothing_until_it_has_their_runs(hosts):
    http = hosts.start(2)[0].http
    (here, new), (there, deleted) = names(2, of2=0), names(2, of2=1)
    assert all(submit(http, name, wait=True).is_success for name in (here, there, deleted))
    assert http.delete(f"/runs/{deleted}").is_success
    hosts.stop()
    assert cli("move", hosts.root(0), hosts.root(4)).returncode == 0
    shutil.rmtree(hosts.root(0))
    hosts.root(4).rename(hosts.root(0))

    http = hosts.spawn(0).ready().http
    assert "--peers" in hosts[0].log() and submit(http, here, id="second").is_success
    for name in (there, deleted, new):
        for reply in (submit(http, name), http.put(f"/runs/{name}"), http.put(f"/runs/{name}/files/f")):
            assert refusal(reply) == WAITS and "--peers" in reply.text
    hosts.stop()

    move(hosts, there, 1, 0)
    http = hosts.spawn(0).ready().http
    assert refusal(submit(http, there, "other")) == (422, "MISMATCH") and submit(http, new).is_success
    assert refusal(submit(http, deleted)) == (410, "GONE") and hosts.places() == {here: [0], there: [0], new: [0]}
    hosts.stop()

    # Neither counts on what the other confirmed before.
    for index in (0, 1):
        http = hosts.start(2, only=[index])[index].http
        assert refusal(submit(http, names(3, of2=index)[-1])) == WAITS
        hosts.stop()


def test_a_smaller_set_that_is_started_too_early_creates_nothing_until_the_last_run_has_been_moved(hosts):
    http = hosts.start(3)[0].http
    (first, deleted), (last,) = names(2, of3=2, of2=0), names(of3=2, of2=1)
    assert all(submit(http, name, wait=True).is_success for name in (first, deleted, last))
    assert http.delete(f"/runs/{deleted}").is_success
    hosts.stop()
    (hosts.root(0) / "peers.json").unlink()  # Host 1 remembers for both.

    http = hosts.start(2)[0].http
    for name in (first, deleted, last):
        assert refusal(reply := submit(http, name)) == WAITS and "Host 2 of the earlier set" in reply.text
    hosts.stop()
    move(hosts, first, 2, 0)
    http = hosts.start(2)[0].http
    assert refusal(submit(http, last)) == WAITS and hosts.places() == {first: [0], last: [2]}
    hosts.stop()

    move(hosts, last, 2, 1)
    http = hosts.start(2)[0].http
    until(lambda: all(hosts[index].http.get("/peers").json()["confirmed"] for index in (0, 1)))
    assert {refusal(submit(http, name, "other")) for name in (first, last)} == {(422, "MISMATCH")}
    assert refusal(submit(http, deleted)) == (410, "GONE") and submit(http, "new").is_success


def test_a_set_goes_on_without_a_host_that_never_had_a_run_or_whose_disk_is_lost(hosts):
    hosts.start(2).stop()
    hosts.start(4, only=[0, 1, 2]).stop()
    assert hosts.start(2)[0].http.get("/peers").json()["confirmed"]
    hosts.stop()
    http = hosts.start(1)[0].http
    assert refusal(submit(http, "new")) == WAITS
    (hosts.root(0) / "names.from-1").touch()
    assert submit(http, "new").is_success


def swap(hosts, first, second):
    """Two directories change indexes."""
    for source, target in ((first, 4), (second, first), (4, second)):
        hosts.root(source).rename(hosts.root(target))


@pytest.mark.parametrize("by", ["hand", "script"])
def test_a_set_that_loses_a_host_from_its_middle_waits_for_that_host(hosts, by):
    http = hosts.start(3)[0].http
    (of_the_leaver, deleted), (of_the_last,) = names(2, of3=1), names(of3=2, of2=0)
    assert all(submit(http, name, wait=True).is_success for name in (of_the_leaver, deleted, of_the_last))
    assert http.delete(f"/runs/{deleted}").is_success
    hosts.stop()
    swap(hosts, 1, 2)

    if by == "hand":
        move(hosts, of_the_last, 1, 0)  # It is now empty, which says nothing of the host that leaves.
        http = hosts.start(2)[0].http
        for name in (of_the_leaver, deleted):
            assert refusal(reply := submit(http, name)) == WAITS and "Host 1 of the earlier set" in reply.text
        hosts.stop()
        move(hosts, of_the_leaver, 2, 1)
    else:
        env = {**os.environ, "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
        subprocess.run([ROOT / "deploy/move-runs.sh", hosts.peers(2), *map(hosts.root, range(3))], env=env, check=True)
    http = hosts.start(2)[0].http
    until(lambda: all(hosts[index].http.get("/peers").json()["confirmed"] for index in (0, 1)))
    assert {refusal(submit(http, name, "other")) for name in (of_the_leaver, of_the_last)} == {(422, "MISMATCH")}
    assert refusal(submit(http, deleted)) == (410, "GONE")


def test_a_host_that_comes_back_with_another_disk_starts_no_run_afresh(hosts):
    http, (name,) = hosts.start(2)[0].http, names(of2=1)
    assert submit(http, name, wait=True).is_success

    def restart(change):
        hosts[1].stop()
        change()
        hosts.start(2, only=[1])

    restart(lambda: hosts.root(1).rename(hosts.root(2)))
    assert refusal(reply := submit(http, name)) == WAITS and "names.from-1" in reply.text
    (hosts.root(0) / "names.from-1").touch()  # The operator gives that disk up.
    until(lambda: all(hosts[index].http.get("/peers").json()["confirmed"] for index in (0, 1)))

    # It turns up after all, and is missed again when it next goes.
    restart(lambda: swap(hosts, 1, 2))
    (hosts.root(0) / "names.from-1").touch()
    until(lambda: all(hosts[index].http.get("/peers").json()["confirmed"] for index in (0, 1)))
    assert refusal(submit(http, name, "other")) == (422, "MISMATCH")
    restart(lambda: hosts.root(1).rename(hosts.root(3)))
    assert refusal(submit(http, name)) == WAITS and hosts.places() == {name: [3]}


@pytest.mark.parametrize("flags", [("--index", "0"), ("--peers", "http://a,,http://b", "--index", "0")])
def test_bad_flags_end_the_start(runs, flags):
    done = cli("host", runs.root / "root", *flags)
    assert done.returncode == 2 and "--peers" in done.stderr and not (runs.root / "root").exists()


def test_a_run_whose_move_was_cut_is_still_misplaced_and_is_not_started_afresh(hosts):
    http, (name,) = hosts.spawn(0).ready().http, names(of2=1)
    assert submit(http, name, wait=True).is_success
    hosts.stop()
    hosts.start(2).stop()
    paths = [hosts.root(index) / "runs" / name for index in (0, 1)]
    dies = "import os, sys; from pidd_serve.run import moving; moving._arrive = lambda _: os._exit(9);"
    dies += "from pidd_serve.cli.main import main; main(sys.argv[1:])"
    assert subprocess.run([sys.executable, "-c", dies, "move", *paths]).returncode == 9 and hosts.places() == {}

    assert refusal(submit(hosts.start(2)[1].http, name)) == WAITS
    hosts.stop()
    assert cli("status", hosts.root(0), "--misplaced").stdout == f"{name} 1 http://{hosts.addresses[1]}\n"
    assert cli("move", *paths).returncode == 0 and cli("status", hosts.root(0), "--misplaced").stdout == ""
    assert refusal(submit(hosts.start(2)[0].http, name, "other")) == (422, "MISMATCH")


def test_a_misplaced_run_is_not_moved_from_under_a_live_host(hosts):
    http, (name,) = hosts.spawn(0).ready().http, names(of2=1)
    assert submit(http, name, wait=True).is_success
    hosts.stop()
    hosts.start(2)
    done = cli("move", *(hosts.root(index) / "runs" / name for index in (0, 1)))
    assert done.returncode != 0 and "Stop that host first" in done.stderr and hosts.places() == {name: [0]}

    hosts[0].stop()
    move(hosts, name, 0, 1)
    assert refusal(submit(hosts.start(2, only=[0])[0].http, name, "other")) == (422, "MISMATCH")
    assert until(lambda: submit(hosts[0].http, "new").is_success) and hosts.places()[name] == [1]
