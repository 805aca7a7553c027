"""Does the lab's delay line carry 10 Gbit/s at a true 100 ms, and what do slower paths cost?"""

from __future__ import annotations

import json
import subprocess
from typing import Any

from tcpbench.lab.network import Lab
from tcpbench.lab.path import Path
from tcptune.units import MIB, format_rate, format_time

_RTT_S = 0.1
_RATES_BPS = (10e6, 100e6, 500e6, 10e9)
_RAMP_UP_S = 4
_MEASURED_S = 5
_MOST_RTT_ERROR = 0.05
# The sender is paced a little above the rate and the link is faster still, so no queue should
# form: any delay beyond the path's own is the emulator's.
_PACING_FACTOR = 1.05
_LINK_FACTOR = 1.25


def _path(rate_bps: float) -> Path:
    sizes = f"4096 131072 {512 * MIB}"
    return Path(
        rtt_s=_RTT_S,
        rate_bps=rate_bps * _LINK_FACTOR,
        source_sysctls={"net.ipv4.tcp_wmem": sizes},
        dest_sysctls={"net.ipv4.tcp_rmem": sizes},
    )


def _iperf3(lab: Lab, pacing_bps: float) -> Any:
    server = lab.popen("dest", ["iperf3", "-s", "-1", "--forceflush"], stdout=subprocess.PIPE)
    assert server.stdout is not None
    with server.stdout:
        next(line for line in server.stdout if b"listening" in line)
        options = f"--json --zerocopy -l 1M -C bbr -O {_RAMP_UP_S} -t {_MEASURED_S}".split()
        client = ["iperf3", "-c", lab.address("dest"), "--fq-rate", f"{pacing_bps:.0f}", *options]
        return json.loads(lab.run("source", client, stdout=subprocess.PIPE, check=True).stdout)


def _measure(rate_bps: float) -> bool:
    with Lab(_path(rate_bps)) as lab:
        end = _iperf3(lab, rate_bps * _PACING_FACTOR)["end"]
        statistics = lab.statistics()
    payload_bps = end["sum_received"]["bits_per_second"]
    rtt_s = end["streams"][0]["sender"]["mean_rtt"] / 1e6
    met = payload_bps >= rate_bps and rtt_s <= _RTT_S * (1 + _MOST_RTT_ERROR)
    cells = [
        format_rate(rate_bps),
        format_rate(payload_bps),
        format_time(rtt_s),
        f"{statistics.cpu_s / (_RAMP_UP_S + _MEASURED_S):.0%}",
        format_time(statistics.worst_lateness_s),
        "met" if met else "MISSED",
    ]
    print("| " + " | ".join(cells) + " |", flush=True)
    return met


def main() -> bool:
    print("| Load at 100 ms | iperf3 received | Mean RTT | Of a core | Most late | Target |")
    print("|---|---|---|---|---|---|")
    results = [_measure(rate_bps) for rate_bps in _RATES_BPS]
    return all(results)
