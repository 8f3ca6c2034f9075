"""Which marks the index syncs, and what a crash then leaves."""

import pytest

from pidd_serve.host import group_sync, index
from pidd_serve.host.index import Index
from pidd_serve.host.survey import Survey
from pidd_serve.run.root import Root


async def test_only_a_run_that_is_not_among_the_recent_ones_waits_for_a_sync(tmp_path, monkeypatch):
    syncs, failures = [], [OSError("no disk")]

    def sync(fd):
        if failures:
            raise failures.pop()
        syncs.append(fd)

    monkeypatch.setattr(group_sync, "_sync_data", sync)
    monkeypatch.setattr(index, "_MOST_RECENT", 2)
    (root := Root(tmp_path)).claim().close()
    first = Index(root.index)
    first.take_names(dict.fromkeys("abc", False), 0)
    with pytest.raises(OSError, match="no disk"):
        await first.mark_durably("a")
    counts = []
    for name in "aabacab":
        await first.mark_durably(name)
        counts.append(len(syncs))
    assert counts == [1, 1, 2, 2, 3, 3, 4]

    first.save(dict.fromkeys("abc", Survey("")), "abc")
    assert first.marked() == []
    after_a_crash = Index(root.index)
    assert after_a_crash.marked() == ["a", "b"]
    after_a_crash.close()
    first.close()
