"""The congestion controls that this process can send with."""

from __future__ import annotations

import socket

from tcpbench.host.files import read_sysctl


def usable_algorithms(names: tuple[str, ...] | None = None) -> tuple[str, ...]:
    """Those of `names`, or of all, that this process may send with."""
    # Asking for one that is not loaded would make root's kernel load it.
    loaded = (read_sysctl("net.ipv4.tcp_available_congestion_control") or "").split()
    return tuple(name for name in names or loaded if name in loaded and _is_allowed(name))


def _is_allowed(algorithm: str) -> bool:
    """By trying it, because the allowed list does not bind a privileged process."""
    try:
        with socket.socket() as probe:
            probe.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, algorithm.encode())
    except OSError:
        return False
    return True
