"""A whole test from this host, with no pScheduler, and its record for the stores."""

from __future__ import annotations

import getpass
import os
import socket
import uuid
from collections.abc import Sequence
from datetime import datetime, timezone

from tcpbench.budget import setup_seconds
from tcpbench.engine import Engine, EngineFault, OnProgress
from tcpbench.loopback import run_on_loopback
from tcpbench.session import Lead, Terms, failed_end
from tcptune import Json, __version__
from tcptune.errors import UserError
from tcptune.plan import Trial
from tcptune.result.conclude import conclude
from tcptune.spec import participants
from tcptune.units import iso_duration


def run_test(
    engine: Engine,
    trial: Trial,
    terms: Terms,
    ports: Sequence[int],
    on_progress: OnProgress | None,
) -> Json:
    """The merged result. A failure is a result too."""
    if trial.loopback:
        return conclude(trial, run_on_loopback(engine, trial, terms, on_progress))
    lead = Lead(engine, terms)
    try:
        lead.dial(trial, lead.find_routes(trial, ports), setup_seconds(trial.link_rtt_s or 0))
        own = lead.run(trial, on_progress)
    except (EngineFault, UserError) as error:
        own = lead.failure(trial, error)
    return conclude(trial, [own, _peer_result(lead, trial, own)])


def _peer_result(lead: Lead, trial: Trial, own: Json) -> Json:
    if "measurement" not in own:
        return failed_end(own["error"], is_echo=True)
    try:
        return lead.fetch_peer_result(own)
    except EngineFault as fault:
        return lead.failure(trial, fault) if own["succeeded"] else failed_end(own["error"], True)


def archive_record(spec: Json, result: Json, began: datetime) -> Json:
    """The run as pScheduler would hand it to an archiver."""
    host = socket.gethostname()
    seconds = (datetime.now(timezone.utc) - began).total_seconds()
    return {
        "id": str(uuid.uuid4()),
        "schedule": {"start": began.isoformat(), "duration": iso_duration(round(seconds, 3))},
        "test": {"type": "tcptune", "spec": spec},
        "tool": {"name": "tcpbench", "version": __version__},
        "participants": [name or host for name in participants(spec)["participants"]],
        "task": {"detail": {"hints": {"requester": f"{_user_name()}@{host}"}}},
        "result": result,
    }


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())
