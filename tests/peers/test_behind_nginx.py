"""Three hosts behind real nginx, with the shipped file, grow to four by the steps in the docs."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pidd_serve.host.peers.placement import owner_of
from tests.peers.sets import TOKEN, listed, pages, submit
from tests.support import until
from tests.support.instances import clean_env, http_client
from tests.support.tools import ROOT, need

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

NAMES = sorted(f"user-{number}" for number in range(300))
ASKING, DELETED = NAMES[::10], [f"gone-{number}" for number in range(20)]


@pytest.fixture
def nginx(hosts, tmp_path):
    """A client of it. It has four hosts in its list from the start, and passes over those that are down."""
    address, site = hosts.reserve_address(), (ROOT / "deploy/nginx-peers.conf").read_text()
    servers = "".join(f"server {each} fail_timeout=1s;" for each in hosts.addresses[:4])
    site = re.sub(r"(\s*server host\d.example:8700;)+", servers, site).replace("127.0.0.1:8700", address)
    temporary = "".join(
        f"{kind}_temp_path {tmp_path}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    config = f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
    config += f"http {{ access_log off; {temporary}\n{site} }}"
    (tmp_path / "nginx.conf").write_text(config)
    with subprocess.Popen([need("nginx"), "-e", tmp_path / "nginx.log", "-c", tmp_path / "nginx.conf"]) as process:
        try:
            until((tmp_path / "pid").exists, "nginx listens")
            with http_client(f"http://{address}", TOKEN) as http:
                yield http
        finally:
            process.terminate()


def statuses(request, names):
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(names, (reply.status_code for reply in pool.map(request, names)), strict=True))


def move_by_the_docs(hosts, size, roots):
    script = re.search(r"^ *(deploy/\S+) http", (ROOT / "docs/containers.md").read_text(), re.M)[1]
    env = clean_env({"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"})
    subprocess.run([ROOT / script, hosts.peers(size), *map(hosts.root, range(roots))], env=env, check=True)


def test_300_runs_outlive_a_killed_host_and_a_fourth_that_starts_too_early(hosts, nginx):
    def first_input(name):
        return submit(nginx, name, "ask" if name in ASKING else f"I am {name}", wait=name not in ASKING)

    def places(size):
        return {name: [owner_of(name, size)] for name in NAMES}

    hosts.start(3)
    assert set(statuses(first_input, NAMES + DELETED).values()) <= {200, 202}
    assert set(statuses(lambda name: nginx.delete(f"/runs/{name}"), DELETED).values()) == {200}
    assert hosts.places() == places(3) and listed(nginx, limit=70) == NAMES
    assert all(len(hosts[index].http.get("/runs?limit=1000").json()["runs"]) == 300 for index in range(3))
    until(lambda: listed(nginx, state="asking") == ASKING)

    hosts[1].kill()
    refused = {name: status for name, status in statuses(first_input, NAMES).items() if status not in (200, 202)}
    assert refused == {name: 503 for name in NAMES if owner_of(name, 3) == 1} and hosts.places() == places(3)
    hosts.start(3, only=[1])

    moving = [name for name in NAMES + DELETED if owner_of(name, 4) == 3]
    early = hosts.start(4, only=[3])[3].http
    assert set(statuses(lambda name: submit(early, name), moving).values()) == {503}
    hosts.stop()
    hosts.start(4)
    assert set(statuses(first_input, [*moving, "newcomer"]).values()) == {503} and hosts.places() == places(3)
    hosts.stop()

    move_by_the_docs(hosts, 4, 4)
    hosts.start(4)
    assert hosts.places() == places(4) and listed(nginx) == NAMES
    assert set(statuses(first_input, DELETED).values()) == {410}
    asks = [ask for page in pages(nginx, "asks", limit=7) for ask in page["asks"]]
    assert [ask["run"] for ask in asks] == ASKING and set(ASKING) & set(moving) and set(DELETED) & set(moving)
    for ask in asks:
        assert nginx.post(f"/runs/{ask['run']}/answer", json={"id": ask["id"], "answer": "yes"}).status_code == 200
        assert submit(nginx, ask["run"], "ask", wait=True).json()["answer"]["text"] == "yes"
    assert set(statuses(lambda name: submit(nginx, name, "other"), NAMES).values()) == {422}
    assert submit(nginx, "newcomer").is_success and hosts.places() == places(4) | {
        "newcomer": [owner_of("newcomer", 4)]
    }


def test_the_script_takes_a_set_down_to_one_host(hosts):
    http = hosts.start(2)[0].http
    assert all(http.put(f"/runs/{name}").is_success for name in NAMES[:6] + DELETED[:6])
    assert all(http.delete(f"/runs/{name}").is_success for name in DELETED[:6])
    hosts.stop()
    for _ in range(2):
        move_by_the_docs(hosts, 1, 2)
    http = hosts.start(1)[0].http
    assert hosts.places() == {name: [0] for name in NAMES[:6]} and listed(http, state="idle") == NAMES[:6]
    assert {submit(http, name).status_code for name in DELETED[:6]} == {410}
