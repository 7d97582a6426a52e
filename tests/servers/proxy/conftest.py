from contextlib import ExitStack

import pytest

from tests.servers.proxy.rig import running


@pytest.fixture
def proxy():
    """Starts a proxy and its next hop; see `running` for the options."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(running(*args, **options))
