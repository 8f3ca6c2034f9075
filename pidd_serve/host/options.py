"""How the settings of a host's instances differ from those of a lone one."""

from __future__ import annotations

import os
from typing import Any, Final

from pidd_serve.errors import UsageError
from pidd_serve.options import Options
from pidd_serve.run.root import Root

# Waking is cheap under a host, so runs park soon.
_PARK_S: Final = 5.0


def host_options(root: Root, options: Options) -> Options:
    """The settings of a host's instances, from those that were given. They are plain values, to be sent down a line."""
    if options.id is not None:
        raise UsageError("--id does not go with a host, where each run's id is its name. Remove it, and PIDD_ID.")
    changes: dict[str, Any] = {
        name: _PARK_S for name in ("park_idle", "park_threshold") if getattr(options, name) == "auto"
    }
    return options._replace(
        token_file=os.path.abspath(options.token_file or root.token),
        from_dir=options.from_dir and os.path.abspath(options.from_dir),
        sandbox="commands" if options.sandbox == "auto" else options.sandbox,
        **changes,
    )
