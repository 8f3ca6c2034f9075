import sys

from tests.harnesses.support import no_outside_secrets  # noqa: F401

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]
