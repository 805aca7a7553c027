"""Facts about the processors."""

from __future__ import annotations

import re
from pathlib import Path

from tcpbench.host.files import label, list_names, read_count, read_cpu_list, read_text
from tcptune import Json

#: Enough for the first processor. The kernel is slow to describe hundreds.
_CPUINFO_BYTES = 4096
_MOST_GOVERNORS = 8
#: Where systemd keeps its services, under cgroup versions 2 and 1.
_SERVICE_GROUPS = ("sys/fs/cgroup/system.slice", "sys/fs/cgroup/systemd/system.slice")


def read_cpu(root: Path) -> Json:
    system = root / "sys/devices/system"
    cpuinfo = read_text(root / "proc/cpuinfo", _CPUINFO_BYTES) or ""
    model = re.search(r"^model name\s*:(.*)", cpuinfo, re.M)
    flags = re.search(r"^flags\s*:(.*)", cpuinfo, re.M)
    smt = read_count(system / "cpu/smt/active")
    return {
        "model": label(model[1]) if model else None,
        "count": len(read_cpu_list(system / "cpu/online")) or None,
        "numa-nodes": len(read_cpu_list(system / "node/has_cpu")) or None,
        "smt": None if smt is None else bool(smt),
        "virtual": "hypervisor" in flags[1].split() if flags else None,
        "governors": _governors(system / "cpu/cpufreq"),
        "irqbalance": _irqbalance_runs(root),
    }


def _governors(cpufreq: Path) -> list[str] | None:
    policies = (name for name in list_names(cpufreq) if name.startswith("policy"))
    governors = {label(read_text(cpufreq / policy / "scaling_governor")) for policy in policies}
    return sorted(filter(None, governors))[:_MOST_GOVERNORS] or None


def _irqbalance_runs(root: Path) -> bool | None:
    """Asks systemd's groups, since a large host has thousands of processes to look through."""
    if read_text(root / "run/systemd/container"):
        return None
    for services in (root / group for group in _SERVICE_GROUPS):
        if list_names(services):
            return bool(read_text(services / "irqbalance.service/cgroup.procs"))
    return None
