"""Seeded random lab cases, each with one limit planted among decoys."""

from __future__ import annotations

import math
import os
import random
from collections.abc import Callable
from statistics import mean, median
from typing import NamedTuple

from tcpbench.lab.path import FRAMING_BYTES, Path
from tcptune import Json
from tcptune.units import KIB, MIB, iso_duration

_ROOMY_BUFFERS = "4096 131072 134217728"
#: Several cases run at once on a small machine, and none may be held by its CPU.
_HIGHEST_BPS = 600e6
_LARGEST_WINDOW_BYTES = 3 * MIB
FREE_CPU, CROWDED_CPU = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))

#: A flow that gets this share of what the path can carry fills it; below the second, it does not.
_FULL_SHARE, _NOT_FULL_SHARE = 0.85, 0.65


class Case(NamedTuple):
    seed: int
    planted: str
    path: Path
    spec: Json
    #: Busy loops to run on `CROWDED_CPU` during the test.
    hogs: int = 0

    def payload_capacity_bps(self) -> float:
        path = self.path
        free_bps = (path.rate_bps or math.inf) - path.cross_traffic_bps
        header_bytes = 72 if self.spec.get("ip-version") == 6 else 52
        payload_share = (path.mtu - header_bytes) / (path.mtu + FRAMING_BYTES)
        return min(free_bps, path.policer_bps or math.inf) * payload_share

    def right_answers(self, result: Json) -> set[str]:
        """Whether drops or reordering hold TCP back is settled by the rate that it reached.

        That is the mean of the run's second half and the median of all its intervals. Where they
        do not agree on full or not full, either answer is right. The verdict plays no part in this.
        """
        if self.planted not in ("bottleneck", "loss", "reordering"):
            return {self.planted}
        rates = [one["summary"]["throughput-bits"] for one in result["intervals"]["json"]]
        late = rates[len(rates) // 2 :]
        shares = [bps / self.payload_capacity_bps() for bps in (mean(late), median(rates))]
        held_by = "reordering" if self.planted == "reordering" else "loss"
        if min(shares) >= _FULL_SHARE:
            return {"bottleneck"}
        return {held_by} if max(shares) < _NOT_FULL_SHARE else {held_by, "bottleneck"}


class _Draft:
    """A case being drawn. `window_bytes` for each stream gives `rate_bps` in all."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        choose = self.random.choice
        self.rtt_s = round(self.spread(0.001, 0.6), 4)
        self.mtu = choose([1500, 1500, 9000])
        self.path: Json = {"seed": seed}
        self.spec: Json = {
            "congestion": choose(["reno", "cubic", "bbr"]),
            "parallel": choose([1, 1, 1, 2, 3, 4, 6, 8]),
            "reverse": choose([False, True]),
            "ip-version": choose([4, 4, 6]),
        }
        self.sender_sysctls = {"net.ipv4.tcp_wmem": _ROOMY_BUFFERS}
        self.receiver_sysctls = {"net.ipv4.tcp_rmem": _ROOMY_BUFFERS}
        self.duration_s = 0.0
        self.size(least_window_bytes=16 * self.mtu)

    def spread(self, low: float, high: float) -> float:
        return math.exp(self.random.uniform(math.log(low), math.log(high)))

    def sometimes(self, chance: float = 0.25) -> bool:
        return self.random.random() < chance

    def size(self, least_window_bytes: float) -> None:
        """Draw a rate at which each stream's window is neither tiny nor huge."""
        if least_window_bytes * 8 / self.rtt_s > _HIGHEST_BPS:
            self.mtu, least_window_bytes = 1500, min(least_window_bytes, 64 * KIB)
        least_bps = least_window_bytes * 8 / self.rtt_s
        streams = self.spec["parallel"] = max(1, min(self.streams, int(_HIGHEST_BPS / least_bps)))
        most_bps = _LARGEST_WINDOW_BYTES * 8 / self.rtt_s
        self.stream_bps = min(max(self.spread(10e6, 300e6) / streams, least_bps), most_bps)

    @property
    def streams(self) -> int:
        return int(self.spec["parallel"])

    @property
    def rate_bps(self) -> float:
        return self.stream_bps * self.streams

    @property
    def window_bytes(self) -> int:
        return round(self.stream_bps * self.rtt_s / 8)

    def add_roomy_link(self) -> None:
        self.path["rate_bps"] = round(self.rate_bps * self.spread(3, 6))

    def add_decoys(self, headroom: float = 4) -> None:
        """Options that look like limits but lie well above the planted one."""
        for name in ("fq-rate", "bandwidth", "read-rate"):
            if self.sometimes(0.15):
                self.spec.setdefault(
                    name, round(self.rate_bps * self.spread(headroom, 2 * headroom))
                )
        if self.sometimes(0.1):
            self.spec.setdefault("application-window", 16 * self.window_bytes * self.streams + MIB)
        if self.sometimes(0.1):
            self.spec["zero-copy"] = False
        if self.sometimes(0.4) and "rate_bps" in self.path:
            self.spec["link-rate"] = self.path["rate_bps"]

    def add_harmless_faults(self) -> None:
        """BBR shrugs off slight loss, and any algorithm a reordering this brief."""
        if self.spec["congestion"] == "bbr" and self.sometimes():
            self.path["loss"] = 0.02 * self.mtu / self.window_bytes
        elif self.sometimes(0.1):
            self.path.update(reorder=0.001, reorder_delay_s=self.rtt_s / 50)


def _host_limit(draft: _Draft) -> None:
    draft.add_roomy_link()
    draft.add_harmless_faults()
    draft.add_decoys()


def _receive_window(draft: _Draft) -> None:
    draft.size(max(96 * KIB, 24 * draft.mtu))
    if draft.sometimes(0.5):
        draft.spec["receive-buffer"] = draft.window_bytes * 2 // 3
    else:
        size = draft.window_bytes * 4 // 3
        draft.receiver_sysctls["net.ipv4.tcp_rmem"] = f"4096 {min(size, 131072)} {size}"
    _host_limit(draft)


def _send_buffer(draft: _Draft) -> None:
    draft.size(max(128 * KIB, 24 * draft.mtu))
    if draft.sometimes(0.5):
        draft.spec["send-buffer"] = draft.window_bytes // 2
    else:
        draft.sender_sysctls["net.ipv4.tcp_wmem"] = f"4096 16384 {draft.window_bytes}"
    _host_limit(draft)


def _application_window(draft: _Draft) -> None:
    draft.spec["application-window"] = draft.window_bytes
    _host_limit(draft)


def _rate_option(name: str) -> Callable[[_Draft], None]:
    def plant(draft: _Draft) -> None:
        draft.spec[name] = round(draft.stream_bps)
        _host_limit(draft)

    return plant


def _bottleneck(draft: _Draft) -> None:
    draft.path["rate_bps"] = round(draft.rate_bps)
    draft.path["queue_s"] = min(max(draft.rtt_s * draft.spread(0.3, 2), 0.004), 0.6)
    if draft.sometimes(0.2):
        draft.path["cross_traffic_bps"] = round(draft.rate_bps * draft.random.uniform(0.1, 0.5))
    if draft.spec["congestion"] == "bbr" and draft.sometimes(0.4):
        draft.path["loss"] = draft.spread(1e-4, 1e-2)
    draft.add_decoys(headroom=2)


def _loss(draft: _Draft) -> None:
    draft.spec["congestion"] = draft.random.choice(["reno", "cubic"])
    if draft.sometimes(0.2):
        draft.path.update(policer_bps=round(draft.rate_bps), rate_bps=round(10 * draft.rate_bps))
    else:
        # Few enough segments in a window that every stream meets loss early.
        segments = draft.spread(8, 40)
        draft.path["loss"] = 1.5 / segments**2
        draft.stream_bps = min(segments * draft.mtu * 8 / draft.rtt_s, _HIGHEST_BPS / draft.streams)
        draft.path["rate_bps"] = round(draft.rate_bps * draft.spread(8, 30))
    draft.add_decoys(headroom=8)


def _reordering(draft: _Draft) -> None:
    draft.spec["congestion"] = draft.random.choice(["reno", "cubic"])
    draft.size(200 * draft.mtu)
    # The kernel learns to wait for segments that are up to one RTT late, but no longer.
    delay_s = min(max(draft.rtt_s * draft.spread(1.2, 3), 0.005), 1.0)
    draft.path.update(reorder=draft.spread(0.003, 0.05), reorder_delay_s=delay_s)
    draft.add_roomy_link()
    draft.add_decoys()


def _ramp_up(draft: _Draft) -> None:
    draft.rtt_s = round(draft.spread(0.1, 0.6), 4)
    draft.duration_s = draft.rtt_s * draft.random.uniform(4, 8)
    draft.stream_bps = 2000 * draft.mtu * 8 / draft.rtt_s
    draft.add_roomy_link()
    draft.add_decoys()


_PLANTERS: dict[str, Callable[[_Draft], None]] = {
    "receive-window": _receive_window,
    "receiver-application": _rate_option("read-rate"),
    "send-buffer": _send_buffer,
    "sender-application": _rate_option("bandwidth"),
    "application-window": _application_window,
    "pacing": _rate_option("fq-rate"),
    "bottleneck": _bottleneck,
    "loss": _loss,
    "reordering": _reordering,
    "ramp-up": _ramp_up,
}
LIMITS = tuple(_PLANTERS)


def draw_case(seed: int) -> Case:
    """Consecutive seeds take the limits in turn."""
    planted = LIMITS[seed % len(LIMITS)]
    draft = _Draft(seed)
    _PLANTERS[planted](draft)
    # Long enough that slow start is the smaller part.
    # HyStart can end cubic's early, and it then climbs for many more round trips.
    round_trips = 60 if draft.spec["congestion"] == "cubic" else 40
    duration_s = draft.duration_s or 5 + round_trips * draft.rtt_s
    spec = {**draft.spec, "duration": iso_duration(round(duration_s, 1))}
    sysctls = [draft.sender_sysctls, draft.receiver_sysctls]
    source, dest = sysctls[::-1] if spec["reverse"] else sysctls
    path = Path(draft.rtt_s, mtu=draft.mtu, source_sysctls=source, dest_sysctls=dest, **draft.path)
    return Case(seed, planted, path, spec)


def draw_cpu_case(seed: int) -> Case:
    """Tiny reads and writes, and one end on a crowded core. Such a case must run alone."""
    planted = ("sender-cpu", "receiver-cpu")[seed % 2]
    draft = _Draft(seed)
    choose = draft.random.choice
    # A write costs more than a read, so a sender is the limit even on a core of its own.
    hogs = choose([0, 1, 3] if planted == "sender-cpu" else [6, 8])
    is_source_crowded = (planted == "sender-cpu") != draft.spec["reverse"]
    cpus = [[CROWDED_CPU], [FREE_CPU]] if is_source_crowded else [[FREE_CPU], [CROWDED_CPU]]
    spec = {
        **draft.spec,
        **dict(zip(("source-cpus", "dest-cpus"), cpus)),
        "parallel": choose([1, 1, 2, 4]),
        "buffer-length": round(draft.spread(16, 48)),
        "duration": "PT3S",
    }
    path = Path(round(draft.spread(0.001, 0.03), 4), rate_bps=5e9, seed=seed)
    return Case(seed, planted, path, spec, hogs)
