"""What a test does when the machine lacks something that it needs."""

import os

import pytest


def unavailable(reason):
    """Skip, except in CI, where a skip would hide that nothing was tested."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
