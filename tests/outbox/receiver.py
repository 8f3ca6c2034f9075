"""A receiver of webhooks on loopback, which checks each post with the standard's own library."""

import base64
import contextlib
import os
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from standardwebhooks import Webhook

from tests.support import HANG_S, until

HANG = "hang"


def new_secret():
    return "whsec_" + base64.b64encode(os.urandom(32)).decode()


class Post(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int | str
    port: int  # The sender's, which tells its connections apart.

    @property
    def id(self):
        return self.headers["webhook-id"]


class Receiver:
    """It answers with each of `script` in turn, and then with `status`. With a certificate, it speaks HTTPS."""

    def __init__(self, dir, certificate=None):
        self.secret, self.secret_file = new_secret(), dir / "webhook-secret"
        self.secret_file.write_text(self.secret + "\n")
        self.posts, self.script, self.status, self.reply_headers = [], [], 204, {}
        self.released = threading.Event()  # Lets the posts that hang be answered.
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate)
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self._server.server_port}/hook"
        self.options = {"webhook": self.url, "webhook_secret_file": self.secret_file}
        self.flags = "--webhook", self.url, "--webhook-secret-file", self.secret_file

    def events(self):
        """The bodies of the posts that it took, each once."""
        return list({post.id: self.verified(post) for post in self.posts if post.status == 204}.values())

    def told(self):
        return [(event["type"], event["data"]["requestId"]) for event in self.events()]

    def until_told(self, count):
        return until(lambda: len(told := self.told()) >= count and told, f"{count} webhooks have come")

    def verified(self, post, secret=None):
        return Webhook(secret or self.secret).verify(post.body, post.headers)

    def close(self):
        self.released.set()
        self._server.shutdown()
        self._server.server_close()

    def _handler(receiver):
        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                body = self.rfile.read(size := int(self.headers["content-length"]))
                if len(body) < size:  # The sender was killed.
                    return
                status = receiver.script.pop(0) if receiver.script else receiver.status
                receiver.posts.append(Post(self.path, dict(self.headers), body, status, self.client_address[1]))
                if status == HANG:
                    receiver.released.wait(HANG_S)
                with contextlib.suppress(OSError):
                    self.send_response(500 if status == HANG else status)
                    for header in {"content-length": "0", **receiver.reply_headers}.items():
                        self.send_header(*header)
                    self.end_headers()

            def log_message(self, *_):
                pass

        return Handler
