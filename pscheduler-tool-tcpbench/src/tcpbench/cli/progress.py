"""The live line that `run` shows on a terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tcpbench.engine import OnProgress
from tcptune import Json
from tcptune.plan import Trial
from tcptune.units import format_rate, format_size, format_time


@contextmanager
def live_progress(trial: Trial) -> Iterator[OnProgress | None]:
    """Yields None where standard error is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(20), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task("connecting", total=trial.timeline.end_ms * 1000)
        previous = {"time_us": 0, "bytes": 0}

        def update(progress: Json) -> None:
            own = progress["own"]
            if own["time_us"] > previous["time_us"]:
                sender = progress["peer"] if trial.reverse else own
                text = _describe(trial, previous, own, sender)
                display.update(task, completed=own["time_us"], description=text)
                previous.update(own)

        yield update


def _describe(trial: Trial, previous: Json, own: Json, sender: Json) -> str:
    bps = (own["bytes"] - previous["bytes"]) * 8e6 / (own["time_us"] - previous["time_us"])
    text = f"{own['time_us'] / 1e6:.0f}/{trial.timeline.end_ms / 1000:g} s {format_rate(bps):>12}"
    if not sender["time_us"]:
        return text
    return (
        f"{text}  cwnd {format_size(sender['cwnd_bytes'])}  "
        f"RTT {format_time(sender['rtt_us'] / 1e6)}  retrans {sender['retransmits']}"
    )
