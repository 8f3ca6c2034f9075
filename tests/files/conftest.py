import pytest

from pidd_serve import make_token
from tests.door.conftest import later, serve  # noqa: F401
from tests.door.scoped import ROOT, holder  # noqa: F401
from tests.files.support import APP, Place
from tests.host.hosts import Host
from tests.support import Client


@pytest.fixture
def lone(runs, serve):  # noqa: F811
    return _place(serve(APP, token=ROOT, max_upload=Place.LIMIT), runs.dir, ROOT)


@pytest.fixture
def hosted(runs):
    host = Host(runs, "--app", "tests.files.support:APP", "--max-upload", Place.LIMIT)
    assert host.http.put("/runs/run").status_code == 200
    return _place(host.run("run"), host.root / "runs/run", host.token, host)


@pytest.fixture(params=["lone", pytest.param("hosted", marks=pytest.mark.slow)])
def place(request):
    return request.getfixturevalue(request.param)


def _place(door, dir, token, host=None):
    def scoped(scope, subject=None, **options):
        return Client(door.address, make_token(token, run="run", scope=scope, subject=subject, **options))

    return Place(door, dir, token, scoped, host)
