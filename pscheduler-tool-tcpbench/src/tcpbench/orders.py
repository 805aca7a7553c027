"""A trial as the engine's orders for one end."""

from __future__ import annotations

from tcptune import Json
from tcptune.plan import End, Trial


def engine_orders(trial: Trial, end: End) -> Json:
    sends = end == trial.sender
    return {
        "role": "sender" if sends else "receiver",
        "streams": trial.streams,
        "ticks_ms": trial.timeline.ticks_ms(),
        "socket": {
            # The receiver's algorithm governs no bulk data, so its host need not have this one.
            "congestion": trial.congestion if sends else None,
            "pacing_bps": trial.pacing_bps if sends else None,
            "send_buffer_bytes": trial.asked_send_buffer_bytes(end),
            "receive_buffer_bytes": trial.asked_receive_buffer_bytes(end),
            "mss_bytes": trial.mss_bytes,
            # Nagle's algorithm would hold a reader's confirmations for a round trip.
            "no_delay": bool(trial.no_delay or (trial.application_window_bytes and not sends)),
            "tos": trial.tos,
            "flow_label": trial.flow_label,
        },
        "zero_copy": trial.zero_copy is not False,
        "call_bytes": trial.call_bytes,
        "rate_bps": trial.write_bps if sends else trial.read_bps,
        "application_window_bytes": trial.application_window_bytes,
    }
