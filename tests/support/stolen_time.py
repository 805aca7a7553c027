"""A test that fails while the hypervisor holds the machine's cores back is run again at the end.

The lab cannot emulate its path on a machine that stands still, and nothing inside the machine can
prevent that. The kernel's count of stolen time is the witness; any other failure stands.
"""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

#: Summed over the cores: in seconds, and as a share of the time that passed.
_LEAST_STOLEN_S, _LEAST_STOLEN_SHARE = 0.2, 0.1
_ROUND_VARIABLE, _LAST_ROUND = "TCPBENCH_TEST_ROUND", 3
_round = int(os.environ.get(_ROUND_VARIABLE, 1))
#: The seconds lost by each test, and by each shared fixture under its name.
_robbed = {}
_postponed = {}


def stolen_s():
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def watched(key):
    began_s, before_s = time.monotonic(), stolen_s()
    try:
        yield
    finally:
        lost_s = stolen_s() - before_s
        if lost_s >= max(_LEAST_STOLEN_S, _LEAST_STOLEN_SHARE * (time.monotonic() - began_s)):
            _robbed[key] = lost_s


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef, request):
    with watched(request.node if fixturedef.scope == "function" else fixturedef.argname):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with watched(item):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    lost_s = max(_robbed.get(key, 0) for key in (item, *item.fixturenames))
    if report.failed and call.when != "teardown" and lost_s and _round < _LAST_ROUND:
        failure = call.excinfo.exconly().splitlines()[0]
        _postponed[item.nodeid] = f"{lost_s:.1f} s of CPU were stolen, and it gave {failure}"
        report.outcome = "postponed"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report):
    return ("postponed", "p", "POSTPONED") if report.outcome == "postponed" else None


def pytest_terminal_summary(terminalreporter):
    for name, reason in _postponed.items():
        terminalreporter.write_line(f"POSTPONED {name}: {reason}")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish(session):
    """After the summary. In a new process, since a shared fixture may hold a spoilt run."""
    yield
    if _postponed and session.exitstatus == pytest.ExitCode.OK:
        sys.stdout.flush()
        session.exitstatus = subprocess.call(
            [sys.executable, "-m", "pytest", *_postponed],
            cwd=session.config.rootpath,
            env={**os.environ, _ROUND_VARIABLE: str(_round + 1)},
        )
