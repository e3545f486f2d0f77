import pytest


@pytest.fixture(autouse=True)
def _direct(monkeypatch):
    """The example client uses urllib, which would send loopback requests to a configured proxy."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
