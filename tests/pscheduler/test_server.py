"""Third-party tasks on a real pScheduler that has these plugins installed.

TCPBENCH_TEST_SOURCE, TCPBENCH_TEST_DEST   the two hosts to test between
TCPBENCH_TEST_PSCHEDULER                   the requester's command; default: pscheduler
"""

import json
import os
import shlex
import subprocess

import pytest

from support.results import assert_consistent

SOURCE, DEST = (os.environ.get(f"TCPBENCH_TEST_{end}") for end in ("SOURCE", "DEST"))
PSCHEDULER = shlex.split(os.environ.get("TCPBENCH_TEST_PSCHEDULER", "pscheduler"))
ARCHIVE = ["--archive", '{"archiver":"telemetry","data":{}}']
SHORT = ["--duration", "PT2S", "--link-rtt", "PT0.2S"]

pytestmark = pytest.mark.skipif(
    not (SOURCE and DEST), reason="set TCPBENCH_TEST_SOURCE and TCPBENCH_TEST_DEST to real servers"
)


def task(options, test, *words):
    argv = [*PSCHEDULER, "task", *options, test, "--source", SOURCE, "--dest", DEST, *words]
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert "Traceback" not in done.stdout
    return done.stdout


@pytest.mark.parametrize("direction", ["--no-reverse", "--reverse"])
def test_a_task_runs_with_its_options(direction):
    words = ["--congestion", "reno", "--mss", "1400", "--fq-rate", "50M", "--parallel", "4"]
    output = task(["--quiet", "--format", "json", *ARCHIVE], "tcptune", *words, *SHORT, direction)
    result = json.loads(output)
    assert_consistent(result)
    assert 100e6 < result["throughput"] < 210e6
    assert max(result["series"]["json"][0]["mss"]) <= 1400
    assert result["diagnosis"]["limit"] == "pacing"


def test_the_text_form_and_the_archiving():
    output = task(ARCHIVE, "tcptune", "--bandwidth", "10M", *SHORT)
    assert "Mbit/s delivered" in output and "Send buf" in output
    assert "To telemetry, Finished" in output


def test_a_failure_reaches_the_requester():
    assert "modprobe tcp_nosuch" in task([], "tcptune", "--congestion", "nosuch", *SHORT)


@pytest.mark.parametrize(
    ("words", "phrase"),
    [(["--parallel", "0"], "1 to 256"), (["--duration", "PT1H"], "max-duration")],
)
def test_a_refusal_comes_at_submission(words, phrase):
    assert phrase in task([], "tcptune", *words)


def test_the_stock_test_formats_our_result():
    output = task(["--tool", "tcpbench"], "throughput", "-P", "2", "-b", "10M", *SHORT)
    assert "Stream ID 1 Summary" in output and "Receiver Throughput" in output


def test_the_stock_test_still_prefers_its_own_tool():
    assert "tcpbench" not in task([], "throughput", "--bandwidth", "10M", "--duration", "PT5S")
