"""The whole road from two participants' results to the result that users see."""

from __future__ import annotations

from tcptune import Json
from tcptune.audit import Need, findings
from tcptune.diagnosis import limits, tcp, udp
from tcptune.diagnosis.flow import dig
from tcptune.plan import ENDS, End, RateCap, Trial, plan_trial
from tcptune.result.merge import merge


def conclude(trial: Trial, documents: list[object]) -> Json:
    """Merge the source's and the dest's results, and judge the run."""
    return _judge(trial, merge(trial, documents))


def judged(result: Json) -> Json:
    """A stored result of one trial, with the verdict and findings of today's rules."""
    return _judge(plan_trial(result["spec"]["json"]), result)


def _judge(trial: Trial, result: Json) -> Json:
    if not result["succeeded"]:
        return result
    if cap := dig(result, "settings", "json", trial.sender, "fq-rate", "site-cap"):
        trial = trial.capped(RateCap(cap["rate"], cap["host"]))
    try:
        if trial.udp:
            diagnosis, warnings = udp.diagnose_udp(trial, result), list[str]()
        else:
            diagnosis, warnings = tcp.judge(trial, result)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        # The far host chose half of these numbers. The measurement must survive them.
        warning = (
            "There is no verdict, because the samples make no sense; check both hosts' kernels."
        )
        return {**result, "warnings": [*result["warnings"], warning]}
    result = {**result, "diagnosis": diagnosis}
    return {
        **result,
        "warnings": list(dict.fromkeys([*result["warnings"], *warnings])),
        "hosts": {"json": {end: _audited(trial, end, result) for end in ENDS}},
    }


def _audited(trial: Trial, end: End, result: Json) -> Json | None:
    host = result["hosts"]["json"][end]
    if host is None:
        return None
    diagnosis, sends = result["diagnosis"], end == trial.sender
    asked = trial.asked_send_buffer_bytes if sends else trial.asked_receive_buffer_bytes
    # A full path is as fast as it gets. Otherwise the hosts should be fit for the whole link.
    is_full = diagnosis["limit"] == limits.BOTTLENECK
    link_bps = None if is_full else diagnosis["json"]["figures"].get("link-rate")
    need = Need(
        rate_bps=link_bps or diagnosis["steady-throughput"] or result["throughput"],
        rtt_s=result.get("min-rtt"),
        streams=trial.streams,
        sends=sends,
        receives=not sends,
        congestion=result.get("congestion"),
        sets_buffers=asked(end) is not None,
        saw_reordering=diagnosis["limit"] == limits.REORDERING,
    )
    # No network lies between the ends of a loopback test.
    return {**host, "findings": [] if trial.loopback else findings(host["facts"], need)}
