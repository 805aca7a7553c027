"""The suite's own rule for running a test again must hide no failure."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CONFTEST = """
import itertools
from support import stolen_time
pytest_plugins = ["support.stolen_time"]
stolen_time.stolen_s = itertools.count(0, {stolen_s}).__next__
"""
FAILS_AT_FIRST = """
def test_it():
    with open("runs", "a") as runs:
        runs.write("x")
        assert runs.tell() > {failures}
"""


@pytest.mark.parametrize(
    ("stolen_s", "failures", "status", "runs"),
    [(0, 1, 1, 1), (0.1, 1, 1, 1), (5, 0, 0, 1), (5, 1, 0, 2), (5, 9, 1, 3)],
)
def test_only_a_failure_with_stolen_time_is_run_again(tmp_path, stolen_s, failures, status, runs):
    (tmp_path / "conftest.py").write_text(CONFTEST.format(stolen_s=stolen_s))
    (tmp_path / "test_it.py").write_text(FAILS_AT_FIRST.format(failures=failures))
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(Path(__file__).parents[1])}
    argv = [sys.executable, "-m", "pytest"]
    done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, len((tmp_path / "runs").read_text())) == (status, runs), done.stdout
