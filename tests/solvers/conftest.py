import pytest

from numballe._runtime.threads import acquire_global_lock


@pytest.fixture(autouse=True)
def hold_global_lock():
    """Run each test under the lock and thread settings of a public call."""
    with acquire_global_lock(None):
        yield
