import os

import pytest
from shared_data import SHARED


def pytest_runtest_setup(item):
    if item.get_closest_marker("shared") and not SHARED.is_dir():
        reason = f"the real data sets are not in {SHARED}"
        if os.environ.get("ISDM_REQUIRE_SHARED"):
            pytest.fail(reason)
        pytest.skip(reason)
