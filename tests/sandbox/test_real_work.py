"""Everyday tools work in the sandbox, with no path allowed."""

import json
import sys
import zipfile

import pytest

from tests.sandbox.support import run, shell, write
from tests.support.tools import need

pytestmark = pytest.mark.real


@pytest.fixture
def door(runs):
    with shell(runs, ["sh", "-e"]) as door:
        yield door


def test_git(door):
    need("git")
    script = """
        git config --global user.name Ada; git config --global user.email ada@example.com
        git init -qb main repo; cd repo; echo 'echo one' >run; chmod +x run; git add .; git commit -qm first
        git switch -qc side; echo two >other; git add .; git commit -qm second
        git switch -q main; git merge -q --no-ff side; git gc -q
        cd ..; git clone -q repo copy; cd copy; ./run; git log --format=%an | uniq -c | tr -d ' '
    """
    assert run(door, script) == "one\n3Ada\n"


def test_a_virtual_environment_and_pip(runs, door):
    with zipfile.ZipFile(runs.dir / "work/greet-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greet.py", "def main(): print('hello')")
        wheel.writestr("greet-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1\n")
        wheel.writestr("greet-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greet-1.dist-info/entry_points.txt", "[console_scripts]\ngreet = greet:main\n")
        wheel.writestr("greet-1.dist-info/RECORD", "")
    script = f"{sys.executable} -m venv env; env/bin/pip install -q --no-index greet-*.whl >&2; env/bin/greet"
    assert run(door, script) == "hello\n"


def test_npm(runs, door):
    need("npm")
    package = {"name": "greet", "version": "1.0.0", "bin": "cli.js", "scripts": {"postinstall": "touch built"}}
    write(runs.dir / "work/greet/package.json", json.dumps(package))
    write(runs.dir / "work/greet/cli.js", "#!/usr/bin/env node\nconsole.log('hello')")
    script = """
        npm pack ./greet >&2; mkdir app; cd app; echo {} >package.json
        npm install --offline --no-audit ../greet-1.0.0.tgz >&2; ls node_modules/greet/built; node_modules/.bin/greet
    """
    assert run(door, script) == "node_modules/greet/built\nhello\n"


def test_a_c_compiler(runs, door):
    write(runs.dir / "work/hello.c", '#include <stdio.h>\nint main(void) { puts("hello"); }\n')
    assert run(door, f"{need('cc')} -O2 -o hello hello.c; ./hello") == "hello\n"


def test_tar_and_cp_keep_modes_and_times(door):
    script = """
        mkdir from to; touch -d @86400 from/file; chmod 741 from/file; ln -s file from/link
        tar -c --owner=4242 from | tar -xp -C to; cp -a to/from copy; stat -c '%a %Y' copy/file
    """
    assert run(door, script) == "741 86400\n"


def test_a_node_project_that_holds_the_run(runs):
    runs.tampered = True
    write(runs.root / "package.json", '{"type": "module"}')
    write(runs.root / "node_modules/greet/index.js", "module.exports = 'hello'")
    write(runs.root / "lib/words.js", "export { default } from 'greet'")
    closed = [write(runs.root / name) for name in (".env", "other/work/app.js", "other/store/run.sqlite")]
    source = f"""
        import word from './lib/words.js'; import fs from 'fs'
        for (const path of {json.dumps(list(map(str, closed)))}) fs.readFile(path, (error) => console.log(error?.code))
        console.log(word)
    """
    with shell(runs, [str(need("node")), str(write(runs.root / "agent.js", source))]) as door:
        assert run(door, "").split() == ["hello", *["EACCES"] * 3]
