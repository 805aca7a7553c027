"""Which CPUs a test's threads get."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from tcpbench.host.facts import read_facts
from tcpbench.host.files import read_cpu_list

_NODES = "sys/devices/system/node"


class Placement(NamedTuple):
    cpus: list[int]
    #: Whether each thread gets one of them to itself.
    pinned: bool = False
    numa_node: int | None = None


def choose_cpus(
    asked: tuple[int, ...] | None, allowed: set[int], node: int | None, node_cpus: set[int]
) -> Placement:
    """Never outside `allowed`: whoever confined this process outranks a task's submitter."""
    if usable := [cpu for cpu in dict.fromkeys(asked or ()) if cpu in allowed]:
        return Placement(usable, pinned=True)
    if near := sorted(allowed & node_cpus):
        return Placement(near, numa_node=node)
    return Placement(sorted(allowed))


def place(asked: tuple[int, ...] | None, peer_address: str, local_address: str) -> Placement:
    nodes = Path("/", _NODES)
    node = None
    if len(read_cpu_list(nodes / "has_cpu")) > 1:
        node = (read_facts(peer_address, local_address)["interface"] or {}).get("numa-node")
    node_cpus = set() if node is None else read_cpu_list(nodes / f"node{node}/cpulist")
    return choose_cpus(asked, os.sched_getaffinity(0), node, node_cpus)
