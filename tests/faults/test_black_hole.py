"""Large packets vanish, with no ICMP message."""

import time

import pytest

from support.results import assert_consistent
from support.scene import assert_failed, assert_whole, staged
from tcpbench.lab.path import Path
from tcptune.result.conclude import judged

HOLE = Path(rtt_s=0.02, black_hole_mtu=1420)


def set_probing(scene, value):
    for host in ("source", "dest"):
        scene.lab.set_sysctl(host, "net.ipv4.tcp_mtu_probing", str(value))


def advised_mss(result):
    assert result["diagnosis"]["limit"] == "mtu-black-hole"
    assert judged(result) == result
    return result["diagnosis"]["advice"][0]["spec"]["mss"]


@pytest.mark.parametrize(
    ("front", "reverse", "ip_version", "path", "mss"),
    [
        ("plugins", False, 4, HOLE, 1360),
        ("plugins", True, 6, HOLE, 1340),
        ("command", True, 4, Path(rtt_s=0.1, mtu=9000, black_hole_mtu=1500), 1460),
        ("command", False, 6, Path(rtt_s=0.02, black_hole_mtu=1280), 1220),
        ("plugins", True, 4, Path(rtt_s=0.02, black_hole_mtu=1000), 536),
    ],
)
def test_it_is_named_and_the_advice_works(plugins, front, reverse, ip_version, path, mss):
    fields = {"reverse": reverse, "ip_version": ip_version, "duration": "PT2S"}
    with staged(plugins, front, path) as scene:
        set_probing(scene, 0)
        result = scene.test(**fields, bandwidth=None)
        assert (result["succeeded"], result["partial"], result["throughput"]) == (False, True, 0)
        assert advised_mss(result) == mss and f"--mss {mss}" in result["error"]
        cured = scene.test(**fields, mss=mss, bandwidth=1_000_000)
        assert_whole(cured, 2, 1_000_000)
        assert "stalls" not in cured["diagnosis"]["json"] and "probes" not in cured


@pytest.mark.parametrize(("reverse", "ip_version"), [(False, 6), (True, 4)])
def test_it_is_named_where_the_kernel_falls_back_to_small_segments(plugins, reverse, ip_version):
    with staged(plugins, path=Path(rtt_s=0.02, rate_bps=10e6, black_hole_mtu=1420)) as scene:
        set_probing(scene, 1)
        result = scene.test(reverse=reverse, ip_version=ip_version, duration="PT8S", bandwidth=None)
    assert result["succeeded"], result["error"]
    assert_consistent(result)
    assert advised_mss(result) == {4: 1360, 6: 1340}[ip_version]
    # Both ends' series show the first delivery at the same time.
    (series,) = result["series"]["json"]
    acked_s, read_s = (
        next(time for time, cell in zip(series["time"], series[name]) if cell)
        for name in ("bytes-acked", "throughput")
    )
    assert acked_s > 2.5 and abs(acked_s - read_s) < 0.5


@pytest.mark.parametrize(("reverse", "probing"), [(False, 0), (True, 1)])
def test_one_that_begins_mid_run(plugins, reverse, probing):
    with staged(plugins, path=Path(rtt_s=0.02, rate_bps=10e6, offload=False)) as scene:
        set_probing(scene, probing)
        scene.start(duration="PT9S", reverse=reverse, bandwidth=None)
        scene.await_data()
        time.sleep(1)
        scene.filter("source" if reverse else "dest", "meta length > 1420 drop")
        result = scene.result()
    assert result["succeeded"] == bool(probing) and advised_mss(result) == 1360


@pytest.mark.parametrize("reverse", [False, True])
def test_a_firewall_that_drops_all_data_is_not_called_one(plugins, reverse):
    with staged(plugins) as scene:
        # Only the control connection, which asks for small segments, carries more than a greeting.
        mark = "tcp flags syn tcp option maxseg size 1200 ct mark set 1"
        scene.filter("source", mark, hook="output")
        scene.filter("dest", mark, hook="prerouting")
        scene.filter("source" if reverse else "dest", "ct mark != 1 meta length > 120 drop")
        result = scene.test(duration="PT3S", reverse=reverse, bandwidth=None)
    assert_failed(result, "firewall and not to the MTU")
    assert "black hole" not in result["error"]


def test_udp_names_it_as_a_suspect_and_the_cure_works(plugins):
    with staged(plugins, path=HOLE) as scene:
        assert_failed(scene.test(udp=True), "MTU black hole", "--buffer-length 1200")
        assert_whole(scene.test(udp=True, buffer_length=1200), 1)
