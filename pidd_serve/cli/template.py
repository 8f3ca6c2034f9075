"""How a host starts its template: `python -m pidd_serve.cli.template FD preload|bare ROOT [FLAGS]`."""

from __future__ import annotations

import argparse
import re
import socket
import sys
from typing import NoReturn

from pidd_serve.access.secrets import Secrets
from pidd_serve.cli.flags import INSTANCE_FLAGS, add_flags, options_from, settings
from pidd_serve.cli.harness import HARNESS_FLAGS, app_from, harness_settings
from pidd_serve.door.app import App
from pidd_serve.host.options import host_options
from pidd_serve.http.access import check_sandbox
from pidd_serve.process.hosted.sources import Sources
from pidd_serve.process.hosted.template import Template
from pidd_serve.run.root import Root
from pidd_serve.util import logs


def main(fd: str, mode: str, *words: str) -> NoReturn:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("dir")
    add_flags(parser, "flags", (*HARNESS_FLAGS, *INSTANCE_FLAGS))
    args = parser.parse_args(words)
    given, root = settings(args, INSTANCE_FLAGS), Root(args.dir)
    logs.configure(as_json=given.get("log_format") == "json")
    Secrets().hide_from_children()
    control = socket.socket(fileno=int(fd))
    control.set_inheritable(False)

    def load() -> tuple[App, dict[str, str]]:
        app = app_from(args)
        sandbox = check_sandbox(root.runs / "NAME", app, host_options(root, options_from(given)))
        note = {"note": "no harness was named, so this one only echoes"} if app.harness == "echo" else {}
        return app, {"harness": app.harness, **note, **sandbox}

    package = re.split("[.:]", harness_settings(args)[1].get("app", "").strip())[0]
    Template(control, load, Sources(package)).run(preload=mode == "preload")


if __name__ == "__main__":
    main(*sys.argv[1:])
