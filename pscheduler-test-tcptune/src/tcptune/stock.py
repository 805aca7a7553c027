"""Serving perfSONAR's stock `throughput` test: its spec in, its closed result shape out."""

from __future__ import annotations

import re

from tcptune import Json
from tcptune.diagnosis import limits
from tcptune.errors import UserError, quoted
from tcptune.options import OPTIONS, REFUSED

_NEWEST_SCHEMA = 7
#: The verdict's section of the text report: its title, and its indented lines.
_VERDICT = re.compile(r"^Verdict: ([a-z-]{1,40})\n((?:  .*\n?){1,40})", re.MULTILINE)


def objections(spec: Json) -> list[str]:
    """Why this tool declines a stock spec: a field that it would not apply, for each one."""
    reasons = [
        f"tcpbench does not implement {quoted(name)}; remove it, or use another tool."
        for name in _in_force(spec)
        if name in REFUSED or name not in OPTIONS
    ]
    version = spec.get("schema", 1)
    if version not in range(1, _NEWEST_SCHEMA + 1):
        reasons.append(
            f"tcpbench knows throughput's schemas to {_NEWEST_SCHEMA}, not {quoted(version)}; "
            "upgrade it, or use another tool."
        )
    return reasons


def tcptune_spec(spec: Json) -> Json:
    """The tcptune spec that does what the stock spec means."""
    if reasons := objections(spec):
        raise UserError(" ".join(reasons))
    # In the stock test copying is the default, and loopback counts by its presence.
    # For UDP the field has no meaning there, and would turn the offloads off here.
    converted = {**({} if spec.get("udp") else {"zero-copy": False}), **_in_force(spec)}
    # There an interval of zero means no intervals. The nearest here is one for the whole test.
    if re.fullmatch(r"PT?0+[DHMS]", str(converted.get("interval"))):
        converted["interval"] = "P1D"
    return {**converted, "loopback": True} if "loopback" in spec else converted


def stock_result(result: Json, diagnostics: str) -> Json:
    """A tcptune result in the stock shape, in which any other key breaks `result-format`."""
    stock = {
        "succeeded": result["succeeded"],
        "diags": diagnostics,
        "intervals": result.get("intervals", {}).get("json", []),
        "summary": result.get("summary", {}).get("json", {"streams": [], "summary": {}}),
    }
    if not result["succeeded"]:
        # The archive would graph a failed run's summary like any other.
        return {**stock, "error": result["error"], "summary": {"streams": [], "summary": {}}}
    sender = result["settings"]["json"]["dest" if result["direction"] == "reverse" else "source"]
    window = sender.get("window-size", {})
    packet = sender["buffer-length" if result["protocol"] == "udp" else "mss"]
    details = {
        "mss": sender.get("mss", {}).get("applied"),
        "mtu": packet["path-mtu"],
        "tcp-window-size": window.get("applied"),
        "requested-tcp-window-size": window.get("asked"),
    }
    return {**stock, **{key: value for key, value in details.items() if value is not None}}


def verdict_in(stock: Json) -> tuple[str, list[str]] | None:
    """The limit and its sentences, the summary first, from the `diags` that this tool wrote."""
    found = _VERDICT.search(str(stock.get("diags")))
    if not found or found[1] not in limits.NAMES:
        return None
    unwrapped = found[2].replace("\n    ", " ")
    return found[1], [line.strip() for line in unwrapped.splitlines()]


def _in_force(spec: Json) -> Json:
    """The fields that ask for something. `single-ended` does even when it is false."""
    return {
        name: value
        for name, value in spec.items()
        if name != "schema" and (value is not False or name == "single-ended")
    }
