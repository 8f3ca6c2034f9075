"""The hash, the flags and the merging of pages, which need no process."""

import collections

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pidd_serve.errors import UsageError
from pidd_serve.host.peers.lists import merged
from pidd_serve.host.peers.placement import checked_set, owner_of

NAMES = [f"user-{number}" for number in range(4000)]


def test_the_hash_never_changes():
    # From the documented rule, with sha256sum.
    assert [owner_of(name, 4) for name in ("ada", "bob", "demo", "eve", "Ada")] == [2, 2, 1, 3, 1]


def test_a_new_host_takes_an_even_share_and_no_other_run_moves():
    moves = collections.Counter((owner_of(name, 3), owner_of(name, 4)) for name in NAMES)
    assert all(after in (before, 3) for before, after in moves)
    assert all(280 < moves[before, 3] < 390 and 900 < moves[before, before] < 1100 for before in range(3))


def test_addresses_are_taken_as_people_write_them():
    given = ["a:8700", "https://b.example/pidd/", "http://[::1]:80", "unix:/run/d.sock"]
    assert checked_set(given, 3).urls == ("http://a:8700", "https://b.example/pidd", *given[2:])


@pytest.mark.parametrize(
    ("urls", "index", "said"),
    [
        (["http://a"], None, "go together"),
        (None, 0, "go together"),
        (["http://a", "http://b"], 2, "0 to 1"),
        (["http://a", "http://a/"], 0, "twice"),
        *((["http://a", bad], 0, "Host 1") for bad in ("b", "ftp://b", "http://u:secret@b", "http://b:99999", "b:0")),
    ],
)
def test_a_bad_set_is_refused(urls, index, said):
    with pytest.raises(UsageError, match=said) as refusal:
        checked_set(urls, index)
    assert "secret" not in refusal.value.message


ASKS = st.sets(st.tuples(st.sampled_from(["a", "a-b", "a.b", "b", "B"]), st.sampled_from(["1", "2", "x/y", "z"])))


@given(st.lists(st.tuples(ASKS, st.integers(1, 5)), min_size=1, max_size=3), st.integers(1, 5))
def test_merged_pages_give_every_item_once_and_in_order_even_if_hosts_end_their_pages_early(hosts, limit):
    def page_of(asks, most, after):
        rest = ["/".join(ask) for ask in sorted(asks) if ask > tuple(after.split("/", 1))]
        size = min(most, limit)
        return {"asks": rest[:size], "next": rest[size - 1] if len(rest) > size else None}

    seen, after = [], ""
    while after is not None:
        page = merged([page_of(asks, most, after) for asks, most in hosts], "asks", limit, str)
        assert len(page["asks"]) <= limit
        seen, after = seen + page["asks"], page["next"]
    assert seen == ["/".join(ask) for ask in sorted(set().union(*(asks for asks, _ in hosts)))]
