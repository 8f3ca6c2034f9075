"""A host that passes a request on holds neither its body nor its reply."""

import hashlib
import os
import re
import socket
from pathlib import Path

import pytest

from pidd_serve.limits import MIB
from tests.host.hosts import refusal
from tests.peers.sets import TOKEN, names
from tests.support import until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not os.path.exists("/proc"), reason="needs /proc")]

PIECE, PIECES = os.urandom(MIB), 200


def peak_bytes(host):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{host.pid}/status").read_text())[1]) * 1024


def test_a_large_file_goes_up_and_comes_down_to_a_slow_reader_in_little_memory(hosts):
    front, (name,) = hosts.start(2)[0], names(of2=1)
    url, before = f"/runs/{name}/files/caf%C3%A9%20100%25.bin", peak_bytes(front)
    sent = front.http.put(url, content=(PIECE for _ in range(PIECES))).json()
    assert (sent["path"], sent["bytes"]) == ("café 100%.bin", PIECES * MIB)

    digest = hashlib.sha256()
    with front.http.stream("GET", url) as unread:
        # The first reply stays unread for as long as a second takes to come whole.
        with front.http.stream("GET", url) as reply:
            assert sum(map(len, reply.iter_bytes())) == int(reply.headers["content-length"]) == PIECES * MIB
        for piece in unread.iter_bytes():
            digest.update(piece)
    with open(hosts.root(1) / "runs" / name / "work" / sent["path"], "rb") as stored:
        assert digest.digest() == hashlib.file_digest(stored, "sha256").digest() and stored.tell() == PIECES * MIB
    assert peak_bytes(front) - before < 20 * MIB


def test_an_upload_that_is_refused_or_given_up_leaves_nothing(hosts):
    front, (name,) = hosts.start(2, "--max-upload", "4MiB")[0], names(of2=1)
    assert front.http.put(f"/runs/{name}").is_success
    run, (host, port) = hosts.root(1) / "runs" / name, hosts.addresses[0].split(":")

    def begin(framing, body):
        client = socket.create_connection((host, int(port)))
        head = f"PUT /runs/{name}/files/a HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {TOKEN}\r\n{framing}\r\n\r\n"
        client.sendall(head.encode() + body)
        return client

    with begin(f"content-length: {100 * MIB}", PIECE) as client:
        assert client.recv(12) == b"HTTP/1.1 413" and not (run / "incoming").exists()
    with begin("transfer-encoding: chunked", b"%x\r\n%s\r\n" % (MIB, PIECE)):
        until((run / "incoming").exists, "the owner receives")
    assert refusal(front.http.get(f"/runs/{name}/files/a")) == (404, "NOT_FOUND")
    hosts.stop()
    assert not (run / "work/a").exists() and not list(run.glob("incoming/*"))
