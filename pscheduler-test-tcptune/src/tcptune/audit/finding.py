"""The form of a finding."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from tcptune import Json

#: A limit is certain to keep the host from what the path needs; advice may help.
Severity = Literal["limit", "advice"]


def finding(
    topic: str,
    severity: Severity,
    text: str,
    sysctl: Mapping[str, object] | None = None,
    command: str | None = None,
) -> Json:
    """Where there is both a command and a sysctl, the command is to be run first."""
    found: Json = {"topic": topic, "severity": severity, "text": text}
    if sysctl:
        found["sysctl"] = [{"name": name, "value": str(value)} for name, value in sysctl.items()]
    if command:
        found["command"] = command
    return found
