"""The measured apps, in an instance that answers through ASGI alone."""

import runpy
from pathlib import Path

from pidd_serve.process import connection

assert connection.CycleWriter
connection.CycleWriter = lambda cycle: None
verbs = runpy.run_path(str(Path(__file__).with_name("apps.py")))["verbs"]
