"""These tests mostly wait, so all run side by side, each in its own lab."""

import os
from pathlib import Path

import pytest

from support.plugins import plugins

__all__ = ["plugins"]

pytest.register_assert_rewrite("support.scene")


def pytest_collection_modifyitems(items):
    at_once = int(os.environ.get("TCPBENCH_TEST_LABS", 18))
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.side_by_side(at_once))
