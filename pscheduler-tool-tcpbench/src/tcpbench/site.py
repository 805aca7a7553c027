"""The site's settings for the tool, and the caps that they put on scheduled tasks."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tcptune.errors import UserError, did_you_mean, quoted
from tcptune.ini import parse_switch, read_ini, settings_path
from tcptune.kinds import Integer
from tcptune.options import MOST_STREAMS
from tcptune.plan import Trial
from tcptune.units import format_rate, parse_rate_bps, parse_seconds

DEFAULT_PATH = "/etc/pscheduler/tool/tcpbench.conf"
MOST_PORTS = 16

_SECTION = "tcpbench"
_PORT = Integer(1, 65535)
_STREAMS = Integer(1, MOST_STREAMS)


class Site(NamedTuple):
    ports: tuple[int, ...] = (5201, 5001, 5101)
    max_duration_s: float = 60.0
    max_streams: int = 16
    max_udp_bps: int = 50_000_000
    audit: bool = True

    def objections(self, trial: Trial, host: str) -> list[str]:
        """Each cap that a trial breaks. `host` names this host."""
        traffic_s = trial.timeline.end_ms / 1000
        cure = f"or ask its operator to raise {{}} in {DEFAULT_PATH}."
        reasons = []
        if traffic_s > self.max_duration_s:
            reasons.append(
                f"{host} allows {self.max_duration_s:g} s of traffic, not {traffic_s:g} s; "
                "shorten duration and omit, " + cure.format("max-duration")
            )
        if trial.streams > self.max_streams:
            reasons.append(
                f"{host} allows {self.max_streams} streams, not {trial.streams}; "
                "lower parallel, " + cure.format("max-streams")
            )
        udp_bps = trial.streams * (trial.write_bps or 0) if trial.udp else 0
        if udp_bps > self.max_udp_bps:
            reasons.append(
                f"{host} allows {format_rate(self.max_udp_bps)} of UDP over all streams, not "
                f"{format_rate(udp_bps)}; lower bandwidth, " + cure.format("max-udp-rate")
            )
        return reasons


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
