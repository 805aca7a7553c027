"""The verdict on a TCP run, put together from its phases."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from itertools import groupby
from typing import NamedTuple

from tcptune import Json
from tcptune.diagnosis import RULES_VERSION, figures, limits
from tcptune.diagnosis.advice import Adviser
from tcptune.diagnosis.evidence import Evidence
from tcptune.diagnosis.flow import Flow, Stretch
from tcptune.diagnosis.phases import Phase, judge_phases
from tcptune.plan import Trial
from tcptune.units import format_rate, format_time


class Judgement(NamedTuple):
    diagnosis: Json
    warnings: list[str]


def judge(trial: Trial, result: Json) -> Judgement:
    """For a successful run, with both ends' series."""
    flow = Flow(trial, result)
    phases, history = judge_phases(flow)
    clock = _Clock(phases)
    measured = flow.part(bisect_left(flow.edges_s, result["omit"]), flow.sample_count)
    shares = clock.shares(measured.start_s, measured.end_s)
    limit, share = shares[0]
    held = _main_stretch(flow, phases, limit, measured.first)

    steady_from = next((p.stretch.first for p in phases if p.limit != limits.RAMP_UP), None)
    is_settled = (steady_from is not None and limit != limits.RAMP_UP) or phases[
        -1
    ].limit != limits.RAMP_UP
    settled = flow.part(max(steady_from or 0, measured.first), flow.sample_count)
    spans = [interval["summary"] for interval in result["intervals"]["json"]]
    diagnosis = {
        "rules-version": RULES_VERSION,
        "limit": limit,
        "share": share,
        "summary": _summary(flow, limit, share),
        "steady-throughput": settled.carried_bps if is_settled else None,
        "ramp-up-time": flow.edges_s[steady_from or 0] if is_settled else None,
        "advice": Adviser(held, history).advice(limit),
        "json": {
            "evidence": Evidence(held, history).sentences(limit),
            "shares": [{"limit": name, "share": part} for name, part in shares],
            "intervals": [
                {"start": start, "end": end, "limit": clock.shares(start, end)[0][0]}
                for start, end in ((span["start"], span["end"]) for span in spans)
            ],
            "figures": figures.figures(flow, measured, settled),
        },
    }
    return Judgement(diagnosis, figures.warnings(flow, measured, settled))


class _Clock:
    """Which limit held when."""

    def __init__(self, phases: list[Phase]) -> None:
        self._phases = phases
        self._ends_s = [phase.stretch.end_s for phase in phases]

    def shares(self, start_s: float, end_s: float) -> list[tuple[str, float]]:
        """Largest first."""
        milliseconds: Counter[str] = Counter()
        first, last = bisect_right(self._ends_s, start_s), bisect_left(self._ends_s, end_s)
        for stretch, limit in self._phases[first : last + 1]:
            overlap_s = min(end_s, stretch.end_s) - max(start_s, stretch.start_s)
            milliseconds[limit] += round(overlap_s * 1000)
        total = sum(milliseconds.values())
        return [(limit, part / total) for limit, part in milliseconds.most_common()]


def _main_stretch(flow: Flow, phases: list[Phase], limit: str, earliest: int) -> Stretch:
    """The longest unbroken time under `limit`, from the sample `earliest` on."""
    runs = [
        [phase.stretch for phase in run]
        for name, run in groupby(phases, lambda p: p.limit)
        if name == limit
    ]
    bounds = [(max(earliest, run[0].first), run[-1].after) for run in runs]
    return flow.part(*max(bounds, key=lambda pair: pair[1] - pair[0]))


def _summary(flow: Flow, limit: str, share: float) -> str:
    rate = format_rate(flow.result["throughput"])
    if limit == limits.RAMP_UP:
        seconds = format_time(flow.edges_s[-1])
        return f"The test was too short: {rate}, still ramping up for {share:.0%} of its {seconds}."
    if limit == limits.INCONCLUSIVE:
        return f"{rate}; the evidence singles out no limit for {share:.0%} of the time."
    cause = limits.CAUSES[limit].format(sender=flow.sender, receiver=flow.receiver)
    if limit == limits.PACING and (cap := flow.trial.pacing_cap):
        cause = f"the site's cap (max-tcp-rate) on {flow.trial.host(cap.end)}"
    return f"{rate}, held by {cause} for {share:.0%} of the time."
