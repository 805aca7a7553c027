"""One trial's entry in `trials.json`: the little of its result that comparing needs."""

from __future__ import annotations

from bisect import bisect_right
from operator import sub
from typing import Any

from tcptune import Json
from tcptune.plan import Trial
from tcptune.trials.task import Step

_COPIED = (
    *("start-time", "duration", "omit", "direction", "protocol", "ip-version", "congestion"),
    *("parallel", "throughput", "retransmits", "rtt", "min-rtt", "udp"),
)
#: Fields whose effect is all in what the sender's kernel made of them.
_READ_BACK_AT_SENDER = ("congestion", "mss", "fq-rate", "ip-tos", "ip-version", "parallel")
_SWITCHES_OFF_BY_DEFAULT = ("reverse", "no-delay", "udp")


def trial_record(step: Step, trial: Trial, result: Json) -> Json:
    record: Json = {"number": step.number, "spec": step.fields, "succeeded": result["succeeded"]}
    if step.reason:
        record["reason"] = step.reason
    if not result["succeeded"]:
        return {**record, "error": result["error"]}
    record.update({key: result[key] for key in _COPIED if key in result})
    record.update(_retransmit_share(result), **_carried(result))
    if mss_bytes := result["settings"]["json"].get(trial.sender, {}).get("mss", {}).get("applied"):
        record["mss"] = mss_bytes
    record["applied"] = {
        name: _applied(name, asked, trial, result["settings"]["json"])
        for name, asked in step.fields.items()
    }
    if diagnosis := result.get("diagnosis"):
        changes = [
            {key: advice[key] for key in ("spec", "sysctl") if advice.get(key)}
            for advice in diagnosis["advice"]
        ]
        record.update(
            limit=diagnosis["limit"],
            summary=diagnosis["summary"],
            advice=list(filter(None, changes)),
        )
    return record


def _retransmit_share(result: Json) -> Json:
    series = result["series"]["json"]
    first = bisect_right(series[0]["time"], result["omit"])
    sent_bytes, resent_bytes = (
        sum(sum(stream.get(column, ())[first:]) for stream in series)
        for column in ("bytes-sent", "bytes-retransmitted")
    )
    return {"retransmit-share": resent_bytes / sent_bytes} if sent_bytes else {}


def _carried(result: Json) -> Json:
    """The rate at which data crossed the path, in order or not.

    The reader gets all that waited behind a loss at once. If that falls just after `omit`, a short
    trial's throughput can exceed the link's rate by a tenth.
    """
    series = result["series"]["json"]
    if not series[0].keys() >= {"bytes-acked", "unacked", "in-flight"}:
        return {}
    first = bisect_right(series[0]["time"], result["omit"])
    carried_bytes = 0
    for stream in series:
        beyond_gap = [0, *map(sub, stream["unacked"], stream["in-flight"])]
        carried_bytes += sum(stream["bytes-acked"][first:]) + beyond_gap[-1] - beyond_gap[first]
    return {"carried-throughput": max(0, carried_bytes) * 8 / result["duration"]}


def _applied(name: str, asked: Any, trial: Trial, settings: Json) -> Any:
    def read_back(end: str, option: str) -> Any:
        return settings.get(end, {}).get(option, {}).get("applied", asked)

    if name in _SWITCHES_OFF_BY_DEFAULT:
        return bool(asked)
    if name in _READ_BACK_AT_SENDER:
        return read_back(trial.sender, name)
    # An autotuned buffer is like no fixed one, whatever its size at the start.
    if asked is None or name not in ("window-size", "send-buffer", "receive-buffer"):
        return asked
    sizes = {
        "send-buffer": read_back(trial.sender, "send-buffer"),
        "receive-buffer": read_back(trial.receiver, "receive-buffer"),
    }
    return sizes.get(name, sizes)
