"""What a migration leaves and what it costs, and the commands that read a store without migrating it."""

import json
import sqlite3
from contextlib import closing

import pytest

from pidd_serve.cli.main import main
from pidd_serve.run.layout import Layout
from pidd_serve.store import migrations, outside, schema
from tests.proof.stored.make import HERE, restore
from tests.support import cli
from tests.support.files import contents, sql

RELEASED = sorted(f"0.1.0/{path.stem}" for path in (HERE / "0.1.0").glob("*.sql"))
FORMATS = [f"format-{number}" for number in range(1, schema.FORMAT + 1)]


def connect(path):
    return closing(sqlite3.connect(path, isolation_level=None))


def migrate(db):
    db.executescript("PRAGMA synchronous = OFF;" + migrations.upgrade_script(schema.check_format(db, None)))


def shape(db):
    """A store's format. A table's own SQL would also tell how it came about."""
    found = {name: db.execute(f"PRAGMA {name}").fetchall() for name in ("application_id", "user_version")}
    for type, name, text in db.execute("SELECT type, name, sql FROM sqlite_schema").fetchall():
        about = "table_xinfo" if type == "table" else "index_xinfo"
        found[name] = db.execute(f"PRAGMA {about}({name})").fetchall(), "WITHOUT ROWID" in (text or "")
        found[name, "sql"] = None if type == "table" else text
    return found


@pytest.mark.parametrize("name", FORMATS)
def test_a_migrated_store_has_the_schema_of_a_new_one(tmp_path, name):
    schema.create(tmp_path / "new")
    with connect(tmp_path / "new") as new, connect(Layout(restore(name, tmp_path / "run")).store) as old:
        migrate(old)
        assert shape(old) == shape(new)


@pytest.mark.parametrize("name", ["format-1", "0.1.0/ask-won", "0.1.0/sleep-won", "0.1.0/wake"])
def test_a_reader_sees_in_every_table_what_the_migration_will_leave(tmp_path, name):
    def everything(db):
        columns = {table: ", ".join(column[1] for column in new[table][0]) for table in tables}
        return {table: sorted(db.execute(f"SELECT {columns[table]} FROM {table}"), key=repr) for table in tables}

    schema.create(tmp_path / "new")
    with connect(tmp_path / "new") as db:
        new, tables = shape(db), [row[0] for row in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
    store = Layout(restore(name, tmp_path / "run")).store
    before = outside.read_raw(store, everything)
    with connect(store) as db:
        migrate(db)
        assert everything(db) == before


def test_a_migration_costs_nothing_for_an_entry_and_one_look_at_a_request(tmp_path):
    def instructions(name, insert=""):
        dir, count = restore("0.1.0/ask-won", tmp_path / name), []
        if insert:
            sql(dir, f"WITH n(i) AS (SELECT 1000 UNION ALL SELECT i + 1 FROM n WHERE i < 1999) INSERT {insert} FROM n")
        with connect(Layout(dir).store) as db:
            db.set_progress_handler(lambda: count.append(1), 1)
            migrate(db)
        return len(count)

    short = instructions("short")
    assert instructions("entries", "INTO entries SELECT i, 0, '', i, '{}'") == short
    assert instructions("asks", "INTO asks SELECT i, i, '', 'answered', '{}', ''") == short
    done = "INTO requests SELECT i, i, i, '', '', 'ACCEPTED', NULL, 'done', i, NULL, NULL, NULL, NULL, 0"
    assert instructions("requests", done) - short <= 3 * 1000  # Read a row's state, compare it, and go to the next.


@pytest.mark.parametrize("statement", ["VACUUM", "VACUUM INTO '{}'"])
def test_a_vacuum_keeps_the_numbers_that_a_replay_knows_its_steps_by(tmp_path, statement):
    def numbers(path):
        with connect(path) as db:
            return db.execute("SELECT rowid, name FROM steps ORDER BY rowid").fetchall()

    store, copy = Layout(restore(FORMATS[-1], tmp_path / "run")).store, tmp_path / "copy"
    before = numbers(store)
    with connect(store) as db:
        db.execute(statement.format(copy))
    assert numbers(copy if "INTO" in statement else store) == before
    assert before[-1][0] > len(before), "the numbers have no gap to lose"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    return {name: restore(name, root / name) for name in (*RELEASED, *FORMATS)}


@pytest.fixture
def unchanged(stored):
    before = [contents(dir) for dir in stored.values()]
    yield
    assert [contents(dir) for dir in stored.values()] == before


def test_status_reads_every_format(stored, unchanged, capsys):
    assert main(["status", "--json", *map(str, stored.values())]) == 0
    states = {}
    for record in map(json.loads, capsys.readouterr().out.splitlines()):
        states.setdefault(record["state"], set()).add(record["run"])
    assert states.pop("asking") >= {"asking", "queue", "ask-won", "model-approval"}
    assert states == {
        "held": {"held", *FORMATS},
        "working": {"asking-inside-a-step", "crashed-in-a-step", "crashed-in-an-effect", "plain-hook"},
        "sleeping": {"asleep", "retrying", "wake"},
        "failed": {"failed"},
        "idle": {"model-conversation"},
    }


def test_log_and_check_read_every_format(stored, unchanged, capsys):
    for dir in stored.values():
        assert main(["log", "--json", str(dir)]) == 0
        ids = [json.loads(line)["id"] for line in capsys.readouterr().out.splitlines()]
        assert (main(["log", str(dir)]), main(["check", str(dir)])) == (0, 0)
        assert f"ok  entries={len(ids)} " in capsys.readouterr().out


def test_check_replays_turns_of_every_format_against_an_app(stored, unchanged):
    turns = [dir for name, dir in stored.items() if name in RELEASED and "model" not in name and "plain" not in name]
    formats = [stored[name] for name in FORMATS]
    for app, dirs in (("situations.py", turns), ("app.py", formats)):
        result = cli("check", *dirs, "--app", f"{HERE / app}:app")
        assert (result.returncode, result.stdout.count("ok  held=0 ")) == (0, len(dirs)), result.stdout
        # Format 1 did not store where a turn heard of a cut effect, so only a real replay gets past one.
        assert all("caught-a-cut" in line for line in result.stdout.splitlines() if "unknown=0" not in line)
    result = cli("check", stored["0.1.0/asking"], "--app", f"{HERE / 'app.py'}:app")
    assert result.returncode == 65 and "stored effect 'pay'" in result.stdout
