"""A real store or the archiver dies mid-delivery. Sent again, the run is there exactly once."""

import threading

import pytest

from support import stores
from support.stores_faults import fake_server
from support.stores_records import Archiver, request_line, tcptune_record
from telemetry.expected import assert_stored_once

# VictoriaMetrics is left out where the store dies: it answers before the data is on disk.
DURABLE = ["influxdb", "prometheus", "opensearch3"]


def several_batches():
    return tcptune_record(streams=3, samples=1500, age_s=600)


def writes_to(relay):
    return sum(exchange.command == "POST" for exchange in relay.requests)


@pytest.mark.parametrize("store", DURABLE, indirect=True)
def test_store_killed_mid_batch_then_down_then_back(store, archiver):
    def kill_during_second_batch(exchange):
        if writes_to(relay) == 2:
            threading.Timer(0.005, store.kill).start()
            exchange.relay(store)
        else:
            exchange.answer(*exchange.relay(store))

    record = several_batches()
    try:
        with fake_server(kill_during_second_batch) as relay:
            reply = archiver.archive(record, store.data(relay.url))
        store.process.wait(10)
        assert (reply["succeeded"], reply["retry"]) == (False, "PT20S")
        reply = archiver.archive(record, store.data(), attempts=1)
        assert "Connection refused" in reply["error"] and reply["retry"] == "PT20S"
    finally:
        store.kill()
        store.start()
    assert archiver.archive(record, store.data(), attempts=2) == {"succeeded": True}
    assert_stored_once(store, record)


def test_archiver_killed_mid_run_and_the_message_sent_again(store, archiver):
    record = several_batches()
    with Archiver() as doomed:

        def kill_after_first_batch(exchange):
            reply = exchange.relay(store)
            if writes_to(relay):
                doomed.process.kill()
            exchange.answer(*reply)

        with fake_server(kill_after_first_batch) as relay:
            doomed.send(request_line(record, store.data(relay.url)))
            assert doomed.process.wait(100) == -9
    assert store.rows("tcptune_run", record["participants"][0]) == []
    assert archiver.archive(record, store.data()) == {"succeeded": True}
    assert_stored_once(store, record)


def test_a_replay_completes_a_run_in_a_prometheus_without_a_window(start, archiver):
    store = start(stores.Prometheus(window="0s"))

    def drop_second_batch(exchange):
        if writes_to(relay) == 1:
            exchange.answer(*exchange.relay(store))

    record = several_batches()
    with fake_server(drop_second_batch) as relay:
        assert "retry" in archiver.archive(record, store.data(relay.url))
    reply = archiver.archive(record, store.data())
    assert "has these samples already" in reply["error"] and "retry" not in reply
    assert_stored_once(store, record)
