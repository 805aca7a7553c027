"""What this host lets a search try."""

from __future__ import annotations

import socket
from pathlib import Path

from tcpbench.host.files import read_count, read_text
from tcpbench.site import Site
from tcptune.trials.space import ALGORITHMS, Offer

_NET = Path("/proc/sys/net")


def own_offer(caps: Site) -> Offer:
    # Asking for one that is not loaded would make root's kernel load it.
    loaded = (read_text(_NET / "ipv4/tcp_available_congestion_control") or "").split()
    return Offer(
        algorithms=tuple(name for name in ALGORITHMS if name in loaded and _is_allowed(name)),
        streams=caps.max_streams,
        trials=caps.max_trials,
        send_buffer_bytes=read_count(_NET / "core/wmem_max"),
        receive_buffer_bytes=read_count(_NET / "core/rmem_max"),
    )


def _is_allowed(algorithm: str) -> bool:
    """By trying it, because the allowed list does not bind a privileged process."""
    try:
        with socket.socket() as probe:
            probe.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, algorithm.encode())
    except OSError:
        return False
    return True
