"""A host's template: what its forks share, and deploys."""

import importlib.util
import itertools
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.host.hosts import DESK, NO_PARKS, QUICK_PARKS, Host, children_of, refusal
from tests.support.instances import Client, cli
from tests.support.tools import missing
from tests.support.waiting import is_alive, until

pytestmark = pytest.mark.slow

V2 = DESK.replace('"v1"', '"v2"')


def answer(host, name):
    return host.run(name).turn(os.urandom(4).hex())["answer"]["text"]


def test_a_deploy_moves_every_run_over_and_no_client_sees_an_error(runs):
    host = Host(runs.app(DESK), *NO_PARKS)
    names, stop = [f"run{number}" for number in range(6)], threading.Event()
    for name in names:
        host.run(name).turn("first")
    stream = host.run(names[0]).events(after=0)
    old = host.processes()

    def keep_asking(name):
        numbers = itertools.takewhile(lambda _: not stop.wait(0.02), itertools.count())
        return [host.run(name).turn(f"r{number}")["answer"]["text"] for number in numbers]

    with ThreadPoolExecutor(7) as pool:
        waiting = pool.submit(host.run("asks").turn, "r1", "ask")
        (ask,) = until(lambda: host.get("/asks")["asks"])
        clients = [pool.submit(keep_asking, name) for name in names]
        runs.app(V2)
        try:
            deployed = cli("deploy", host.root)
            assert [answer(host, name) for name in names] == ["v2: hello"] * 6
        finally:
            stop.set()
            host.run("asks").post("/answer", id=ask["id"], answer="yes")
        assert deployed.returncode == 0 and "drained=7" in deployed.stdout, deployed
        assert all(client.result() == sorted(client.result()) for client in clients)
        assert waiting.result()["answer"]["text"] == "yes"
    until(lambda: not any(map(is_alive, old)), "the old code has gone")
    host.process.stop()
    assert stream.until_end() == "parking" and stream.entries() == host.entries(names[0])


def test_a_deploy_that_would_do_harm_changes_nothing(runs):
    host = Host(runs.app(DESK), *QUICK_PARKS)
    host.run("asks").submit("r1", "ask")
    until(lambda: host.get("/asks")["asks"])

    runs.app(V2 + "raise RuntimeError('a typo')")
    failed = cli("deploy", host.address, "--token-file", host.root / "token")
    assert failed.returncode == 1 and "Traceback" in failed.stderr and "    raise RuntimeError" in failed.stderr
    assert "start the run" not in failed.stderr
    runs.app(V2 + "os.kill(os.getpid(), signal.SIGKILL)")
    assert refusal(host.http.post("/deploy", json={"force": True})) == (422, "DEPLOY_FAILED")
    runs.app(V2.replace('t.ask("go"', 't.ask("renamed"'))
    reply = host.http.post("/deploy")
    assert refusal(reply) == (422, "DEPLOY_FAILED") and "asks (r1)" in reply.json()["message"]
    assert [(turn["run"], turn["requestId"]) for turn in reply.json()["held"]] == [("asks", "r1")]
    assert answer(host, "new") == "v1: hello" and host.states()["asks"] == "asking"
    assert host.http.get("/health").status_code == 200

    assert host.http.post("/deploy", json={"force": True}).status_code == 200
    assert answer(host, "new") == "v2: hello"
    runs.app(DESK)
    host.process.process.send_signal(signal.SIGHUP)
    until(lambda: answer(host, "new") == "v1: hello")
    assert host.metrics()['pidd_deploys_total{result="failed"}'] == 3


def test_reload_follows_the_apps_files(runs):
    words = runs.root / "words.py"
    words.write_text("VERSION = 'v1'")
    runs.app(DESK.replace('VERSION = "v1"', "from words import VERSION"))
    host = Host(runs, "--reload", env={"PYTHONDONTWRITEBYTECODE": ""})
    saved = words.stat()
    words.write_text("VERSION = 'v2'")
    os.utime(words, ns=(saved.st_atime_ns, saved.st_mtime_ns + 1))  # Python's cached bytecode still looks current.
    until(lambda: answer(host, "ada") == "v2: hello")

    words.write_text("VERSION = (")
    until(lambda: "deploy failed" in host.log())
    assert answer(host, "bob") == "v2: hello"
    words.write_text("VERSION = 'v3'")
    until(lambda: answer(host, "bob") == "v3: hello")


# Every way to reach a module of the app's own: at the import or in a turn, by a statement, by name or by path.
MODULES = """
import importlib
from eager import WORD
if (HERE / "down").exists():
    raise RuntimeError("no database")

async def turn(t):
    import lazy, loose.inner.deep, bare.empty.last.module
    from bare import (
        other,
    )
    named = importlib.import_module(other.__name__ + ".module")
    plugin = importlib.import_module("plugins." + t.text)
    modules = lazy, loose.inner.deep, bare.empty.last.module, named, plugin
    return " ".join(["v1", WORD, *(module.WORD for module in modules)])

app = App(hook=Turns(turn, replay=True))
"""


def write_modules(root, version):
    nested = "loose/outer", "loose/inner/deep", "bare/empty/last/module", "bare/other/module"
    for file in ("eager", "lazy", "plugins/__init__", "plugins/hello", *nested):
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / f"{file}.py").write_text(f"WORD = {version!r}")


@pytest.mark.parametrize("flags", [(), ("--no-fork",)], ids=["fork", "no-fork"])
def test_only_deployed_code_serves_whatever_is_on_disk(runs, flags):
    write_modules(runs.root, "v1")
    host = Host(runs.app(MODULES), *NO_PARKS, *flags, env={"PYTHONDONTWRITEBYTECODE": ""})
    names = (f"run{number}" for number in itertools.count())

    def answers():
        """Of more new instances than there are spares."""
        return {word for _ in range(3) for word in answer(host, next(names)).split()}

    def kill_template():
        deaths = host.log().count("template died")
        os.kill(until(lambda: len(pids := children_of(host.process.pid)) == 1 and pids)[0], signal.SIGKILL)
        until(lambda: host.log().count("template died") > deaths)

    write_modules(runs.root, "v2")
    runs.app(MODULES.replace("v1", "v2") + "import lazy; raise RuntimeError('a typo')")
    reply = host.http.post("/deploy")
    assert refusal(reply) == (422, "DEPLOY_FAILED") and "The old code goes on serving" in reply.text
    assert answers() == {"v1"}

    runs.app(MODULES.replace("v1", "v2"))
    (runs.root / "eager.py").unlink()
    (runs.root / "lazy").mkdir()
    (runs.root / "lazy.py").rename(runs.root / "lazy" / "__init__.py")
    shutil.rmtree(runs.root / "loose")
    (runs.root / "down").touch()
    kill_template()
    until(lambda: host.http.get("/health").status_code == 503)
    assert "no database" in host.run("refused").submit("r1").text
    (runs.root / "down").unlink()
    until(lambda: host.http.get("/health").status_code == 200)
    assert answers() == {"v1"}

    write_modules(runs.root, "v2")
    assert host.http.post("/deploy").status_code == 200 and answers() == {"v2"}


SHARING = """
import atexit, logging, random, secrets, tempfile
note("imported")
LOG = open(HERE / "buffered.notes", "a")
LOG.write("imported\\n")
class Ids:
    draw = os.urandom
SEEDS = os.urandom(8), Ids().draw(8), secrets.randbits(64), time.time(), time.time_ns()
BY_CHANCE = [random.Random(seed) for seed in SEEDS]
logging.basicConfig(filename=HERE / "app.log")
SEEN, UNSEEDED, SEEDED, SCRATCH = [], random.Random(), random.Random(42), tempfile.TemporaryDirectory()

class Agent:
    def warm(self):
        note("warmed")

    async def __call__(self, t):
        SEEN.append(t.run.id)
        atexit.register(note, "exited")
        LOG.flush()
        self.scratch = tempfile.TemporaryDirectory(prefix="of-a-turn", dir=HERE)
        drawn = "|".join(str(each.random()) for each in (UNSEEDED, random, *BY_CHANCE))
        return f"{SEEN} {os.path.isdir(SCRATCH.name)} {SEEDED.random()}|{drawn}"

app = App(hook=Turns(Agent(), replay=True))
"""


def test_the_app_is_imported_once_and_its_forks_share_nothing(runs):
    host = Host(runs.app(SHARING), *QUICK_PARKS)
    first = answer(host, "a").split("|")
    runs.reached("exited")
    second = answer(host, "b").split("|")
    assert first[0] == "['a'] True 0.6394267984578837" == second[0].replace("b", "a")
    assert not set(first[1:]) & set(second[1:])
    assert runs.notes("imported") == runs.notes("warmed") == [""] and runs.notes("buffered") == ["imported"]
    until(lambda: not list(runs.root.glob("of-a-turn*")), "each instance has cleared its own things away")


NUMPY = """
import numpy.random as np
FIXED = [np.default_rng(42), np.default_rng(0x8C3C010CB4754C905776BDAC5EE7501), np.RandomState(1)]
UNSEEDED, SEQUENCE = np.default_rng(), np.SeedSequence()
BY_CHANCE = [np, UNSEEDED, *UNSEEDED.spawn(1), np.RandomState(), np.default_rng(time.time_ns())]

async def turn(t):
    later = [*UNSEEDED.spawn(1), np.default_rng(SEQUENCE)]
    return {"fixed": [each.random() for each in FIXED], "free": [each.random() for each in BY_CHANCE + later]}

app = App(hook=Turns(turn, replay=True))
"""


@pytest.mark.real
def test_numpys_generators_differ_between_forks_unless_their_seed_is_fixed(runs):
    if not importlib.util.find_spec("numpy"):
        missing("numpy")
    host = Host(runs.app(NUMPY))
    first, second = (host.run(name).turn("r")["answer"]["data"] for name in "ab")
    assert first["fixed"] == second["fixed"] and not set(first["free"]) & set(second["free"])
    assert "each instance imports the app" not in host.log()


def test_a_helper_that_the_import_started_does_not_keep_the_old_code_alive(runs):
    helper = "import atexit; helper = subprocess.Popen(['sleep', '300']); atexit.register(helper.kill)"
    host = Host(runs.app(f"{DESK}\n{helper}"))
    old = host.processes()
    assert host.http.post("/deploy").status_code == 200
    until(lambda: not any(map(is_alive, old)), "the old template and its helper have gone")


@pytest.mark.parametrize(
    ("left", "cause"),
    [
        ("import threading; threading.Thread(target=time.sleep, args=[300], name='poller').start()", "'poller'"),
        ("import socket; pair = socket.socketpair()", "a connection"),
        ("import sqlite3; db = sqlite3.connect(HERE / 'app.db'); db.execute('pragma user_version')", "app.db"),
        ("import mmap; shared = mmap.mmap(-1, 8)", "shared memory"),
        ("", None),
    ],
    ids=["thread", "socket", "database", "memory", "no-fork"],
)
def test_an_app_that_forks_would_spoil_is_imported_by_each_instance(runs, left, cause):
    runs.app(f"{DESK}\nnote('imported', os.getpid())\n{left}")
    host = Host(runs, *NO_PARKS, *([] if cause else ["--no-fork"]))
    assert answer(host, "a") == answer(host, "b") == "v1: hello"
    assert {str(host.pid_of(name)) for name in "ab"} <= set(runs.notes("imported"))
    said = [line for line in host.log().splitlines() if "each instance imports the app" in line]
    assert cause in said[0] if cause else not said
    processes = host.processes()
    assert host.process.stop() == 0 and not any(map(is_alive, processes))


def test_a_spare_that_is_still_importing_ends_without_a_warning(runs):
    slow = "if (HERE / 'slow').exists():\n    note('importing', os.getpid())\n    time.sleep(300)"
    host = Host(runs.app(f"{DESK}\n{slow}"), "--no-fork", *NO_PARKS)
    (runs.root / "slow").touch()
    assert answer(host, "a") == "v1: hello"
    runs.reached("importing")
    os.kill(killed := host.pid_of("a"), signal.SIGKILL)
    until(lambda: "instance died" in host.log())
    assert host.process.stop() == 0 and not any(is_alive(int(pid)) for pid in runs.notes("importing"))
    (death,) = [line for line in host.log().splitlines() if "instance died  " in line]
    assert f"pid={killed}" in death


def test_health_follows_the_app_when_each_instance_imports_it(runs):
    runs.app(f"{DESK}\nassert not (HERE / 'down').exists(), 'no database'")
    host, names = Host(runs, "--no-fork", *NO_PARKS), (f"run{number}" for number in itertools.count())
    assert answer(host, "live") == "v1: hello"
    (runs.root / "down").touch()
    until(lambda: "no database" in host.run(next(names)).submit("r1").text, "the spares are used up")
    until(lambda: host.http.get("/health").status_code == 503)
    assert answer(host, "live") == "v1: hello"

    (runs.root / "down").unlink()
    until(lambda: host.http.get("/health").status_code == 200)
    assert answer(host, "new") == "v1: hello"


def test_a_sighup_during_the_first_import_is_not_lost(runs):
    host = runs.app(f"{DESK}\nasyncio.run(gate('import'))").spawn(command="host")
    runs.reached("import")
    runs.app(V2)
    host.process.send_signal(signal.SIGHUP)
    runs.open_gate("import")
    until(lambda: "deployed" in host.log())
    ada = Client(f"{host.ready().address}/runs/ada", (runs.dir / "token").read_text().strip())
    assert ada.turn("r1")["answer"]["text"] == "v2: hello"


def test_a_deploy_does_not_cut_a_waiting_turn_that_cannot_be_replayed(runs):
    host = Host(runs.app(DESK.replace("replay=True", "replay=False")))
    host.run("asks").submit("r1", "ask")
    until(lambda: host.get("/asks")["asks"])
    reply = host.http.post("/deploy")
    assert refusal(reply) == (422, "DEPLOY_FAILED") and "replay=False" in reply.json()["held"][0]["message"]
    assert host.states() == {"asks": "asking"}
    assert host.http.post("/deploy", json={"force": True}).status_code == 200
    assert host.states() == {"asks": "held"}
