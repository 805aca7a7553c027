"""The host's running counts of CPU time, traffic and drops. What cannot be read is left out."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from tcpbench.host import netlink
from tcpbench.host.files import read_text

#: Room for the lines of 8192 CPUs, which come first.
_STAT_BYTES = 1 << 20
#: TCP's reasons for dropping a segment that mean "no room". A socket's own count adds duplicates.
_NO_ROOM_COUNTERS = {"TCPRcvQDrop", "TCPOFODrop", "TCPBacklogDrop", "TCPZeroWindowDrop"}


class CoreTicks(NamedTuple):
    #: Time that a hypervisor took is neither busy nor idle.
    busy: int
    softirq: int
    idle: int


def read_cores() -> dict[int, CoreTicks]:
    return parse_cores(read_text(Path("/proc/stat"), _STAT_BYTES) or "")


def parse_cores(stat: str) -> dict[int, CoreTicks]:
    cores = {}
    for name, *words in (line.split()[:8] for line in stat.splitlines() if line.startswith("cpu")):
        if len(words) == 7 and all(map(str.isdigit, (name[3:], *words))):
            user, nice, system, idle, iowait, irq, softirq = map(int, words)
            busy = user + nice + system + irq + softirq
            cores[int(name[3:])] = CoreTicks(busy, softirq, idle + iowait)
    return cores


def read_traffic(link_index: int | None, sends: bool) -> dict[str, int]:
    """The counts of one interface in one direction, and of the host's TCP."""
    counts = {"no_room_drops": _tcp_no_room_drops()}
    if link_index is not None and (link := netlink.read_link_counts(link_index)):
        counts["interface_bytes"] = link.sent_bytes if sends else link.received_bytes
        counts["nic_drops"] = link.send_drops if sends else link.receive_drops
        counts["qdisc_drops"] = netlink.read_qdisc_drops(link_index) if sends else 0
    return {name: count for name, count in counts.items() if count is not None}


def _tcp_no_room_drops() -> int | None:
    text = read_text(Path("/proc/thread-self/net/netstat")) or ""
    rows = [line.split() for line in text.splitlines() if line.startswith("TcpExt:")]
    if len(rows) != 2:
        return None
    return sum(int(count) for name, count in zip(*rows) if name in _NO_ROOM_COUNTERS)
