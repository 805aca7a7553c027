"""One end of one trial: the engine's report, and what the host says beside it."""

from __future__ import annotations

from tcpbench.addresses import Address
from tcpbench.engine import Engine, OnProgress
from tcpbench.host.facts import read_facts
from tcpbench.orders import engine_orders
from tcptune import Json
from tcptune.plan import End, Trial


def measure(
    engine: Engine,
    trial: Trial,
    end: End,
    *,
    number: int,
    link: Json,
    budget: Json,
    shares_facts: bool,
    on_progress: OnProgress | None,
) -> Json:
    """`fault` and `peer_fault`, with `measurement` and `facts` where there are any."""
    orders = engine_orders(trial, end)
    report = engine.ask("trial", on_progress, trial=number, budget=budget, **orders)
    measured = {name: report.pop(name) for name in ("fault", "peer_fault")}
    if report["streams"] and all(report["streams"]):
        measured["measurement"] = {**report, "ip_version": Address(link["peer"]).version}
        if shares_facts:
            measured["facts"] = read_facts(link["peer"], link["local"])
    return measured
