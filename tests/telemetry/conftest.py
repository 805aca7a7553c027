"""Real stores, each started once, and a state folder and settings file for each test."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import stores
from support.needs import unavailable
from support.stores_programs import Missing
from support.stores_records import Archiver

SHARED_STORES = {
    "influxdb": stores.InfluxDB,
    "prometheus": stores.Prometheus,
    "victoria-influx": lambda: stores.VictoriaMetrics("influx"),
    "victoria-remote-write": lambda: stores.VictoriaMetrics("prometheus"),
    "opensearch2": lambda: stores.OpenSearch("2"),
    "opensearch3": lambda: stores.OpenSearch("3"),
}


def enter(stack, server):
    try:
        return stack.enter_context(server)
    except Missing as reason:
        unavailable(str(reason))


@pytest.fixture(scope="package")
def shared_store():
    """Starts a store on first use. All stop with this package, as later tests measure time."""
    running = {}

    def get(name):
        if name not in running:
            running[name] = enter(stack, SHARED_STORES[name]())
        return running[name]

    with ExitStack() as stack:
        yield get


@pytest.fixture(params=SHARED_STORES)
def store(request, shared_store):
    return shared_store(request.param)


@pytest.fixture
def start():
    """Starts a store for this test alone."""
    with ExitStack() as stack:
        yield lambda server: enter(stack, server)


@pytest.fixture(autouse=True)
def settings_file(tmp_path, monkeypatch):
    path = tmp_path / "telemetry.conf"
    path.touch()
    monkeypatch.setenv("TELEMETRY_CONFIG", str(path))
    return path


@pytest.fixture(autouse=True)
def store_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TELEMETRY_STATE_DIR", str(tmp_path / "state"))
    return tmp_path / "state/telemetry.sqlite"


@pytest.fixture
def archiver():
    with Archiver() as process:
        yield process


@pytest.fixture(scope="package")
def real_results(tmp_path_factory):
    """The printed results of a real run of each kind."""
    command = [Path(sys.executable).with_name("tcpbench"), "run", "--loopback", "--json"]
    environment = {**os.environ, "TELEMETRY_STATE_DIR": str(tmp_path_factory.mktemp("real"))}
    options = {
        "plain": "--duration 2 --parallel 2 --bandwidth 100M",
        "tuned": "--duration 2 --omit 1 --reverse --application-window 1Mi --congestion reno "
        "--bandwidth 20M",
        "udp": "--duration 0.5 --udp --bandwidth 10M",
        "sweep": "--duration 0.2 --sweep bandwidth=10M,40M --sweep congestion=reno,nosuch "
        "--sweep window-size=auto,1Mi --sweep reverse=false,true",
        "search": "--tune 3 --bandwidth 10M",
    }
    return {
        name: json.loads(subprocess.check_output([*command, *words.split()], env=environment))
        for name, words in options.items()
    }
