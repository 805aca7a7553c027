"""The site's settings: telemetry.conf, and where the embedded store lives."""

from __future__ import annotations

import os
import re
import stat
from dataclasses import dataclass, field, replace
from pathlib import Path

from tcptune.errors import UserError, did_you_mean, quoted
from tcptune.ini import parse_switch, read_ini, settings_path
from tcptune.units import parse_seconds
from tcptune_telemetry.data import DESTINATION_NAME
from tcptune_telemetry.server import (
    Server,
    basic_authorization,
    check_headers,
    check_labels,
    check_store,
    check_url,
)

SETTINGS_FILE = "/etc/pscheduler/archiver/telemetry.conf"
SYSTEM_STATE_DIR = Path("/var/lib/pscheduler-telemetry")
STORE_FILE = "telemetry.sqlite"

#: As long as perfSONAR's own archive keeps results.
_SCHEDULED_RETENTION_S = 180 * 86400.0
#: pScheduler gives up on a reply after 120 s, and reading the record takes some of them.
LONGEST_SCHEDULED_TIMEOUT_S = 100
_LONGEST_TIMEOUT_S = 3600
_GENERAL_KEYS = ("named-destinations-only", "publish-requester", "retention", "timeout")
_DESTINATION_KEYS = ("store", "url", "username", "password", "verify-ssl", "ca-file")
_PREFIXES = ("header-", "label-")
_DAYS_OR_HOURS = re.compile(r".*[0-9 ](d|days?|h|hours?)", re.I)


@dataclass(frozen=True)
class Settings:
    named_destinations_only: bool = False
    publish_requester: bool = True
    #: None keeps runs for ever.
    retention_s: float | None = None
    timeout_s: float = 60.0
    destinations: dict[str, Server] = field(default_factory=dict)


def store_path(scheduled: bool = False) -> Path:
    """The embedded store of pScheduler's archiver if `scheduled`, else that of this user."""
    if named := os.environ.get("TELEMETRY_STATE_DIR"):
        return Path(named) / STORE_FILE
    if scheduled:
        return SYSTEM_STATE_DIR / STORE_FILE
    state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state_home) / "tcpbench" / STORE_FILE


def load_settings(scheduled: bool = False) -> Settings:
    settings = Settings(retention_s=_SCHEDULED_RETENTION_S if scheduled else None)
    path = settings_path("TELEMETRY_CONFIG", SETTINGS_FILE)
    # The site's file is closed to people at a shell, who do not need it.
    is_closed = path == Path(SETTINGS_FILE) and not os.access(SETTINGS_FILE, os.R_OK)
    if path is None or (is_closed and not scheduled):
        return settings
    for title, section in read_ini(path).items():
        try:
            settings = _with_section(settings, title, section, path.parent)
        except UserError as error:
            raise UserError(f"{path}, section {quoted(title)}: {error}") from None
    if scheduled:
        return replace(settings, timeout_s=min(settings.timeout_s, LONGEST_SCHEDULED_TIMEOUT_S))
    return settings


def exposure_warning() -> str | None:
    """A sentence for the log if every user can read the settings."""
    path = settings_path("TELEMETRY_CONFIG", SETTINGS_FILE)
    if path is None or not os.path.isfile(path) or not path.stat().st_mode & stat.S_IROTH:
        return None
    return f"Every user can read {path}, and any credential in it; run chmod o-r on it."


def _with_section(
    settings: Settings, title: str, section: dict[str, str], folder: Path
) -> Settings:
    if title == "telemetry":
        return _with_general(settings, section)
    kind, _, name = title.partition(" ")
    if kind != "destination" or not DESTINATION_NAME.fullmatch(name):
        raise UserError("Sections are [telemetry] and [destination NAME], with a one-word NAME.")
    server = _destination(name, section, folder)
    return replace(settings, destinations={**settings.destinations, name: server})


def _with_general(settings: Settings, section: dict[str, str]) -> Settings:
    _check_keys(section, _GENERAL_KEYS)
    timeout_s = parse_seconds(section["timeout"]) if "timeout" in section else settings.timeout_s
    if not 0 < timeout_s <= _LONGEST_TIMEOUT_S:
        raise UserError(f"timeout must be above 0 and at most {_LONGEST_TIMEOUT_S}s.")
    retention = section.get("retention")
    return replace(
        settings,
        named_destinations_only=parse_switch(section.get("named-destinations-only", "no")),
        publish_requester=parse_switch(section.get("publish-requester", "yes")),
        retention_s=settings.retention_s if retention is None else _retention_s(retention),
        timeout_s=timeout_s,
    )


def _retention_s(text: str) -> float | None:
    if text.strip().lower() == "forever":
        return None
    # A guess here would delete data: "30" could be seconds or days, "6m" minutes or months.
    if not _DAYS_OR_HOURS.fullmatch(text.strip()) or parse_seconds(text) < 3600:
        raise UserError("retention must be an hour or more, with its unit, like 90d; or forever.")
    return parse_seconds(text)


def _destination(name: str, section: dict[str, str], folder: Path) -> Server:
    fixed = {key: value for key, value in section.items() if not key.startswith(_PREFIXES)}
    _check_keys(fixed, (*_DESTINATION_KEYS, "header-NAME", "label-NAME"))
    store = check_store(fixed.get("store", ""))
    url = check_url(fixed.get("url"), "url", store)
    headers = check_headers(_with_prefix(section, "header-"), url)
    if ("username" in fixed) != ("password" in fixed):
        raise UserError("Give both username and password, or neither.")
    if "username" in fixed:
        headers["authorization"] = basic_authorization(fixed["username"], fixed["password"])
    labels = {key.replace("-", "_"): text for key, text in _with_prefix(section, "label-").items()}
    return Server(
        store=store,
        url=url,
        headers=headers,
        verify_ssl=parse_switch(fixed.get("verify-ssl", "yes")),
        ca_file=str(folder / fixed["ca-file"]) if fixed.get("ca-file") else None,
        name=name,
        labels=check_labels(labels),
    )


def _check_keys(section: dict[str, str], known: tuple[str, ...]) -> None:
    """The error is public, and an unknown key may be a pasted token, so it is not repeated."""
    for key in section:
        if key not in known:
            guess = did_you_mean(key, known)
            cure = f"did you mean {guess}?" if guess else f"it takes {', '.join(known)}."
            raise UserError(f"A name is not a key of this section; {cure}")


def _with_prefix(section: dict[str, str], prefix: str) -> dict[str, str]:
    return {key[len(prefix) :]: value for key, value in section.items() if key.startswith(prefix)}
