"""The examples and the hook in the docs."""

import re
import subprocess
import sys

import pytest

from tests.support import HANG_S
from tests.support.instances import clean_env
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

READS_PROC = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize("example", ["three_processes.py", pytest.param("child_hook.py", marks=READS_PROC)])
def test_the_example_checks_out(example):
    subprocess.run([sys.executable, ROOT / "examples" / example], check=True, timeout=HANG_S, env=clean_env())


def test_the_hook_in_the_docs_answers(serve):
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/hooks.md").read_text(), re.DOTALL)[1], names)
    door = serve(names["app"])
    stream = door.events()
    assert door.turn("r1", "hello there")["answer"]["text"] == "HELLO THERE"
    stream.until("run_end", requestId="r1")
    assert stream.text() == "HELLO THERE"
