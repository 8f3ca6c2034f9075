"""`--allow-read`, `--allow-write`, what a program is given so that it can run, and `home/`."""

import os
import sys

import pytest

from pidd_serve import fork_run
from tests.sandbox.support import run, shell, write


@pytest.fixture
def user_home(runs, monkeypatch):
    (home := runs.root / "user").mkdir()
    monkeypatch.setenv("HOME", str(home))
    return home


def readable(door, *paths):
    """The names of those that a child can read."""
    lines = [f"if head -c 1 '{path}' >/dev/null 2>&1; then echo '{path.name}'; fi" for path in paths]
    return run(door, "\n".join(lines)).splitlines()


def test_allowed_paths_can_be_read_or_written_and_their_neighbours_cannot(runs):
    data, out = write(runs.root / "my data/deep/data"), write(runs.root / "out/old").parent
    single, neighbour = write(runs.root / "single"), write(runs.root / "neighbour")
    with shell(runs, allow_read=runs.root / "my data", allow_write=[out, single]) as door:
        assert readable(door, data, single, neighbour) == ["data", "single"]
        assert "Permission denied" in run(door, f"echo x >>'{data}'")
        assert run(door, f"echo x >{out}/new && rm {out}/old && chmod 640 {out}/new && echo y >{single}") == ""
    assert os.listdir(out) == ["new"] and single.read_text() == "y\n"


def test_allowing_a_directory_that_holds_runs_and_tokens_allows_none_of_them(runs):
    runs.tampered = True
    note, token = write(runs.root / "note"), write(runs.root / "keys/own", "a-token")
    near, far = write(runs.root / "near/store/run.sqlite"), write(runs.root / "a/b/far/store/run.sqlite")
    (runs.root / "near/token-file").symlink_to(others := write(runs.root / "keys/others"))
    (runs.dir).mkdir()
    write(runs.dir / "token", "a-token")  # So that the test's client finds it.
    with shell(runs, allow_read=[runs.root], token_file=token) as door:
        assert readable(door, note, token, others, near, far, runs.dir / "store/run.sqlite") == ["note"]
        assert readable(door, write(runs.root / "later/store/run.sqlite"), write(runs.root / "new")) == ["new"]


def test_a_run_under_a_system_directory_keeps_its_store_and_its_siblings_closed(runs, monkeypatch):
    from pidd_serve.harnesses.sandbox import places

    runs.tampered = True
    monkeypatch.setattr(places, "_SYSTEM", (*places._SYSTEM, str(runs.root)))
    library, sibling = write(runs.root / "lib/library"), write(runs.root / "sibling/store/run.sqlite")
    with shell(runs) as door:
        assert readable(door, library, sibling, runs.dir / "token", runs.dir / "store/run.sqlite") == ["library"]
        assert "Permission denied" in run(door, f"ls {sibling.parent}")


def test_a_link_that_a_child_plants_does_not_widen_the_next_childs_sandbox(runs, monkeypatch):
    secret, shared = write(runs.root / "secret/bin/key", mode=0o700), write(runs.root / "shared/docs/a").parents[1]
    monkeypatch.setenv("PATH", f"{runs.dir}/work/bin:{shared}/bin:{os.environ['PATH']}")
    plant = f"ln -s {secret.parent} bin; ln -s {secret.parent} {shared}/bin; ln -s {secret.parent} ../home/bin"
    with shell(runs, allow_write=[shared]) as door:
        assert run(door, plant) == ""
    with shell(runs, allow_write=[shared], allow_read=[runs.dir / "work/../home"]) as door:
        assert readable(door, secret) == []


def test_a_script_gets_its_interpreter_and_the_code_beside_it_but_no_other_file(runs):
    project = runs.root / "project"
    write(project / "helper.py", "from package import WORD")
    write(project / "package/__init__.py", "WORD = 'imported'")
    write(project / ".env")
    write(project / "keys.sh")
    source = "import helper, os, sys\nprint(helper.WORD, flush=True)\nopen(os.path.dirname(__file__) + '/.env')"
    script = write(project / "agent.py", f"#!{sys.executable} -S\n{source}", 0o700)
    commands = [[script], [sys.executable, "-S", script], ["/bin/sh", "-c", f"cd . && A=1 exec '{script}' | cat >&2"]]
    for command in commands[:2]:
        with shell(runs, list(map(str, command))) as door:
            assert f"Permission denied: '{project}/.env'" in run(door, "")
    with shell(runs, [*commands[2][:2], commands[2][2] + "; exit 1"]) as door:
        assert "imported" in run(door, "")
    with shell(runs, [sys.executable, "-S", str(write(project / "nosy.py", f"open('{project}/keys.sh')"))]) as door:
        assert "Permission denied" in run(door, "")


def test_a_system_program_may_lead_to_an_installation_elsewhere(runs, monkeypatch):
    from pidd_serve.harnesses.sandbox import places

    local = runs.root / "local/bin"
    monkeypatch.setattr(places, "_SYSTEM", (*places._SYSTEM, str(local)))
    monkeypatch.setenv("PATH", f"{local}:/usr/bin:/bin")
    interpreter = write(runs.root / "runtime/bin/interpreter", "#!/bin/sh\nlinked", 0o700)
    write(local / "agent", f"#!{interpreter}\n", 0o700)
    (local / "linked").symlink_to(write(runs.root / "tool/bin/tool", "#!/bin/sh\necho ran", 0o700))
    with shell(runs, ["agent"]) as door:
        assert run(door, "") == "ran\n"


def test_a_file_that_is_only_an_argument_is_not_allowed(runs):
    with shell(runs, ["cat", str(write(runs.root / "marker", mode=0o700))]) as door:
        assert "Permission denied" in run(door, "")


def test_programs_on_path_in_the_users_home_run_and_the_logins_beside_them_stay_closed(runs, user_home, monkeypatch):
    tool = write(user_home / ".local/share/tool/bin/tool", "#!/bin/sh\ncat ${0%/*}/../share/tool/lib/data", 0o700)
    write(user_home / ".local/share/tool/lib/data", "ran\n")
    write(user_home / ".cargo/bin/build", "#!/bin/sh\necho built", 0o700)
    (user_home / ".local/bin").mkdir()
    (user_home / ".local/bin/tool").symlink_to(tool)
    logins = [write(user_home / name) for name in (".cargo/credentials", ".local/share/agent/auth", ".netrc")]
    monkeypatch.setenv("PATH", f"{user_home}/.local/bin:{user_home}/.cargo/bin:{user_home}:/usr/bin:/bin")
    with shell(runs) as door:
        assert run(door, "tool; build") == "ran\nbuilt\n"
        assert readable(door, *logins) == []
        assert "Permission denied" in run(door, f"ls {user_home}")


def test_an_allowed_path_of_the_users_home_appears_in_home_for_as_long_as_it_is_allowed(runs, user_home):
    login = write(user_home / ".local/share/agent/auth", "login\n")
    write(user_home / ".gitconfig", "settings\n")
    with shell(runs) as door:
        assert run(door, "mkdir -p ~/.local/share/agent && echo early >~/.local/share/agent/own") == ""
    with shell(runs, allow_read=["~/.gitconfig", login], allow_write="~/.local/share/agent") as door:
        script = "cd; cat .gitconfig .local/share/agent/auth; echo renewed >.local/share/agent/auth"
        assert run(door, script) == "settings\nlogin\n"
        assert login.read_text() == "renewed\n"
        assert run(door, "cat ~/.local/share/agent.replaced-*/own") == "early\n"
    with shell(runs) as door:
        assert run(door, "echo mine >~/.gitconfig && mkdir ~/.local/share/agent") == ""
    assert (user_home / ".gitconfig").read_text() == "settings\n"


def test_making_those_links_follows_none_that_a_child_has_planted(runs, user_home):
    victim = write(runs.root / "victim/agent")
    (link := runs.root / "victim/link").symlink_to("agent")
    write(user_home / ".config/agent", "settings\n")
    with shell(runs, allow_read="~/.config/agent") as door:
        record = f'["../../victim/link", "{link}", ".config/link"]'
        assert run(door, f"cd; rm -r .config; ln -s {victim.parent} .config; echo '{record}' >.pidd-serve-links") == ""
        assert run(door, "cat ~/.config/agent") == "settings\n"
    assert victim.read_text() == "marker\n" and sorted(os.listdir(victim.parent)) == ["agent", "link"]


def test_a_childs_state_goes_to_home_wherever_the_user_keeps_theirs_and_follows_a_fork(runs, user_home, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(user_home / "data"))
    state = "${XDG_DATA_HOME:-$HOME/.local/share}"
    with shell(runs) as door:
        assert run(door, f"mkdir -p {state} && echo kept >{state}/session; ls -A") == ""
    fork_run(runs.dir, runs.root / "copy")
    runs.dir = runs.root / "copy"
    with shell(runs) as door:
        assert run(door, f"cat {state}/session; echo $HOME") == f"kept\n{runs.dir}/home\n"


def test_a_run_from_before_there_was_a_home_gets_one(runs):
    with shell(runs) as door:
        (runs.dir / "home").rmdir()
        assert run(door, "echo x >~/file && ls ~") == "file\n"


def test_an_unconfined_command_keeps_the_users_home_but_never_has_work(runs, user_home, monkeypatch):
    with shell(runs, sandbox="auto") as door:
        assert run(door, "echo $HOME") == f"{user_home}\n"
    monkeypatch.setenv("HOME", str(runs.dir / "work"))
    with shell(runs, sandbox="auto") as door:
        assert run(door, "echo $HOME") == f"{runs.dir}/home\n"


@pytest.mark.parametrize(
    "command",
    [
        "timeout 60 {python} -X utf8 -W ignore {project}/agent.py",
        "cd {project} && {python} agent.py",
        "cd {project}; {python} -m agent",
        "sh -ec 'sh -e {project}/agent.sh'",
    ],
)
def test_a_script_is_found_however_the_command_names_it(runs, command):
    project = write(runs.root / "project/agent.py", "print('ran')").parent
    write(project / "agent.sh", "echo ran")
    with shell(runs, ["sh", "-c", command.format(python=f"{sys.executable} -S", project=project)]) as door:
        assert run(door, "") == "ran\n"


def test_an_environment_brings_the_packages_that_setuptools_installed_as_editable(runs):
    module, secret = write(runs.root / "project/shop/cart.py"), write(runs.root / "project/.env")
    finder = runs.root / "env/lib/python3.11/site-packages/__editable___shop_1_finder.py"
    write(finder, f"MAPPING: dict[str, str] = {{'shop': '{module.parent}'}}\n")
    with shell(runs, [str(write(runs.root / "env/bin/agent", "#!/bin/sh\nexec sh", 0o700))]) as door:
        assert readable(door, module, secret) == ["cart.py"]
