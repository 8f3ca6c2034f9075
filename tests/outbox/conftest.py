import contextlib

import pytest

from tests.outbox.receiver import Receiver


@pytest.fixture
def receiver(tmp_path):
    with contextlib.closing(Receiver(tmp_path)) as receiver:
        yield receiver
