import tempfile
from pathlib import Path

import pytest

from support.lab import running_lab
from support.plugins import Plugins


@pytest.fixture(scope="session")
def plugins():
    # Not pytest's own folder, which other users cannot enter.
    with tempfile.TemporaryDirectory() as root:
        yield Plugins(Path(root))


@pytest.fixture
def lab():
    """Two hosts on a veth pair."""
    with running_lab(None) as lab:
        yield lab
