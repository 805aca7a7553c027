"""The site's settings for the tool, and the caps that they put on scheduled tasks."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tcpbench.budget import task_seconds
from tcptune.errors import UserError, did_you_mean, quoted
from tcptune.ini import parse_switch, read_ini, settings_path
from tcptune.kinds import Integer
from tcptune.options import MOST_STREAMS, MOST_TRIALS
from tcptune.plan import Trial
from tcptune.trials.task import Task
from tcptune.units import format_rate, parse_rate_bps, parse_seconds

DEFAULT_PATH = "/etc/pscheduler/tool/tcpbench.conf"
MOST_PORTS = 16

_SECTION = "tcpbench"
_PORT = Integer(1, 65535)
_STREAMS = Integer(1, MOST_STREAMS)
_TRIALS = Integer(1, MOST_TRIALS)
_ASK = f"or ask its operator to raise {{}} in {DEFAULT_PATH}."
_TOO_LONG = {
    "single": ("of traffic", "shorten duration and omit"),
    "sweep": (
        "for a sweep's trials and the pauses between them",
        "shorten duration, give link-rtt, span several slots with `tcpbench run --pscheduler`",
    ),
    "search": ("for a search", "shorten tune, span several slots with `tcpbench run --pscheduler`"),
}


class Site(NamedTuple):
    ports: tuple[int, ...] = (5201, 5001, 5101)
    max_duration_s: float = 60.0
    max_streams: int = 16
    max_udp_bps: int = 50_000_000
    audit: bool = True
    max_trials: int = 100

    def objections(self, task: Task, host: str) -> list[str]:
        """Each cap that a task breaks. `host` names this host."""
        reasons = []
        if (length_s := round(task_seconds(task), 3)) > self.max_duration_s:
            what, cure = _TOO_LONG[task.kind]
            reasons.append(
                f"{host} allows {self.max_duration_s:g} s {what}, not {length_s:g} s; {cure}, "
                + _ASK.format("max-duration")
            )
        if len(task.steps) > self.max_trials:
            reasons.append(
                f"{host} allows {self.max_trials} trials in a task, not {len(task.steps)}; "
                "sweep fewer values, " + _ASK.format("max-trials")
            )
        trials = task.trials() or [task.trial]
        greediest = max(trials, key=lambda trial: trial.streams), max(trials, key=_udp_bps)
        caps = self._stream_objections(greediest[0], host), self._udp_objections(greediest[1], host)
        return [*reasons, *caps[0], *caps[1]]

    def trial_objections(self, trial: Trial, host: str) -> list[str]:
        """The caps on each trial, for one that was not known when the task was accepted."""
        return self._stream_objections(trial, host) + self._udp_objections(trial, host)

    def _stream_objections(self, trial: Trial, host: str) -> list[str]:
        if trial.streams <= self.max_streams:
            return []
        return [
            f"{host} allows {self.max_streams} streams, not {trial.streams}; "
            "lower parallel, " + _ASK.format("max-streams")
        ]

    def _udp_objections(self, trial: Trial, host: str) -> list[str]:
        if _udp_bps(trial) <= self.max_udp_bps:
            return []
        return [
            f"{host} allows {format_rate(self.max_udp_bps)} of UDP over all streams, not "
            f"{format_rate(_udp_bps(trial))}; lower bandwidth, " + _ASK.format("max-udp-rate")
        ]


#: For those who hold the secret of `tcpbench serve`, or run both ends themselves.
UNCAPPED = Site(
    max_duration_s=math.inf, max_streams=MOST_STREAMS, max_udp_bps=2**63, max_trials=MOST_TRIALS
)


def _udp_bps(trial: Trial) -> int:
    return trial.streams * (trial.write_bps or 0) if trial.udp else 0


def parse_ports(text: str) -> tuple[int, ...]:
    """Read `5201, 5001` or `5201-5204`."""
    ports: list[int] = []
    for item in re.split(r"[\s,;]+", re.sub(r"\s*-\s*", "-", text.strip(" ,;[]"))):
        first, _, last = item.partition("-")
        low, high = (_PORT.check(_PORT.parse(word)) for word in (first, last or first))
        ports += range(low, min(high, low + MOST_PORTS) + 1)
    if not 0 < len(ports) <= MOST_PORTS:
        raise UserError(f"{quoted(text)} is not 1 to {MOST_PORTS} ports; write it like 5201, 5001.")
    return tuple(dict.fromkeys(ports))


_SETTINGS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "ports": ("ports", parse_ports),
    "max-duration": ("max_duration_s", parse_seconds),
    "max-streams": ("max_streams", lambda text: _STREAMS.check(_STREAMS.parse(text))),
    "max-trials": ("max_trials", lambda text: _TRIALS.check(_TRIALS.parse(text))),
    "max-udp-rate": ("max_udp_bps", parse_rate_bps),
    "audit": ("audit", parse_switch),
}


def load_site() -> Site:
    """A file that cannot be understood raises UserError, so that no cap is silently lost."""
    path = settings_path("TCPBENCH_CONFIG", DEFAULT_PATH)
    if path is None:
        return Site()
    sections = read_ini(path)
    for name in sections.keys() - {_SECTION}:
        raise UserError(
            f"{path} has a section {quoted(name)}; put all settings under [{_SECTION}]."
        )
    values = {}
    for key, text in sections.get(_SECTION, {}).items():
        if key not in _SETTINGS:
            cure = did_you_mean(key, _SETTINGS) or "one of " + ", ".join(_SETTINGS)
            raise UserError(f"{path}: there is no setting {quoted(key)}; try {cure}.")
        field, parse = _SETTINGS[key]
        try:
            values[field] = parse(text)
        except UserError as error:
            raise UserError(f"{path}, {key}: {error}") from None
    return Site(**values)
