"""Either end, or its engine alone, killed or stopped in each phase.

A sample of the combinations runs by default; TCPBENCH_TEST_ALL_FAULTS=1 runs all.
"""

import itertools
import os
import signal
import time

import pytest

from support.scene import RATE_BPS, assert_failed, staged, wait_until
from tcpbench.lab.path import Path

#: Long enough that every phase can be hit.
PATH = Path(rtt_s=0.3)
FIELDS = {"omit": "PT1S", "duration": "PT2S", "congestion": "reno"}
SWEEP = {"duration": "PT1.5S", "sweep": {"congestion": ["reno"]}, "repeats": 2}
PHASES = ("waiting", "handshake", "streams", "omit", "data", "farewell", "between-trials")
BLOWS = list(itertools.product(("source", "dest"), ("program", "engine"), ("KILL", "STOP")))
BLOWS += [("source", "program", "TERM"), ("dest", "program", "TERM"), ("dest", "engine", "TERM")]


def cases(phases, in_each_phase):
    if os.environ.get("TCPBENCH_TEST_ALL_FAULTS"):
        return [(p, *blow, back) for p in phases for blow in BLOWS for back in (False, True)]
    # The step shares no factor with the number of blows.
    blows = enumerate(BLOWS[step % len(BLOWS)] for step in itertools.count(0, 3))
    return [
        (phase, *blow, bool(number % 2))
        for phase in phases
        for number, blow in itertools.islice(blows, in_each_phase)
    ]


def await_phase(scene, phase):
    def await_connections(count):
        wait_until(lambda: scene.tcp_count("source", "ActiveOpens") >= count, phase)

    if phase == "handshake":
        await_connections(1)
        time.sleep(PATH.rtt_s)
    elif phase == "streams":
        await_connections(2)
    elif phase != "waiting":
        scene.await_data()
        time.sleep({"data": 1.6, "farewell": 2.9, "result": 3.2}.get(phase, 0))
    if phase == "between-trials":
        wait_until(lambda: scene.tcp_count("source", "CurrEstab") < 2, phase)


def strike(scene, phase, host, part, name):
    engine = scene.engine(host)
    await_phase(scene, phase)
    pid = engine if part == "engine" else scene.processes[host].pid
    # At the very end it may have finished. Its parent is this process, or has reaped it.
    if part == "program" or os.path.exists(f"/proc/{pid}"):
        os.kill(pid, signal.Signals["SIG" + name])


def assert_honest(result, address, phase):
    if not result["succeeded"]:
        assert_failed(result, address, "; ")
    elif phase == "between-trials":
        # The trial before the fault stands, and the result says what became of the other.
        trials = result["trials"]["json"]
        is_whole = [trial["succeeded"] for trial in trials] == [True, True]
        assert is_whole or any(" of 2 trials" in one for one in result["warnings"])
    else:
        assert phase in ("farewell", "result") and result["duration"] == 2
    # Slow start leaves a backlog, which the writer makes up.
    assert result.get("throughput", 0) < 2 * RATE_BPS


@pytest.mark.parametrize(("phase", "host", "part", "name", "reverse"), cases(PHASES, 3))
def test_a_scheduled_end(plugins, phase, host, part, name, reverse):
    with staged(plugins, "plugins", PATH) as scene:
        scene.start(**(SWEEP if phase == "between-trials" else FIELDS), reverse=reverse)
        strike(scene, phase, host, part, name)
        result = scene.result(lost=host if part == "program" else None)
        assert_honest(result, scene.lab.address(host), phase)
        if part == "engine" and not result["succeeded"]:
            assert f"The engine on {scene.lab.address(host)}" in result["error"]


@pytest.mark.parametrize(
    ("phase", "host", "part", "name", "reverse"), cases((*PHASES[1:], "result"), 2)
)
def test_run_and_serve(plugins, phase, host, part, name, reverse):
    with staged(plugins, "command", PATH) as scene:
        scene.start(**(SWEEP if phase == "between-trials" else FIELDS), reverse=reverse)
        struck = scene.processes[host]
        strike(scene, phase, host, part, name)
        if (host, part) != ("source", "program"):
            assert_honest(scene.result(), scene.lab.address(host), phase)
        if (host, part, name) == ("dest", "program", "STOP"):
            struck.send_signal(signal.SIGCONT)
        elif (host, part) == ("dest", "program"):
            struck.communicate()
            scene.serve()
        scene.assert_serves_again(limit_s=80)
        struck.kill()
        struck.communicate()


@pytest.mark.parametrize("name", ["KILL", "STOP"])
def test_an_idle_server_replaces_its_engine(plugins, name):
    with staged(plugins, "command") as scene:
        scene.serve()
        strike(scene, "waiting", "dest", "engine", name)
        scene.assert_serves_again()


def test_a_stopped_engine_does_not_outlive_its_killed_parent(plugins):
    with staged(plugins) as scene:
        scene.start(duration="PT5S")
        strike(scene, "omit", "dest", "engine", "STOP")
        scene.processes["dest"].kill()
        assert_failed(scene.result(lost="dest"), scene.lab.address("dest"))


@pytest.mark.parametrize("host", ["source", "dest"])
def test_the_survivor_reports_what_it_measured(plugins, host):
    with staged(plugins) as scene:
        scene.start(duration="PT20S")
        strike(scene, "data", host, "program", "KILL")
        result = scene.result(lost=host)
    assert_failed(result, f"No result came from {scene.lab.address(host)}")
    assert 1 < result["duration"] < 10 and 0.8 * RATE_BPS < result["throughput"] < 1.1 * RATE_BPS


@pytest.mark.parametrize("host", ["source", "dest"])
def test_an_engine_that_was_paused_gives_no_verdict(plugins, host):
    with staged(plugins) as scene:
        scene.start(duration="PT5S")
        strike(scene, "data", host, "engine", "STOP")
        time.sleep(1.5)
        os.kill(scene.engine(host), signal.SIGCONT)
        assert_failed(scene.result(), f"The engine on {scene.lab.address(host)} did not run for")


@pytest.mark.parametrize("alone", ["source", "dest"])
def test_an_end_left_alone_gives_up_inside_the_slot(plugins, alone):
    with staged(plugins) as scene:
        assert_failed(scene.test(hosts=[alone]), "firewall", "clocks")
