from tests.harnesses.acp_support import bound  # noqa: F401
from tests.harnesses.real_agents import agent  # noqa: F401
from tests.harnesses.support import no_outside_secrets  # noqa: F401
