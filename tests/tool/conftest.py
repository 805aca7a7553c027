import pytest

from support.lab import running_lab
from support.plugins import plugins

__all__ = ["lab", "plugins"]


@pytest.fixture
def lab():
    """Two hosts on a veth pair."""
    with running_lab(None) as lab:
        yield lab
