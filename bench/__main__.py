"""`python -m bench [SECTION...]`. Run it on a quiet machine."""

import argparse
import importlib
import inspect
import os
import platform
import resource
import shutil
import sqlite3
import sys
from pathlib import Path

from bench.servers import scratch

DEFAULT = ("side_by_side", "history", "lifecycle", "steps", "wide")
# `files` needs 3 GB of disk. `host` needs root, Node and the model extra, `host_scale` and `retention` 1 GB of disk.
# `ticks` needs 2 GB of disk.
# The next need ten minutes, root and systemd, the model extra, a browser, and Landlock.
# The last two compare ways to write a reply, and kinds of token.
ON_REQUEST = (
    "calls",
    "files",
    "host",
    "host_scale",
    "ticks",
    "retention",
    "memory",
    "parked",
    "model",
    "console",
    "sandbox",
    "direct_writer",
    "tokens",
)

parser = argparse.ArgumentParser("python -m bench")
parser.add_argument("sections", nargs="*", help=f"any of {', '.join(DEFAULT + ON_REQUEST)}; by default the first five")
parser.add_argument("--rounds", type=int, default=5)
args = parser.parse_args()
if unknown := set(args.sections) - {*DEFAULT, *ON_REQUEST}:
    parser.error(f"there is no section {min(unknown)}")
if not shutil.which("wrk"):
    sys.exit("The load comes from wrk. Install it: apt-get install wrk")
_, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))

print(f"{os.cpu_count()} cores, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}")
with scratch() as long_runs:
    for name in args.sections or DEFAULT:
        run = importlib.import_module(f"bench.{name}").run
        run(args.rounds, *([Path(long_runs)] if "root" in inspect.signature(run).parameters else []))
