"""How long a slot must be, and how long each phase of a trial may take."""

from __future__ import annotations

import math

from tcptune import Json
from tcptune.plan import Trial

#: A geostationary hop and a continent.
_UNKNOWN_RTT_S = 0.7
#: Connect, prove the secret, agree on the trial, open the streams, say go; and half of one each
#: for the last byte and for the word that it arrived.
_ROUND_TRIPS = 6
_START_UP_S = 0.5
#: Two lost SYNs cost three seconds.
_SETUP_ALLOWANCE_S = 4.0
_SILENCE_ALLOWANCE_S = 15.0


def slot_seconds(trial: Trial) -> int:
    rtt_s = _UNKNOWN_RTT_S if trial.link_rtt_s is None else trial.link_rtt_s
    overhead_s = _START_UP_S + (0 if trial.loopback else _ROUND_TRIPS * rtt_s)
    return math.ceil(trial.timeline.end_ms / 1000 + overhead_s)


def setup_seconds(rtt_s: float) -> float:
    """The longest wait for one step of getting ready."""
    return _SETUP_ALLOWANCE_S + _ROUND_TRIPS * rtt_s


def trial_budget(trial: Trial, rtt_s: float, time_left_s: float) -> Json:
    """The engine's deadlines for one trial."""
    farewell_s = 1 + 4 * rtt_s
    longest_s = setup_seconds(rtt_s) + trial.timeline.end_ms / 1000 + farewell_s
    seconds = {
        "setup_ms": setup_seconds(rtt_s),
        # Data counts as a sign of life only when a sample sees it.
        "silence_ms": _SILENCE_ALLOWANCE_S + _ROUND_TRIPS * rtt_s + trial.timeline.sample_ms / 1000,
        "farewell_ms": farewell_s,
        "total_ms": min(longest_s, time_left_s),
    }
    return {phase: milliseconds(time_s) for phase, time_s in seconds.items()}


def milliseconds(seconds: float) -> int:
    return max(0, round(seconds * 1000))
