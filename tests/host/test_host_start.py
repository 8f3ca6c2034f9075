"""A host that cannot start, on a socket that its clients already wait on."""

from pidd_serve import make_token
from tests.host.sockets import Caller


def test_waiting_clients_get_503_on_every_route_and_only_a_reader_hears_why(runs, held):
    root = "t" * 40
    (token_file := runs.root / "token").touch(0o600)
    token_file.write_text(root)
    chat = make_token(root, run="ada", scope="chat")
    callers = [
        Caller(held.address).send("/runs", root),
        Caller(held.address).send("/runs/ada/submit", root, requestId="r", content="hello"),
        Caller(held.address).send("/runs/ada/submit", chat, requestId="r", content="hello"),
        Caller(held.address).send("/health"),
        Caller(held.address).send("/runs"),
    ]
    runs.app("raise RuntimeError('no database')")
    assert held.spawn("--token-file", token_file, command="host", dir=runs.root / "root").wait() == 1
    heard = [(status, "no database" in body["message"]) for status, body in map(Caller.reply, callers)]
    assert heard == [(503, True), (503, True), (503, False), (503, False), (401, False)]
