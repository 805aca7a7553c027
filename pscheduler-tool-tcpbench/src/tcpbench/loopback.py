"""Both ends of a test on this host."""

from __future__ import annotations

import secrets
from concurrent.futures import ThreadPoolExecutor

from tcpbench import addresses
from tcpbench.budget import setup_seconds
from tcpbench.engine import Engine, EngineFault, OnProgress
from tcpbench.session import Lead, Listener, Terms
from tcptune import Json
from tcptune.errors import UserError
from tcptune.plan import Trial

_ANY_FREE_PORT = 0


def run_on_loopback(
    engine: Engine, trial: Trial, terms: Terms, on_progress: OnProgress | None = None
) -> list[object]:
    """The source's and the dest's results. `engine` runs the source."""
    terms = terms._replace(secret=secrets.token_hex(32))
    # The engine goes first on the way out, which frees the thread that waits for it.
    with ThreadPoolExecutor(1) as pool, Engine() as dest_engine:
        lead, listener = Lead(engine, terms), Listener(dest_engine, terms)
        try:
            address = _meeting_address(trial, lead.time_left_s())
            port = listener.listen(address, [_ANY_FREE_PORT])
            routes = addresses.routes(trial, [address], [port], lead.time_left_s())
            listening = pool.submit(_listen, listener, trial)
            lead.dial(trial, routes, min(setup_seconds(0), lead.time_left_s()))
            return [lead.run(trial, on_progress), listening.result()]
        except (EngineFault, UserError) as error:
            return [lead.failure(trial, error), None]


def _meeting_address(trial: Trial, limit_s: float) -> addresses.Address:
    name = trial.dest_bind or trial.dest
    if name is None:
        return addresses.Address("::1" if trial.ip_version == 6 else "127.0.0.1")
    field = "With loopback, " + ("dest-bind" if trial.dest_bind else "dest")
    return addresses.own_addresses(name, field, trial.ip_version, trial.host("source"), limit_s)[0]


def _listen(listener: Listener, trial: Trial) -> Json:
    try:
        listener.await_lead(min(setup_seconds(0), listener.time_left_s()))
        return listener.run(lambda _: trial)
    except EngineFault as error:
        return listener.failure(trial, error)
