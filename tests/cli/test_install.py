"""The package works when it is installed as users install it."""

import subprocess
import sys
import zipfile

import pytest

from tests.support import Client, Instance
from tests.support.instances import clean_env
from tests.support.tools import ROOT, need

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]


def wheel(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True)
    (built,) = tmp_path.glob("pidd_serve-*.whl")
    assert "pidd_serve/py.typed" in zipfile.ZipFile(built).namelist()
    return built


def git_url(tmp_path):
    need("git")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_outside_the_checkout_answers_a_turn(runs, tmp_path, source):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([tmp_path / "venv/bin/pip", "install", "-q", source(tmp_path)], check=True)
    command = [tmp_path / "venv/bin/pidd-serve", "run", runs.dir, "--listen", "127.0.0.1:0"]
    door = Instance(command, tmp_path / "log", None, cwd=tmp_path, env=clean_env())
    runs.instances.append(door)
    assert door.ready().turn("r1", "hi")["answer"]["text"] == "echo: hi"
    assert "<title>" in door.http.get("/").text
    assert door.stop() == 0

    command[1:3] = "host", tmp_path / "root"
    host = Instance(command, tmp_path / "host.log", None, cwd=tmp_path, env=clean_env())
    runs.instances.append(host)
    ada = Client(f"{host.ready().address}/runs/ada", (tmp_path / "root/token").read_text().strip())
    assert ada.turn("r1", "hi")["answer"]["text"] == "echo: hi"
    assert "<script" in host.http.get("/").text and "<script" in ada.http.get("/").text
    assert host.stop() == 0
