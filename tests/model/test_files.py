"""The file tools, and their confinement to work/."""

import os
from types import SimpleNamespace

import pytest

from pidd_serve.access.secrets import Secrets
from pidd_serve.harnesses.model import files
from pidd_serve.harnesses.model.tools import ToolCall, ToolError
from tests.model.given import KEY, call
from tests.support.files import contents

pytestmark = pytest.mark.real


@pytest.fixture
def place(tmp_path):
    """A run's directory with a neighbour, and a way to call a tool in it."""
    work, outside = tmp_path / "run/work", tmp_path / "run/work-not"
    for directory in (work / "sub", outside, tmp_path / "run/store"):
        directory.mkdir(parents=True)
    (outside / "file").write_text("private")
    (work / "sub/file").write_text("public")
    turn = SimpleNamespace(run=SimpleNamespace(work=work, dir=work.parent))

    def use(tool, path, **arguments):
        arguments = {"path": str(path), "content": "new", "old_text": "p", "new_text": "P", **arguments}
        return getattr(files, tool)(ToolCall(turn, "id", tool, arguments, Secrets(KEY)))

    return SimpleNamespace(work=work, outside=outside, use=use)


def test_a_model_writes_edits_lists_and_reads_and_only_changes_are_effects(serve, runs):
    door = serve(tools=["files"])
    assert door.result(call("write", path="a/b.txt", content="one two")) == (False, "Wrote 7 bytes to a/b.txt.")
    assert not door.result(call("edit", path="a/b.txt", old_text="two", new_text="2"))[0]
    assert door.result(call("ls")) == (False, "a/")
    assert door.result(call("read", path="a/b.txt")) == (False, "one 2")
    assert door.result(call("read", path="missing")) == (True, "'missing': No such file or directory.")
    assert "outside the working directory" in door.result(call("read", path="../owner.lock"))[1]
    assert "'path' to be of the type string" in door.result(call("read", path=1))[1]
    assert len(runs.entries("door.effect")) == 4 and not runs.entries("door.ask")


@pytest.mark.parametrize("tool", ["read", "write", "edit", "ls"])
def test_no_path_or_link_leads_out(place, tool):
    work, outside, name = place.work, place.outside, "" if tool == "ls" else "file"
    (work / "link").symlink_to(outside)
    (work / "direct").symlink_to(outside / name)
    (work / "dangling").symlink_to(outside / "new")
    (work / "sub/up").symlink_to("../..")
    (work / "loop").symlink_to("loop")
    before = contents(outside)
    ways = (outside, "../work-not", "sub/../../work-not", "link", "sub/up/work-not", "new/../link", "loop/../link")
    for path in (*(f"{way}/{name}" for way in ways), "direct", "dangling", "..", "loop", "a\0b"):
        with pytest.raises(ToolError):
            place.use(tool, path)
    assert contents(outside) == before


@pytest.mark.parametrize("swapped", ["sub", "sub/file"])
@pytest.mark.parametrize("tool", ["read", "write", "edit", "ls"])
def test_a_link_made_at_any_moment_of_a_call_does_not_lead_out(place, monkeypatch, tool, swapped):
    victim, target = place.work / swapped, place.outside / ("" if swapped == "sub" else "file")
    (place.outside / "private-name").touch()
    before, left, refusals = contents(place.outside), [0], 0

    def swapping(real):
        def before_it(*args, **options):
            left[0] -= 1
            if left[0] == 0:
                os.rename(victim, place.work / "moved")
                os.symlink(target, victim)
            return real(*args, **options)

        return before_it

    for moment in range(1, 100):
        left[0] = moment
        with monkeypatch.context() as patch:
            for name in ("open", "stat", "lstat", "mkdir", "replace", "scandir"):
                patch.setattr(os, name, swapping(getattr(os, name)))
            try:
                assert "private" not in place.use(tool, "sub" if tool == "ls" else "sub/file")
            except ToolError:
                refusals += 1
        assert contents(place.outside) == before
        if left[0] > 0:  # The call ended before this moment, so every one has been tried.
            break
        victim.unlink()
        (place.work / "moved").rename(victim)
        (place.work / "sub/file").write_text("public")
    assert left[0] > 0 and (refusals or (tool, swapped) == ("ls", "sub/file"))


def test_links_and_absolute_paths_that_stay_inside_work(place):
    (place.work / "link").symlink_to("sub/file")
    place.use("write", "link", content="through")
    assert place.use("read", place.work / "sub/../sub/file") == "through"
    assert (place.work / "link").is_symlink()


def test_hard_links_and_pipes_do_no_harm(place):
    store = place.work.parent / "store/run.sqlite"
    store.write_text("journal")
    os.link(store, place.work / "hard")
    os.mkfifo(place.work / "pipe")
    for tool, path in (("read", "hard"), ("read", "pipe"), ("write", "pipe"), ("read", "sub"), ("write", ".")):
        with pytest.raises(ToolError):
            place.use(tool, path)
    place.use("write", "hard")
    assert store.read_text() == "journal" and place.use("ls", "") == "hard\npipe\nsub/"


def test_a_long_file_is_read_whole_in_pages_that_split_no_key(place):
    (place.work / "long").write_text("x" * 29_990 + KEY + "line\n" * 10_000)
    read, offset = "", 0
    while offset is not None:
        page, _, note = place.use("read", "long", offset=offset).partition("\n[The file has")
        read, offset = read + page, int(note.strip(".]").split()[-1]) if note else None
        assert len(page) <= 30_000
    assert read == "x" * 29_990 + "[masked]" + "line\n" * 10_000


def test_an_edit_needs_one_match_and_keeps_the_mode_line_ends_and_other_bytes(place):
    path = place.work / "script"
    path.write_bytes(b"\xe9\r\none\r\ntwo\r\naaa\r\n")
    path.chmod(0o750)
    for old, complaint in (("three", "not in"), ("aa", "more than once"), ("", "empty")):
        with pytest.raises(ToolError, match=complaint):
            place.use("edit", "script", old_text=old)
    place.use("edit", "script", old_text="one\ntwo", new_text="1\n2")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"\xe9\r\n1\r\n2\r\naaa\r\n", 0o750)
