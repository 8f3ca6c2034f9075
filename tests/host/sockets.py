"""Sockets handed down as systemd does it, and a client with no pool and no retries."""

import http.client
import json
import socket
import sys

from pidd_serve.process.listen import Address
from tests.support import HANG_S

# Moves a descriptor to 3, says whose it is, and becomes the command.
_HAND_DOWN = """
import os, sys
os.dup2(int(sys.argv[1]), 3)
os.environ.setdefault("LISTEN_PID", str(os.getpid()))
os.environ.setdefault("LISTEN_FDS", "1")
os.execv(sys.argv[2], sys.argv[2:])
"""


class HeldSocket:
    def __init__(self, runs, listener):
        self._runs, self._fd = runs, listener.fileno()
        self.address = str(Address.of(listener))

    def spawn(self, *args, **options):
        wrapper = [sys.executable, "-S", "-c", _HAND_DOWN, self._fd]
        return self._runs.spawn(*args, wrapper=wrapper, pass_fds=[self._fd], **options)

    def start(self, *args, **options):
        return self.spawn(*args, **options).ready()


class Caller:
    """One connection, made at once. Its request can be sent later, and its reply read later still."""

    def __init__(self, address):
        where = Address.parse(address)
        self.socket = socket.socket(socket.AF_UNIX if where.path else socket.AF_INET)
        self.socket.settimeout(HANG_S)
        abstract = address.startswith("unix:@") and address.replace("unix:@", "\0")
        self.socket.connect(abstract or where.path or (where.host, where.port))

    def send(self, route, token=None, **body):
        self.socket.sendall(request_bytes(route, token, **body))
        return self

    def reply(self):
        """The status and the body. The connection is then closed."""
        with self.socket, http.client.HTTPResponse(self.socket) as response:
            response.begin()
            self.headers = response.headers
            return response.status, json.loads(response.read())


def request_bytes(route, token=None, **body):
    content = json.dumps(body) if body else ""
    lines = [f"{'POST' if body else 'GET'} {route} HTTP/1.1", "Host: localhost", f"Content-Length: {len(content)}"]
    lines += [f"Authorization: Bearer {token}"] if token else []
    return "\r\n".join([*lines, "", content]).encode()


def call(address, route, token=None, **body):
    return Caller(address).send(route, token, **body).reply()
