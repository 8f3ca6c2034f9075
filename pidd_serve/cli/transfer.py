"""What `backup`, `restore` and `move` share."""

from __future__ import annotations

from collections.abc import Callable

from pidd_serve.cli.main import complain
from pidd_serve.cli.terminal_ui.progress import progress_bar
from pidd_serve.errors import PiddError
from pidd_serve.run.summary import size_bytes


def transfer(
    label: str, work: Callable[[str, str, Callable[[int], object]], list[PiddError]], source: str, dest: str
) -> int:
    """Returns the exit code."""
    with progress_bar(label, lambda: size_bytes(source)) as advance:
        problems = work(source, dest, advance)
    return max(map(complain, problems), default=0)
