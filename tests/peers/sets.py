"""Real hosts that are one set, each with a root and a loopback port of its own."""

import contextlib
import itertools
import json
import socket
from pathlib import Path

from pidd_serve.host.peers.placement import owner_of
from tests.host.hosts import DESK, QUICK_PARKS
from tests.support.instances import cli

TOKEN = "Z0c1f6e2b9d84a7735e6f01b2c3d4e5f6a7b8c9d"
MOST_HOSTS = 5


class HostSet:
    def __init__(self, runs):
        self._runs, self._held = runs.app(DESK), contextlib.ExitStack()
        self.token_file = runs.root / "token"
        self.token_file.touch(0o600)
        self.token_file.write_text(TOKEN)
        self.addresses = [self.reserve_address() for _ in range(MOST_HOSTS)]
        self.hosts = {}

    def close(self):
        self._held.close()

    def reserve_address(self):
        """Bound but not listening, so that no other program gets the port while its host is down."""
        held = self._held.enter_context(socket.socket())
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{held.getsockname()[1]}"

    def __getitem__(self, index):
        return self.hosts[index]

    def root(self, index):
        return self._runs.root / f"root{index}"

    def peers(self, size):
        return ",".join(f"http://{address}" for address in self.addresses[:size])

    def spawn(self, index, *flags):
        flags = ("--listen", self.addresses[index], "--token-file", self.token_file, *QUICK_PARKS, *flags)
        self.hosts[index] = self._runs.spawn(*flags, command="host", dir=self.root(index), token=TOKEN)
        return self.hosts[index]

    def start(self, size, *flags, only=None):
        indexes = range(size) if only is None else only
        for host in [self.spawn(index, "--peers", self.peers(size), "--index", index, *flags) for index in indexes]:
            host.ready()
        return self

    def stop(self):
        for host in self.hosts.values():
            host.process.terminate()
        for host in self.hosts.values():
            host.wait()
        self.hosts.clear()

    def places(self):
        """The roots that have each run."""
        found = {}
        for index in range(MOST_HOSTS):
            for store in self.root(index).glob("runs/[!.]*/store/run.sqlite"):
                found.setdefault(Path(store).parents[1].name, []).append(index)
        return found

    def misplaced(self, index, *flags):
        """Where `status` says that a root's misplaced runs belong."""
        done = cli("status", self.root(index), "--json", *flags)
        assert done.returncode == 0, done.stderr
        records = map(json.loads, done.stdout.splitlines())
        return {record["run"]: record["misplaced"]["index"] for record in records if "misplaced" in record}


def names(count=1, **owners):
    """Names with the given owners: `of3=1` asks for those of host 1 in a set of 3."""
    every = (f"run-{number}" for number in itertools.count())
    fit = (name for name in every if all(owner_of(name, int(size[2:])) == owner for size, owner in owners.items()))
    return list(itertools.islice(fit, count))


def submit(http, name, content="hello", id="r", **fields):
    return http.post(f"/runs/{name}/submit", json={"requestId": id, "content": content, **fields})


def pages(http, kind, **params):
    found = [http.get(f"/{kind}", params=params).json()]
    while found[-1]["next"] is not None:
        found.append(http.get(f"/{kind}", params={**params, "after": found[-1]["next"]}).json())
    return found


def listed(http, **params):
    return [run["name"] for page in pages(http, "runs", **params) for run in page["runs"]]
