import pytest
from support.pool import KERNEL_ABI


def pytest_configure(config):
    config.addinivalue_line("markers", "scale: thousands of sandboxes; not repeated inside a container")


def pytest_runtest_setup(item):
    if KERNEL_ABI < 6:
        pytest.skip(f"pool mode needs Landlock ABI 6, and this kernel has {KERNEL_ABI}")


@pytest.fixture
def mode():
    return "pool"


@pytest.fixture(params=sorted({KERNEL_ABI, 6}), ids="abi{}".format, scope="module")
def abi(request):
    """This kernel's Landlock ABI, and the rights masked down to what Hugging Face Jobs have."""
    return request.param


@pytest.fixture
def homes_in_memory(machine):
    """For tests that remove thousands of directories, which some disks take milliseconds each to do."""
    machine.homes = f"/dev/shm/{machine.backing.name}"


@pytest.fixture
def narrow_range(machine):
    """narrow_range(n) gives the first uid and the setting of a range with n uids for sandboxes."""
    first = int(machine.uid_range.partition("-")[0])
    return lambda count: (first, {"SBX_UID_RANGE": f"{first}-{first + count}"})  # The last is reserved.
