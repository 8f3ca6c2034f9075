import contextlib

import pytest

from pidd_serve.run.layout import Layout
from pidd_serve.store.audit import audit
from pidd_serve.testing import TestRun


@pytest.fixture
async def serve(tmp_path):
    """Opens a run in this process. Its journal is audited when the test ends. Its tests decide when it replays."""
    async with contextlib.AsyncExitStack() as stack:

        async def serve(app, **options):
            return await stack.enter_async_context(TestRun(app, tmp_path / "run", **{"replay": False, **options}))

        yield serve
    assert audit(Layout(tmp_path / "run").store).violations == []
