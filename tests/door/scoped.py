"""Clients with scoped tokens."""

import time

import jwt
import pytest

from pidd_serve import make_token
from tests.support import Client

ROOT = "root-" + "0123456789abcdef" * 2


def signed(key=ROOT, algorithm="HS256", **claims):
    """A token as a backend would make it. A claim that is None is left out."""
    claims = {"run": "run", "scope": "chat read approve", "exp": int(time.time()) + 3600, **claims}
    return jwt.encode({name: value for name, value in claims.items() if value is not None}, key, algorithm)


@pytest.fixture
def holder():
    """Gives a client of a door, with a token of these scopes."""
    clients = []

    def holder(door, scope, **options):
        clients.append(Client(door.address, make_token(ROOT, run="run", scope=scope, **options)))
        return clients[-1]

    yield holder
    for client in clients:
        client.http.close()
