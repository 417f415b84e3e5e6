import os

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("tests.server")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

from tests.server import Server  # noqa: E402  (must follow register_assert_rewrite)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server with default settings, shared by all tests in this process."""
    with Server(tmp_path_factory.mktemp("server")) as shared_server:
        yield shared_server
