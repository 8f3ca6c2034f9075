from tests.harnesses.support import no_outside_secrets  # noqa: F401
from tests.model.conftest import no_proxy, provider  # noqa: F401
