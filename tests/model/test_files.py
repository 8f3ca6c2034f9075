"""The file tools, and their confinement to work/."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from pidd_serve.access.secrets import Secrets
from pidd_serve.harnesses.model import saving
from pidd_serve.harnesses.model.files import FileTools
from pidd_serve.harnesses.model.tools import ToolCall, ToolError
from tests.model.given import KEY, bash, call
from tests.support.files import contents

OTHER_KEY = "-----BEGIN KEY-----\nMIIEvQ\n-----END KEY-----"


@pytest.fixture
def place(tmp_path):
    """A run's directory with a neighbour, and a way to call a tool in it."""
    work, outside = tmp_path / "run/work", tmp_path / "run/work-not"
    for directory in (work / "sub", outside, tmp_path / "run/store"):
        directory.mkdir(parents=True)
    (outside / "file").write_text("private")
    (work / "sub/file").write_text("public")
    turn = SimpleNamespace(run=SimpleNamespace(work=work, dir=work.parent))

    tools = FileTools([str(work / "server.py")])

    def use(tool, path, unapproved=False, **arguments):
        arguments = {"path": str(path), "content": "new", "old_text": "p", "new_text": "P", **arguments}
        return getattr(tools, tool)(ToolCall(turn, "id", tool, arguments, Secrets(KEY, OTHER_KEY), "scope", unapproved))

    return SimpleNamespace(work=work, outside=outside, use=use)


@pytest.mark.real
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
    for tool, path in (
        ("read", "hard"),
        ("write", "hard"),
        ("read", "pipe"),
        ("write", "pipe"),
        ("read", "sub"),
        ("write", "."),
    ):
        with pytest.raises(ToolError):
            place.use(tool, path)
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
    path.write_bytes(b"\xc3\xa9\r\none\r\ntwo\r\naaa\r\n")
    path.chmod(0o750)
    for old, complaint in (("three", "not in"), ("aa", "more than once"), ("", "empty")):
        with pytest.raises(ToolError, match=complaint):
            place.use("edit", "script", old_text=old)
    place.use("edit", "script", old_text="one\ntwo", new_text="1\n2")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"\xc3\xa9\r\n1\r\n2\r\naaa\r\n", 0o750)


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("x\na\r\nb\nc\r\n", "a\nb", "1\n2", "x\n1\r\n2\nc\r\n"),
        ("a\r\nb\nc\r\n", "a\nb\nc", "a\nnew\nb\nc", "a\r\nnew\nb\nc\r\n"),
        ("a\nb\r\n", "b", "b\nc", "a\nb\r\nc\r\n"),
        ("a\r\nb", "\nb", "\nc\nd", "a\r\nc\r\nd"),
        ("a\nb\n", "a\r\nb", "b\r\na", "b\na\n"),
        ("a\rb\r", "a\nb", "b\na", "b\ra\r"),
        ("\ufeffa\u2028b", "a", "\\1\n", "\ufeff\\1\n\u2028b"),
        (f'{{"key":"{KEY}","debug":0}}', '"debug":0', '"debug":1', f'{{"key":"{KEY}","debug":1}}'),
        (f"A={OTHER_KEY}\nB={KEY}\nC=1", "B=[masked]\nC=1", "C=2\nB=[masked]", f"A={OTHER_KEY}\nC=2\nB={KEY}"),
        (f"A={KEY}\nB=1", "A=[masked]\n", "", "B=1"),
        ("Keys are hidden.", "hidden", "[masked]", "Keys are [masked]."),
    ],
)
def test_an_edit_changes_only_what_it_names(place, before, old, new, after):
    (place.work / "f").write_bytes(before.encode())
    place.use("edit", "f", old_text=old, new_text=new)
    assert (place.work / "f").read_bytes().decode() == after


def test_a_file_that_is_read_changed_and_written_keeps_its_secrets_and_its_mark(place):
    path, before = place.work / ".env", f"\ufeffA={KEY}\r\n# [masked]\r\nB={OTHER_KEY}\r\nDEBUG=0\r\n"
    path.write_bytes(before.encode())
    shown = place.use("read", ".env")
    assert shown == "A=[masked]\r\n# [masked]\r\nB=[masked]\r\nDEBUG=0\r\n"
    place.use("write", ".env", content=shown.replace("=0", "=1"))
    assert path.read_bytes().decode() == before.replace("=0", "=1")
    assert "[masked] as plain text" in place.use("write", "copy", content=shown)


@pytest.mark.parametrize(
    ("before", "tool", "arguments", "complaint"),
    [
        (f"A={KEY}", "write", {"content": "RENAMED=[masked]"}, "stands for a secret"),
        ("A=a-key-that-has-left-our-environment", "write", {"content": "A=[masked]"}, "stands for a secret"),
        (f"{KEY}\n{OTHER_KEY}", "write", {"content": "[masked]"}, "stands for a secret"),
        (f"A={KEY}\nB=1", "edit", {"old_text": "B=1", "new_text": "B=[masked]"}, "stands for a secret"),
        (f"A={KEY}", "edit", {"old_text": "A=[mask"}, "stands for a secret"),
        (f"A={KEY}", "edit", {"old_text": f"A={KEY[:5]}", "new_text": f"A={KEY[:5]} "}, "not in"),
    ],
)
def test_a_change_that_could_destroy_or_reveal_a_secret_is_refused(place, before, tool, arguments, complaint):
    (place.work / "f").write_text(before)
    with pytest.raises(ToolError, match=complaint):
        place.use(tool, "f", **arguments)
    assert (place.work / "f").read_text() == before


@pytest.mark.parametrize("data", [*("p\ncafé".encode(name) for name in ("latin-1", "utf-16", "utf-16-le")), b"p\0\1"])
@pytest.mark.parametrize("tool", ["read", "edit"])
def test_what_is_not_utf8_text_is_refused_by_name(place, tool, data):
    (place.work / "f").write_bytes(data)
    with pytest.raises(ToolError, match="'f' is not UTF-8 text: line"):
        place.use(tool, "f")
    assert (place.work / "f").read_bytes() == data


@pytest.mark.parametrize("tool", ["write", "edit"])
def test_a_read_only_file_is_left_alone(place, tool):
    (place.work / "sub/file").chmod(0o444)
    with pytest.raises(ToolError, match=r"read-only \(mode 444\)"):
        place.use(tool, "sub/file")
    assert (place.work / "sub/file").read_text() == "public"


@pytest.mark.skipif(os.geteuid() != 0 or sys.platform != "linux", reason="gives a file away, and reads its attributes")
@pytest.mark.parametrize("tool", ["write", "edit"])
def test_the_owner_and_attributes_are_kept_or_nothing_changes(place, monkeypatch, tool):
    path = place.work / "sub/file"
    os.chown(path, 1234, 5678)
    os.setxattr(path, "user.origin", b"here")

    def as_an_ordinary_user(*_):
        raise PermissionError

    with monkeypatch.context() as patch, pytest.raises(ToolError, match=r"owner \(1234:5678\)"):
        patch.setattr(os, "fchown", as_an_ordinary_user)
        place.use(tool, "sub/file")
    assert (path.read_text(), os.listdir(path.parent)) == ("public", ["file"])
    place.use(tool, "sub/file")
    assert path.read_text() != "public"
    assert (path.stat().st_uid, path.stat().st_gid, os.getxattr(path, "user.origin")) == (1234, 5678, b"here")


def test_hard_links_stay_linked_inside_work_and_unchanged_outside(place):
    for name in ("a", "sub/b"):
        os.link(place.outside / "file", place.work / name)
    assert "keep the old content" in place.use("edit", "a")
    assert (place.work / "sub/b").samefile(place.work / "a") and (place.work / "a").read_text() == "Private"
    assert (place.outside / "file").read_text() == "private"


def test_edits_side_by_side_all_hold(place):
    (place.work / "f").write_text("abcdefgh")
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda old: place.use("edit", "f", old_text=old, new_text=old.upper()), "abcdefgh"))
    assert (place.work / "f").read_text() == "ABCDEFGH"


def test_an_edit_does_not_undo_what_another_program_wrote_meanwhile(place, monkeypatch):
    path, save = place.work / "sub/file", saving.save
    monkeypatch.setattr(saving, "save", lambda *args: (path.write_text("theirs, and longer"), save(*args)))
    with pytest.raises(ToolError, match="Another program changed"):
        place.use("edit", "sub/file")
    assert path.read_text() == "theirs, and longer"


@pytest.mark.parametrize(
    "path",
    [
        *(".git/hooks/pre-commit", "sub/../.GIT/config", "sub/.git", ".gitattributes", ".husky/pre-push", ".envrc"),
        *(".vscode/tasks.json", ".github/workflows/ci.yml", "env/lib/python3.11/site-packages/a.pth", "server.py"),
        *("node_modules/.bin/tsc", ".mcp.json", ".claude/settings.json", ".pre-commit-config.yaml"),
    ],
)
def test_a_file_that_runs_by_itself_needs_approval(place, path):
    assert place.use("guarded", path) and place.use("guarded", place.work / path)
    with pytest.raises(ToolError, match="needs the user's approval"):
        place.use("write", path, unapproved=True)
    assert not (place.work / path).exists()
    assert place.use("write", path).startswith("Wrote")


def test_what_links_and_a_repositorys_settings_make_runnable_needs_approval(place):
    repository = """
        git init -q . && git config core.hooksPath 'my hooks' && git config include.path ../common.ini
        printf '[filter "x"]\\n  clean = sh tools/clean.sh %%f\\n' >common.ini
        mkdir tools env; touch tools/clean.sh env/pyvenv.cfg
        ln -s ../../tools/check .git/hooks/pre-push; ln -s .git/hooks short; ln -s tools/env .envrc; ln .git/config hard
        git init -q --bare bare; git init -q --separate-git-dir kept apart; mkdir -p nearly/objects nearly/refs
    """
    subprocess.run(["sh", "-ec", repository], cwd=place.work, check=True)
    guarded = ["my hooks/pre-commit", "common.ini", "tools/clean.sh", "tools/check", "tools/env", "short/pre-commit"]
    guarded += ["bare/config", "kept/hooks/pre-commit", "nearly/HEAD", "env/bin/activate"]
    ordinary = ["tools/other", "sub/file", ".gitignore", ".env", "Makefile", "package.json", "apart/a", "HEAD", "a\0"]
    assert [path for path in guarded + ordinary if place.use("guarded", path)] == guarded
    with pytest.raises(ToolError, match=r"is '\.git/config'"):
        place.use("write", "hard", unapproved=True)


@pytest.mark.real
def test_a_hook_is_an_ask_as_a_command_is(serve, runs):
    hook, script = runs.dir / "work/.git/hooks/pre-commit", call("write", path=".git/hooks/pre-commit", content="id")
    door = serve(tools=["files"])
    for allowed in (False, True):
        door.submit(f"r{allowed}", script)
        ask = door.until_ask()
        assert ask["question"]["arguments"]["path"] == ".git/hooks/pre-commit" and not hook.exists()
        door.post("/answer", id=ask["id"], answer=allowed)
        door.until_state(f"r{allowed}", "done")
        assert hook.exists() == allowed
    door = serve(tools=["files"], approve="never")
    assert not door.result(call("edit", path=".git/hooks/pre-commit", old_text="id", new_text="true"))[0]


@pytest.mark.real
def test_a_link_from_an_earlier_call_of_the_reply_does_not_avoid_the_ask(serve, runs):
    door = serve(tools=["files", "bash"])
    door.submit("r", bash("mkdir -p .git/hooks; ln -s .git/hooks h") + "\n" + call("write", path="h/x", content="id"))
    door.post("/answer", id=door.until_ask()["id"], answer=True)
    door.until_state("r", "done")
    assert "needs the user's approval" in str(runs.messages()[-2]) and not os.listdir(runs.dir / "work/.git/hooks")
