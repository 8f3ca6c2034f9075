import contextlib

import pytest

from tests.peers.sets import HostSet


@pytest.fixture
def hosts(runs):
    with contextlib.closing(HostSet(runs)) as made:
        yield made
