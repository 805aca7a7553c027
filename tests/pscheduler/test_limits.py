"""The example limits file, as a real pScheduler's own checker sees it."""

import os
import shlex
import subprocess

import pytest

from support.manual import CHECKOUT


@pytest.mark.skipif("TCPBENCH_TEST_SOURCE" not in os.environ, reason="it needs a real pScheduler")
def test_the_example_is_valid_and_a_broken_one_is_not():
    argv = [*shlex.split(os.environ.get("TCPBENCH_TEST_PSCHEDULER", "pscheduler"))]
    text = (CHECKOUT / "pscheduler-tool-tcpbench/limits.conf").read_text()
    checks = [
        subprocess.run([*argv, "validate-limits", "/dev/stdin"], input=one, text=True).returncode
        for one in (text, text.replace('["local-streams"]', '["missing"]'))
    ]
    assert checks == [0, 1]
