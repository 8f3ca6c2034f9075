from concurrent.futures import ThreadPoolExecutor

import pytest

from pidd_serve import App
from tests.door.puppet import Puppet, Served
from tests.door.scoped import holder  # noqa: F401


@pytest.fixture
def serve(runs):
    """Serve `runs.dir` from a thread. It takes a hook or an app, and `serve_run`'s options."""
    doors = []

    def serve(hook=None, *, token=None, ready=True, **options):
        app = hook if isinstance(hook, App) else App(hook or Puppet())
        if token:
            options["token_file"] = runs.root / "token"
            options["token_file"].touch(0o600)
            options["token_file"].write_text(token)
        doors.append(Served(runs, app, token, options))
        door = doors[-1].connect()
        if ready:
            door.status()
        return door

    yield serve
    for door in doors:
        door.stop()
        if door.http:
            door.http.close()


@pytest.fixture
def door(serve):
    return serve()


@pytest.fixture
def later():
    """Make a call on another thread. Gives a future."""
    pool = ThreadPoolExecutor(32)
    yield pool.submit
    pool.shutdown(wait=False)
