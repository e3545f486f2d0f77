import pytest

pytest.register_assert_rewrite("soak.actions", "soak.tenant")

from conftest import machine, network, start_server  # noqa: E402, F401 - those of tests/e2e
