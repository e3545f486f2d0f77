import pytest

pytest.register_assert_rewrite("faults.workload")

from .workload import Workload  # noqa: E402


@pytest.fixture
def work(box):
    with Workload(box) as prepared:
        yield prepared
