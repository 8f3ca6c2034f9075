"""A token that expires while a file is on its way."""

import http.client
import os
import time

import pytest

from pidd_serve import make_token
from pidd_serve.limits import MIB
from tests.files.support import outcome_of
from tests.support import until


def test_a_transfer_ends_with_its_token_and_never_passes_for_whole(place):
    with open(place.work / "large", "wb") as file:
        file.truncate(256 * MIB)  # More than the sockets hold.
    token = make_token(place.token, run="run", scope="chat read", ttl=3)
    expired = time.time() + 4
    download = place.begin("GET", "/files/large", token)
    upload = place.begin("PUT", "/files/uploads/late", token, content_length=8, expect="100-continue")
    reply = download.getresponse()
    assert reply.status == 200 and b"100 Continue" in upload.sock.recv(100)
    upload.send(b"half")
    until(lambda: time.time() > expired, "the token has expired")

    upload.send(b"rest")
    assert outcome_of(upload) == (401, "UNAUTHORIZED")
    assert os.listdir(place.work) == ["large"] and os.listdir(place.dir / "incoming") == []
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        reply.read()
    download.close()
