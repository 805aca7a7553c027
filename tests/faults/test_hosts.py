"""Hosts with a wrong clock, or too few file descriptors."""

import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest

from support.lab import need_program
from support.results import assert_consistent
from support.scene import RATE_BPS, assert_failed, assert_whole, staged


def set_clock(scene, host, ahead_s):
    """For the host's programs alone, also those that are running."""
    shim, offset = scene.folder / "wrong_clock.so", scene.folder / f"{host}.offset"
    if not shim.exists():
        need_program("cc")
        source = Path(__file__).with_name("wrong_clock.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, source], check=True)
        shim.chmod(0o755)
    offset.touch()
    # A file's size changes in one step, and cannot be negative.
    with open(offset, "r+") as file:
        file.truncate(10_000 + ahead_s)
    scene.environments[host].update(LD_PRELOAD=str(shim), CLOCK_OFFSET_FILE=str(offset))


def start_s(result):
    return datetime.fromisoformat(result["start-time"]).timestamp()


def assert_steady(result):
    assert_consistent(result)
    # In a run of one second, a busy host's slow start can be most of it.
    answers = ["sender-application", *["ramp-up"] * (result["duration"] <= 1)]
    assert result["diagnosis"]["limit"] in answers
    assert 0.9 < result["throughput"] / RATE_BPS < 1.05
    (series,) = result["series"]["json"]
    # At every sample, what the receiver has read is what the sender has had acknowledged.
    lag_bytes = 0
    for acked, received in zip(series["bytes-acked"], series["bytes-received"]):
        lag_bytes += acked - received
        assert abs(lag_bytes) < 0.5 * RATE_BPS / 8


@pytest.mark.parametrize(
    ("seconds", "ahead_s", "reverse"),
    [(10, 5, True), (10, -5, False), (1, 2, False), (1, -3, True)],
)
def test_clocks_apart(plugins, seconds, ahead_s, reverse):
    with staged(plugins) as scene:
        set_clock(scene, "dest", ahead_s)
        fields = {"duration": f"PT{seconds}S", "link_rtt": None, "reverse": reverse}
        result = scene.test(**fields, ahead_s={"dest": ahead_s})
    assert result["succeeded"], result["error"]
    assert_steady(result)
    way = "ahead of" if ahead_s > 0 else "behind"
    assert any(f" s {way} that of 192.0.2.1" in one for one in result["warnings"])
    is_cut = any("The slot ended after" in one for one in result["warnings"])
    assert is_cut == (result["duration"] < seconds)
    # By the sender's clock, once both ends were there.
    expected_s = scene.slot_start + max(0, -ahead_s - 3) + ahead_s * reverse
    assert 0 <= start_s(result) - expected_s < 2.5


@pytest.mark.parametrize("ahead_s", [5, -7])
def test_clocks_too_far_apart_for_a_short_slot(plugins, ahead_s):
    with staged(plugins) as scene:
        set_clock(scene, "dest", ahead_s)
        assert_failed(scene.test(ahead_s={"dest": ahead_s}), "192.0.2.2", "clocks")


@pytest.mark.parametrize(
    ("front", "host", "step_s", "udp"),
    [
        ("plugins", "source", -3600, False),
        ("plugins", "dest", 3600, False),
        ("plugins", "dest", -5, True),
        ("command", "source", 5, False),
    ],
)
def test_a_clock_stepped_mid_run(plugins, front, host, step_s, udp):
    with staged(plugins, front) as scene:
        set_clock(scene, host, 0)
        scene.start(duration="PT4S", udp=udp)
        scene.await_data()
        began_s = time.time()
        time.sleep(1)
        set_clock(scene, host, step_s)
        result = scene.result()
    assert_whole(result, 4)
    assert abs(start_s(result) - began_s) < 1 and result["warnings"] == []
    if udp:
        assert result["udp"]["lost"] == 0 and result["udp"]["jitter"] < 0.05
        assert max(filter(None, result["series"]["json"][0]["queue-delay"])) < 1
    else:
        assert_steady(result)


def test_a_late_start_is_cut_at_the_slots_end_and_says_so(plugins):
    with staged(plugins) as scene:
        test = {"type": "tcptune", "spec": scene.spec({"duration": "PT10S", "link_rtt": "PT0.01S"})}
        result = plugins.run_test(scene.lab, test, late_s=2.8)
    assert result["succeeded"] and 5 <= result["duration"] < 10
    assert any("clocks" in warning for warning in result["warnings"])
    assert_consistent(result)


def test_a_low_soft_limit_on_descriptors_is_raised(plugins):
    with staged(plugins) as scene:
        for wrapper in scene.wrappers.values():
            wrapper += ["prlimit", "--nofile=8:"]
        assert_whole(scene.test(parallel=16, bandwidth=RATE_BPS // 16), 1)


@pytest.mark.parametrize(
    ("front", "host", "limit", "fields"),
    [
        ("plugins", "source", 8, {}),
        ("plugins", "dest", 12, {"udp": True}),
        ("plugins", "source", 20, {"reverse": True}),
        ("plugins", "dest", 26, {"reverse": True}),
        ("command", "dest", 18, {}),
    ],
)
def test_too_few_descriptors(plugins, front, host, limit, fields):
    with staged(plugins, front) as scene:
        scene.wrappers[host] += ["prlimit", f"--nofile={limit}"]
        result = scene.test(parallel=16, bandwidth=RATE_BPS // 16, **fields)
        assert_failed(result, scene.lab.address(host), "ulimit -Hn")
        assert "firewall" not in result["error"]
        if front == "command":
            scene.assert_serves_again()


@pytest.mark.parametrize("reverse", [False, True])
def test_an_algorithm_does_not_outlast_its_test(plugins, reverse):
    with staged(plugins, "command") as scene:
        sender = "dest" if reverse else "source"
        default = scene.lab.sysctl(sender, "net.ipv4.tcp_congestion_control")
        allowed = scene.lab.sysctl(sender, "net.ipv4.tcp_allowed_congestion_control").split()
        other = min(set(allowed) - {default}, default=default)
        fields = {"duration": "PT0.3S", "reverse": reverse}
        missing = scene.test(**fields, congestion="nosuch")
        assert_failed(missing, f"{scene.lab.address(sender)} has no congestion control")
        assert scene.test(**fields, congestion=other)["congestion"] == other
        assert scene.test(**fields)["congestion"] == default
