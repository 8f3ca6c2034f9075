"""Takes the docs' pictures: `python -m tests.console.screenshot`. Given a directory, it puts every look there."""

import contextlib
import sys
import tempfile
from pathlib import Path

from bench.console import chromium
from tests.console.scenes import LOOKS, each_look, scenes
from tests.support import Runs
from tests.support.tools import ROOT

PICTURES = {"run": ("console.png", 970), "host": ("console-host.png", 800)}  # Each file, and its height.


def main(directory=None):
    with tempfile.TemporaryDirectory() as root, contextlib.closing(Runs(root)) as runs, chromium() as browser:
        for name, tab in scenes(runs, browser):
            if directory:
                for look in each_look(tab):
                    tab.page.screenshot(path=Path(directory) / f"{name}-{look}.png")
            elif name in PICTURES:
                file, height = PICTURES[name]
                tab.page.set_viewport_size({**LOOKS["wide"], "height": height})
                tab.page.screenshot(path=ROOT / "docs" / file)


if __name__ == "__main__":
    main(*sys.argv[1:])
