"""What the host's own counters say happened during one trial."""

from __future__ import annotations

import os
import time

from tcpbench.host import netlink
from tcpbench.host.counters import CoreTicks, read_cores, read_traffic
from tcpbench.host.route import route_to

Usage = dict[str, float]

#: The kernel counts CPU time in steps of 10 ms.
_LEAST_TICKS = 15
#: Some drivers fetch a card's counters only this often.
_CARD_COUNTER_LAG_S = 1.0
_SOFTWARE_LINKS = ("loopback", "veth", "tun")


class UsageWatch:
    """Traffic counts from before the first byte, and CPU time from the end of `omit`."""

    def __init__(self, peer_address: str, local_address: str, sends: bool) -> None:
        route = route_to(peer_address, local_address, None)
        self._link = netlink.find_link(route.link_index) if route else None
        self._sends = sends
        self._traffic_before = self._read_traffic()
        self._cores_before: dict[int, CoreTicks] = {}
        self._usage: Usage = {}
        # Read once, so that a step of the clock during the trial changes nothing.
        self._unix_offset_s = time.time() - time.monotonic()
        self._ended_unix_s = 0.0

    def on_edge(self, edge: str) -> None:
        if edge == "start":
            self._cores_before = read_cores()
            return
        self._usage = cpu_usage(self._cores_before, read_cores(), os.sysconf("SC_CLK_TCK"))
        for name, count in self._read_traffic().items():
            # A counter that went back was reset, or wrapped.
            if count >= self._traffic_before.get(name, count + 1):
                self._usage[name] = count - self._traffic_before[name]
        self._ended_unix_s = time.monotonic() + self._unix_offset_s

    def usage(self, last_sample_unix_s: float) -> Usage:
        kind = self._link.kind if self._link else None
        return {
            **self._usage,
            "is_loopback": kind == "loopback",
            "counters_late_s": max(0.0, self._ended_unix_s - last_sample_unix_s),
            "counters_lag_s": 0.0 if kind in _SOFTWARE_LINKS else _CARD_COUNTER_LAG_S,
        }

    def _read_traffic(self) -> dict[str, int]:
        return read_traffic(self._link.index if self._link else None, self._sends)


def cpu_usage(before: dict[int, CoreTicks], after: dict[int, CoreTicks], hertz: int) -> Usage:
    spent = {
        number: CoreTicks(*(max(0, late - early) for early, late in zip(before[number], ticks)))
        for number, ticks in after.items()
        if number in before
    }
    totals = {number: core.busy + core.idle for number, core in spent.items()}
    uses = {n: spent[n].busy / total for n, total in totals.items() if total >= _LEAST_TICKS}
    if not uses:
        return {}
    busiest = max(uses, key=lambda number: uses[number])
    busy_ticks = sum(core.busy for core in spent.values())
    return {
        "busy_s": busy_ticks / hertz,
        "cpu_use": busy_ticks / sum(totals.values()),
        "busiest_core": uses[busiest],
        "busiest_core_number": busiest,
        "busiest_core_softirq": spent[busiest].softirq / totals[busiest],
    }


def own_part(usage: Usage, own_bytes: int, own_drops: int) -> Usage:
    """What a site that shares no facts can still say: nothing beyond the test's own traffic."""
    kept = {name: usage[name] for name in ("is_loopback", "counters_late_s", "counters_lag_s")}
    if "interface_bytes" in usage:
        kept["least_interface_bytes"] = min(usage["interface_bytes"], own_bytes)
    if "no_room_drops" in usage:
        kept["no_room_drops"] = min(usage["no_room_drops"], own_drops)
    return kept
