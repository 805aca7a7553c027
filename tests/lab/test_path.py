"""A path refuses what the lab cannot build, and fills in its defaults."""

import dataclasses

import pytest

from tcpbench.lab.path import Path
from tcptune.errors import UserError


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"rtt_s": 100}, "rtt_s must be a time in seconds from 0 to 2, not 100"),
        ({"rtt_s": float("nan")}, "rtt_s"),
        ({"rtt_s": "10ms"}, "rtt_s"),
        ({"rtt_s": None}, "rtt_s"),
        ({"rate_bps": 0}, "rate_bps"),
        ({"rate_bps": float("inf")}, "rate_bps"),
        ({"loss": 5}, "probability"),
        ({"reorder": True}, "probability"),
        ({"mtu": 1500.5}, "whole number"),
        ({"mtu": 576}, "from 1,280"),
        ({"seed": -1}, "seed"),
        ({"offload": "no"}, "true or false"),
        ({"queue_s": 0.1}, "without rate_bps"),
        ({"cross_traffic_bps": 1e6}, "without rate_bps"),
        ({"cross_traffic_bps": 1e6, "rate_bps": 1e6}, "below the path's rate"),
        ({"policer_burst_bytes": 9000}, "without policer_bps"),
        ({"policer_bps": 1e6, "policer_burst_bytes": 1500}, "at least 1538"),
        ({"dest_sysctls": ["net.ipv4.tcp_rmem"]}, "map names to values"),
        ({"dest_sysctls": {"net.ipv4.tcp_sack": 0}}, "one line of text"),
        ({"dest_sysctls": {"net.ipv4.tcp_sack": " "}}, "one line of text"),
        ({"source_sysctls": {"vm.swappiness": "1"}}, "has to itself"),
        ({"source_sysctls": {"net.ipv4./../../vm/swappiness": "1"}}, "has to itself"),
        ({"source_sysctls": {"net.ipv4.tcp_allowed_congestion_control": "reno"}}, "whole machine"),
    ],
)
def test_bad_fields_are_refused_by_name(fields, complaint):
    with pytest.raises(UserError, match=complaint):
        Path(**fields)


def test_the_default_queue_is_one_rtt_with_a_floor():
    path = Path(rtt_s=0.1, rate_bps=1e9)
    assert path.effective_queue_s == 0.1
    assert dataclasses.replace(path, rtt_s=0.2).effective_queue_s == 0.2
    assert dataclasses.replace(path, rtt_s=0).effective_queue_s == 0.005
    assert dataclasses.replace(path, queue_s=0).effective_queue_s == 0
    assert Path(rate_bps=1538 * 8000).effective_queue_s == pytest.approx(0.032)


def test_a_path_keeps_its_own_copy_of_the_sysctls():
    sysctls = {"net.ipv4.tcp_sack": "0"}
    path = Path(source_sysctls=sysctls)
    sysctls.clear()
    assert path in {Path(source_sysctls={"net.ipv4.tcp_sack": "0"})}
