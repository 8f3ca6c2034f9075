"""The parsers that we wrote take anything: they give a value or a named refusal, and never crash."""

import contextlib
import json
import re
import socket
from urllib.parse import quote_from_bytes

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from pidd_serve.client.target import parse_target
from pidd_serve.errors import BadRequestError, ForbiddenError, UsageError
from pidd_serve.http.call import whole_number
from pidd_serve.http.guard import Guard
from pidd_serve.process.listen import Address
from pidd_serve.protocol import wire
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.process_loss import validated
from tests.clients.frames import frames_in
from tests.support import HANG_S


@pytest.fixture(params=[25, pytest.param(1000, marks=pytest.mark.proof)])
def fuzz(request, count):
    """`@fuzz(strategy, ...)` runs the function below it at once."""

    def run(*strategies):
        def on(check):
            @seed(1)
            @settings(max_examples=request.param, deadline=None, database=None, suppress_health_check=list(HealthCheck))
            @given(st.tuples(*strategies))
            def example(values):
                count("fuzzing: examples")
                check(*values)

            example()

        return on

    return run


def glued(*pieces):
    """Text made of the pieces that a parser looks for, with anything between them."""
    return st.lists(st.sampled_from(pieces) | st.sampled_from(pieces) | st.text(characters, max_size=2)).map("".join)


@st.composite
def mangled(draw, originals):
    data = draw(originals)
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(data)))
        data = (
            data[:at] + draw(st.sampled_from(SPLINTERS) | st.binary(max_size=3)) + data[at + draw(st.integers(0, 3)) :]
        )
    return data


def json_of(scalars):
    return st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=6)


SPLINTERS = [
    b"NaN",
    b"1e999",
    b"9" * 5000,
    b"[" * 2000,
    b"\\ud800",
    b"\xef\xbb\xbf",
    b"\xff",
    b"\0",
    b'"',
    b"\r\n",
    b"%",
]
# Naming them spares hypothesis the seconds that it takes to build its table of Unicode.
ASCII = "".join(map(chr, range(128)))
characters = ASCII + "\x85\xa0\xdf\u0130\u0663\u2028\u202e\u4e2d\ud800\udc80\udfff\ufeff\uffff\U0001f600"
# JSON itself joins two surrogates that make a pair.
texts = st.text(characters, max_size=12).map(lambda text: json.loads(json.dumps(text)))
values = json_of(st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts)
blocks = st.fixed_dictionaries({"type": st.just("text"), "text": texts})
submits = st.fixed_dictionaries(
    {"requestId": st.text(ASCII[33:127], min_size=1, max_size=200), "content": texts | st.lists(blocks, max_size=3)},
    optional={"whenBusy": st.sampled_from(wire.WHEN_BUSY), "answers": st.booleans(), "parks": st.lists(texts)},
)
odd_fields = st.dictionaries(
    st.sampled_from([*wire.SUBMIT.fields, "id", "answer", "conversationId"]),
    values | st.lists(st.dictionaries(st.sampled_from(["type", "text"]), values | st.just("text"))),
    max_size=2,
)
bodies = mangled(st.builds(lambda body, odd: json.dumps(body | odd).encode(), submits | st.just({}), odd_fields))
cursors = glued("0", "7", "-", "+", " ", "_", "e", ".", "\u0663", "\u00b2", "9" * 19)


def test_a_body_is_refused_or_can_be_stored(fuzz):
    @fuzz(bodies, st.sampled_from([wire.SUBMIT, wire.ABORT, wire.ANSWER, wire.RESUME]))
    def _(body, shape):
        with contextlib.suppress(BadRequestError):
            value = shape.parse(body)
            assert set(shape.required) <= value.keys() <= shape.fields.keys()
            assert json.loads(encode(value)) == value
            assert isinstance(wire.text_of(value.get("content", "")), str)


def test_a_sound_body_reads_the_same_however_it_was_saved(fuzz):
    @fuzz(submits, st.sampled_from([None, 2]), st.sampled_from(["", "\ufeff"]), st.sampled_from(["\n", "\r\n"]))
    def _(body, indent, mark, newline):
        text = mark + (json.dumps(body, indent=indent, ensure_ascii=False) + "\n").replace("\n", newline)
        assert wire.SUBMIT.parse(text.encode(errors="backslashreplace")) == body


def test_a_cursor_is_refused_or_is_the_number_that_it_spells(fuzz):
    @fuzz(cursors)
    def _(text):
        try:
            number = whole_number("after", text)
        except BadRequestError:
            assert not re.fullmatch("[0-9]{1,18}", text)
        else:
            assert 0 <= number < 2**63 and number == int(text) and text.isascii()


def test_an_address_is_refused_or_reads_back_as_itself(fuzz):
    """As a command line can give them. They are only parsed: nothing listens on them or connects to them."""
    pieces = (
        "unix:",
        "http://",
        "127.0.0.1",
        "localhost",
        "[::1]",
        ":8700",
        ":0",
        ":65536",
        "[",
        "]",
        ":",
        "/",
        "~",
        "@",
    )

    @fuzz(glued(*pieces, " ", "\u0663").map(lambda text: re.sub("[\0\ud800\udfff]", "", text)))
    def _(text):
        with contextlib.suppress(UsageError):
            address = Address.parse(text)
            assert 0 <= address.port <= 65535 and (address.host or address.path)
            assert Address.parse(str(address)) == address
        with contextlib.suppress(UsageError):
            assert str(parse_target(text)).startswith(("/", "unix:/", "http://", "https://"))


def test_no_other_site_passes_for_the_doors_own(fuzz):
    @fuzz(glued("http://", "https://", "localhost", ":8700", "evil.test", "@", ".", "/", "[", "]", "#", "\\", "null"))
    def _(origin):
        with contextlib.suppress(ForbiddenError):
            Guard((), ()).check_site(("127.0.0.1", 8700), b"localhost:8700", origin.encode(errors="replace"))
            assert re.search(r"://localhost:0*8700($|[/?#])", re.sub("[\t\r\n]", "", origin).lower())


def test_the_client_reads_the_same_frames_wherever_the_stream_is_split(fuzz):
    @fuzz(st.lists(st.tuples(st.booleans(), values), max_size=4), st.sets(st.integers(0, 300)), st.binary())
    def _(frames, splits, junk):
        stream = b"".join(
            b"%sevent: events\nid: %d\ndata: %s\n\n" % (b": ping\n\n" * ping, id, encode(value).encode())
            for id, (ping, value) in enumerate(frames)
        )
        ends = [*sorted(splits), len(stream) + 300]
        pieces = [stream[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        found = frames_in([*pieces, b"event: events\ndata: [" + junk.translate(None, b"\r\n")])  # Half a frame.
        read = [(int(id), json.loads(data)) for _, data, id in found]
        assert read == [(id, value) for id, (_, value) in enumerate(frames)]


def test_a_stored_diagnostic_keeps_only_what_it_may_hold(fuzz):
    flags = ["pidRecorded", "groupRecorded", "retryEligible", "controllerReplaced", "runPredatesObserver"]
    labels = ["no_identifiers", "not_checked", "not_observed_alive", "found_alive"]
    ages, week_ms = ["lastOutputAgeMs", "observerUptimeMs"], 7 * 86_400_000
    likely = st.sampled_from([True, 0, 1, 1.0, -1, week_ms, week_ms + 1, *labels])

    def allowed(key, value):
        if key in ages:
            return type(value) is int and value in range(week_ms + 1)
        return type(value) is bool if key in flags else key == "localCheck" and value in labels

    @fuzz(st.dictionaries(st.sampled_from([*flags, *ages, "localCheck"]) | texts, likely | values) | values)
    def _(loss):
        kept = {"processLoss": dict(item for item in loss.items() if allowed(*item))} if type(loss) is dict else {}
        assert validated({"state": "held", "processLoss": loss}) == {"state": "held", **kept}


def test_no_bytes_on_the_socket_get_a_500_or_harm_the_door(fuzz, runs):
    door = runs.start()
    door.turn("first")
    address = "127.0.0.1", door.http.base_url.port
    raw = cursors.map(lambda text: text.encode(errors="replace"))
    posts = st.builds(
        lambda route, body: b"POST %s HTTP/1.1\r\ncontent-length: %d\r\n\r\n%s" % (route, len(body), body),
        st.sampled_from([b"/submit", b"/submit", b"/abort", b"/answer", b"/resume"]),
        bodies,
    )
    gets = st.builds(
        lambda route, value, last: b"GET %s=%s HTTP/1.1\r\nlast-event-id: %s\r\n\r\n" % (route, value, last),
        st.sampled_from([b"/entries?after", b"/entries?before", b"/entries?limit", b"/events?tail", b"/request?id"]),
        raw.map(lambda value: quote_from_bytes(value).encode()),
        raw,
    )

    @fuzz(posts | gets, st.data())
    def _(request, data):
        sent = data.draw(st.just(request) | mangled(st.just(request)))
        with socket.create_connection(address, HANG_S) as sock, sock.makefile("rb") as reply:
            sock.sendall(sent)
            if sent != request or b"\r" in request.partition(b"last-event-id")[2][:-4]:
                sock.shutdown(socket.SHUT_WR)  # It may be half a request, for which the door would wait.
            with contextlib.suppress(ConnectionResetError):
                status = reply.readline()
                assert re.match(rb"HTTP/1.1 [24]", status) or (not status and sent != request), status

    assert door.turn("last")["turn"]["state"] == "done"
    assert "Traceback" not in door.log()
