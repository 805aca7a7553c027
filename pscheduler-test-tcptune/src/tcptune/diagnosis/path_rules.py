"""What the path did to a flow: filled up, dropped its packets, or reordered them.

On a full path a larger window lengthens the queue and leaves the rate alone. Under loss the RTT
stays put and the rate follows the window.
"""

from __future__ import annotations

import math
from functools import cached_property

from tcptune.diagnosis import limits
from tcptune.diagnosis.flow import Flow, StreamStretch, Stretch, mean, median, quantile, ratio
from tcptune.diagnosis.stream_rules import is_starved

#: Less added delay than this may come from the hosts, or from the flow's own bursts.
_QUEUE_FLOOR_S = 0.0015
_QUEUE_SHARE_OF_RTT = 0.12
_FULL_SHARE = 0.85
#: BBR keeps its rate up to about this much loss.
_BBR_LOSS_TOLERANCE = 0.12
_BBR_STARTUP_GAIN = 2.0


def queue_delay_s(stretch: Stretch) -> float:
    """The delay that a queue added for most of the stretch, less what jitter could explain."""

    def low_rtt_s(stream: StreamStretch) -> float:
        samples = zip(stream.levels("rtt"), stream.levels("rtt-variance"))
        return quantile([rtt - 2 * deviation for rtt, deviation in samples], 0.3)

    return max(0.0, median(list(map(low_rtt_s, stretch.streams))) - stretch.flow.min_rtt_s)


def has_queue(stretch: Stretch) -> bool:
    flow = stretch.flow
    least_s = _QUEUE_FLOOR_S + _QUEUE_SHARE_OF_RTT * flow.min_rtt_s
    if queue_delay_s(stretch) < least_s:
        return False
    # A window sent as one burst queues behind itself, but leaves the path idle between bursts
    # and comes round in little more than a bare RTT.
    if not stretch.total("retransmits") and _has_gaps(stretch):
        return False
    is_bursty = is_starved(flow, stretch.streams[0])
    cycle_s = flow.min_rtt_s + (2.5 * least_s if is_bursty else least_s / 2)
    unacked_bytes = sum(mean(one.levels("unacked")) for one in stretch.streams)
    return unacked_bytes * 8 >= cycle_s * sum(one.cruising_bps for one in stretch.streams)


def _has_gaps(stretch: Stretch) -> bool:
    """Whether delivery often paused. On a slow path, so do single packets between samples."""
    rates = list(map(sum, zip(*(one.counts("throughput") for one in stretch.streams))))
    segments = mean(rates) * mean(stretch.steps_s) / 8 / stretch.flow.mss_bytes
    return segments > 100 and quantile(rates, 0.25) < 0.3 * mean(rates)


def fills_link(stretch: Stretch) -> bool:
    ceiling_bps = stretch.flow.payload_ceiling_bps
    return bool(ceiling_bps and stretch.throughput_bps >= 0.9 * ceiling_bps)


def loss_events(stretch: Stretch) -> float:
    """TCP reacts at most once in a round trip, however many segments it lost."""
    rtt_s = max(stretch.typical("rtt"), stretch.flow.min_rtt_s)
    return sum(
        min(count, math.ceil(step_s / rtt_s))
        for stream in stretch.streams
        for count, step_s in zip(stream.counts("retransmits"), stretch.steps_s)
        if count
    )


class PathHistory:
    """What the whole run says of the path. One stretch is too short to tell."""

    def __init__(self, flow: Flow, spans: list[Stretch]) -> None:
        """`spans` cover the run after its ramp-up."""
        self._flow = flow
        self._spans = spans
        self._whole = flow.part(0, flow.sample_count)

    def limit(self, stretch: Stretch) -> str:
        """For a stretch that congestion control held, with no queue in sight."""
        if self._flow.is_bbr:
            return self._bbr_limit(stretch)
        if self.capacity_bps and stretch.throughput_bps >= _FULL_SHARE * self.capacity_bps:
            return limits.BOTTLENECK
        if self._is_reordered:
            return limits.REORDERING
        # With next to no drops, even a short or unsteady queue is the only explanation left.
        # That includes the queue of the sender's own interface or shaper.
        if self._is_nearly_lossless and stretch.typical("rtt") > 1.3 * self._flow.min_rtt_s + 2e-4:
            return limits.BOTTLENECK
        if self._first_loss < stretch.after:
            return limits.BOTTLENECK if self.has_hard_ceiling else limits.LOSS
        is_growing = median([stream.growth("cwnd") for stream in stretch.streams]) > 1
        return limits.RAMP_UP if is_growing else limits.INCONCLUSIVE

    @cached_property
    def _is_nearly_lossless(self) -> bool:
        return mean([loss_events(span) > 0 for span in self._spans]) < 0.25

    def _bbr_limit(self, stretch: Stretch) -> str:
        if stretch.typical("bbr-pacing-gain") > _BBR_STARTUP_GAIN:
            return limits.RAMP_UP
        if stretch.retransmit_share > _BBR_LOSS_TOLERANCE and not self.has_hard_ceiling:
            return limits.REORDERING if self._is_reordered else limits.LOSS
        if self._bbr_is_climbing and not stretch.total("retransmits"):
            return limits.RAMP_UP
        rate_bps = sum(stream.cruising_bps for stream in stretch.streams)
        if rate_bps >= 0.7 * stretch.summed_median("bbr-bandwidth"):
            return limits.BOTTLENECK
        return limits.LOSS if stretch.retransmit_share > 0.01 else limits.INCONCLUSIVE

    @cached_property
    def _bbr_is_climbing(self) -> bool:
        """BBR can leave its start-up early, and then gains a quarter in each cycle."""
        estimates = [span.summed_median("bbr-bandwidth") for span in self._spans]
        return len(estimates) > 2 and estimates[-1] > 1.3 * estimates[len(estimates) // 2 - 1]

    @cached_property
    def _first_loss(self) -> float:
        """The sample of the first retransmission, if some of them were needed."""
        if self._whole.total("retransmits") <= self._whole.total("dsacks"):
            return math.inf
        return first_retransmission(self._flow)

    @cached_property
    def _is_reordered(self) -> bool:
        """Most retransmissions were needless, and segments did arrive out of order."""
        whole = self._whole
        is_out_of_order = whole.total("out-of-order") + whole.total("reorderings") > 0
        needless = whole.total("dsacks")
        return is_out_of_order and needless >= max(2, 0.6 * whole.total("retransmits"))

    @cached_property
    def capacity_bps(self) -> float | None:
        """The rate at which the path was seen to queue, if it was."""
        queued = [span.throughput_bps for span in self._spans if has_queue(span)]
        if queued:
            return max(median(queued), quantile([s.throughput_bps for s in self._spans], 0.8))
        return self._overshoot_bps()

    def _overshoot_bps(self) -> float | None:
        """Slow start ends by overfilling the path, which shows its rate once."""
        flow, loss = self._flow, self._first_loss
        if loss == math.inf or flow.min_rtt_s < flow.edges_s[1] / 2:
            return None
        # The streams overshoot within a few round trips of one another.
        reach = math.ceil(4 * flow.min_rtt_s / flow.edges_s[1])
        around = flow.part(max(0, int(loss) - reach), min(flow.sample_count, int(loss) + reach))
        longest_rtt_s = median([max(stream.counts("rtt")) for stream in around.streams])
        if longest_rtt_s < 1.2 * flow.min_rtt_s or loss_events(around) * 3 > around.total(
            "retransmits"
        ):
            return None
        rates = zip(*(stream.counts("delivery-rate") for stream in self._whole.streams))
        return max(map(sum, rates), default=None)

    @cached_property
    def has_hard_ceiling(self) -> bool:
        """Whether the rate is far steadier than random drops would leave it.

        That is a policer, or a queue too shallow to see. With n losses in a period, chance moves
        the rate by about 0.5 / sqrt(n).
        """
        spans = self._spans[1:]
        events = mean([loss_events(span) for span in spans])
        if len(spans) < 4 or events < 2:
            return False
        # Delivery comes in lumps after each repair; new data leaves smoothly.
        rates = [(s.sent_bytes - s.total("bytes-retransmitted")) / s.seconds for s in spans]
        # The median deviation, which one stall of a host does not move, is 2/3 of the standard one.
        typical = median(rates)
        deviation = 1.5 * median([abs(rate - typical) for rate in rates])
        return ratio(deviation, typical) < 0.1 / math.sqrt(events)


def first_retransmission(flow: Flow) -> float:
    """The index of its sample, or infinity."""
    return min(
        next((index for index, count in enumerate(series["retransmits"]) if count), math.inf)
        for series in flow.series
    )
