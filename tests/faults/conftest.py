"""These tests mostly wait, so all that were selected run side by side, each in its own lab.

They can take parameters and `plugins`, but no other fixture.
"""

import inspect
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.plugins import plugins

__all__ = ["plugins"]

pytest.register_assert_rewrite("support.scene")

AT_ONCE = int(os.environ.get("TCPBENCH_TEST_LABS", 18))
#: Starting Python is most of a test's work. Starts that bunch up would be late for their slots.
BETWEEN_STARTS_S = 9 / AT_ONCE
_outcomes = {}
_turn = threading.Lock()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not _outcomes:
        pool = ThreadPoolExecutor(AT_ONCE)
        pyfuncitem.config.add_cleanup(lambda: pool.shutdown(cancel_futures=True))
        for item in pyfuncitem.session.items:
            if item.path.parent == Path(__file__).parent:
                _outcomes[item] = pool.submit(_call, item, pyfuncitem.funcargs["plugins"])
    _outcomes[pyfuncitem].result()
    return True


def _call(item, installed):
    with _turn:
        time.sleep(BETWEEN_STARTS_S)
    given = {"plugins": installed, **(item.callspec.params if hasattr(item, "callspec") else {})}
    item.obj(**{name: given[name] for name in inspect.signature(item.obj).parameters})
