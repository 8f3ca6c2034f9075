"""A door whose turns are confined shell scripts."""

import itertools

from pidd_serve.harnesses.exec import exec_app
from tests.harnesses.support import served

_numbers = itertools.count()


def shell(runs, argv=("sh",), **options):
    return served(runs, exec_app(argv, replay=False), **{"sandbox": "on", **options})


def run(door, script):
    """The script's output, or the message of its failure."""
    request_id = f"r{next(_numbers)}"
    reply = door.turn(request_id, script)
    return reply["answer"]["text"] if reply["turn"]["state"] == "done" else door.request(request_id)["turn"]["message"]


def write(path, text="marker\n", mode=0o600):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path
