"""What sysfs says of one card: its link, NUMA node, PCIe slot and interrupts."""

from __future__ import annotations

import os
import re
from pathlib import Path

from tcpbench.host.files import label, list_names, read_count, read_cpu_list, read_text
from tcptune import Json

#: These report a made-up speed, or that of a port which the guest gets only a share of.
_PARAVIRTUAL_DRIVERS = {"virtio_net", "vmxnet3", "hv_netvsc", "vif", "ena", "gve", "ibmveth"}
#: Real cards that hypervisors imitate.
_EMULATED_DRIVERS = {"e1000", "e1000e", "8139cp", "8139too", "pcnet32"}
#: Old drivers write "unknown" as all ones.
_UNKNOWN_SPEEDS = (0xFFFF, 0xFFFFFFFF)
_MOST_PCIE_LANES = 32
_FIRST_GENERATION_LANE_BPS = 2e9


def read_nic(directory: Path, root: Path, in_guest: bool) -> Json:
    """`directory` is the card's entry in /sys/class/net."""
    device = Path(os.path.realpath(directory / "device"))
    has_driver = os.path.islink(device / "driver")
    driver = label(Path(os.path.realpath(device / "driver")).name) if has_driver else None
    is_nominal = driver in _PARAVIRTUAL_DRIVERS or (in_guest and driver in _EMULATED_DRIVERS)
    speed_bps = None if is_nominal else _speed_bps(directory)
    duplex = read_text(directory / "duplex")
    # A virtio card is a child of its PCI device.
    pci = device.parent if driver == "virtio_net" else device
    numa_node = read_count(pci / "numa_node")
    return {
        "driver": driver,
        "speed": speed_bps,
        "duplex": duplex if speed_bps and duplex in ("full", "half") else None,
        "numa-node": numa_node,
        # A guest sees a made-up bus.
        "pcie": None if in_guest else _pcie(pci, speed_bps),
        "irqs": _irqs(pci, root, numa_node is not None),
    }


def _speed_bps(directory: Path) -> float | None:
    megabits = read_count(directory / "speed")
    return megabits * 1e6 if megabits and megabits not in _UNKNOWN_SPEEDS else None


def _pcie(pci: Path, port_bps: float | None) -> Json | None:
    # A virtual function has no link of its own.
    function = pci / "physfn" if os.path.isdir(pci / "physfn") else pci
    link = {
        "speed": _gigatransfers(function / "current_link_speed"),
        "width": _lanes(function / "current_link_width"),
        "max-speed": _gigatransfers(function / "max_link_speed"),
        "max-width": _lanes(function / "max_link_width"),
    }
    # A controller inside the chipset claims the least link there is, whatever it carries.
    claims_least = (link["max-speed"], link["max-width"]) == (2.5, 1)
    if claims_least and (port_bps is None or port_bps > _FIRST_GENERATION_LANE_BPS):
        return None
    return link if link["speed"] and link["width"] else None


def _gigatransfers(path: Path) -> float | None:
    match = re.match(r"([0-9]{1,3}(?:\.[0-9])?) GT/s", read_text(path) or "")
    return float(match[1]) if match else None


def _lanes(path: Path) -> int | None:
    lanes = read_count(path)
    return lanes if lanes and lanes <= _MOST_PCIE_LANES else None


def _irqs(pci: Path, root: Path, has_node: bool) -> Json | None:
    """Not from /proc/interrupts, which runs to megabytes on a large host."""
    placements = [
        read_cpu_list(root / "proc/irq" / irq / "effective_affinity_list")
        for irq in list_names(pci / "msi_irqs")
    ]
    # A vector that the driver has not put to use is on no CPU.
    placements = [cpus for cpus in placements if cpus]
    if not placements:
        return None
    local_cpus = read_cpu_list(pci / "local_cpulist") if has_node else set()
    return {
        "count": len(placements),
        "cpus": len(set().union(*placements)),
        "off-node": sum(not cpus <= local_cpus for cpus in placements) if local_cpus else None,
    }
