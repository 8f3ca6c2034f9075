"""Files and search with peers, pruning and redaction."""

import os

import pytest

from tests.files.support import attaching
from tests.files.test_search import found
from tests.peers.conftest import hosts  # noqa: F401
from tests.peers.sets import TOKEN, names
from tests.support.instances import Client, cli

pytestmark = pytest.mark.slow


def test_a_file_passes_through_a_host_that_does_not_own_the_run(hosts):  # noqa: F811
    front = hosts.start(2, "--max-body", "1MiB")[0]
    name = names(2, of2=1)[0]
    run, data = Client(f"{front.address}/runs/{name}", TOKEN), os.urandom(5_000_000)
    assert run.http.put("/files/д%20%2541", content=data).json()["path"] == "д %41"
    assert run.http.get("/files/д%20%2541").content == data and hosts.places() == {name: [1]}


def test_a_pruned_run_is_searched_and_keeps_its_files(runs):
    door = runs.start()
    door.http.put("/files/f", content="x")
    door.turn("old", attaching("f", text="needle"))
    assert door.post("/prune", before=0).json()["entries"]
    door.turn("new", "needle")
    assert len(found(door, "needle")) == 2 and door.http.get("/files/f").text == "x"


def test_redaction_takes_a_files_name_out_of_the_store(runs):
    door = runs.start()
    door.http.put("/files/scan-of-hunter2.png", content="x")
    door.turn("r", attaching("scan-of-hunter2.png"))
    door.stop()
    (secret := runs.root / "secret").write_text("hunter2")
    assert cli("redact", runs.dir, "--text-file", secret).returncode == 0
    assert not any(b"hunter2" in path.read_bytes() for path in (runs.dir / "store").iterdir())
    assert found(runs.start(), "hunter2") == []
