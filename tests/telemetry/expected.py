"""What a store should hold for a record, worked out without the archiver's code."""

import pytest

from support.stores_records import start_ms

SAMPLE_FIELDS = {
    "throughput_bps": "throughput",
    "cwnd_bytes": "cwnd",
    "rwnd_bytes": "rwnd",
    "rtt_seconds": "rtt",
    "retransmits": "retransmits",
    "in_flight_bytes": "in-flight",
    "send_buffer_bytes": "send-buffer",
}


def source_of(record):
    return record["test"]["spec"]["source"]


def labels_of(record):
    return {
        "source": source_of(record),
        "dest": "b.example",
        "direction": "forward",
        "protocol": "tcp",
        "ip_version": "4",
        "congestion": "reno",
        "tool": "tcpbench",
        "trial": "0",
    }


def expected_samples(record):
    series = record["result"]["series"]["json"]
    for index, seconds in enumerate(series[0]["time"]):
        figures = [{name: s[key][index] for name, key in SAMPLE_FIELDS.items()} for s in series]
        yield from _rows(record, seconds, figures)


def expected_intervals(record):
    series = record["result"]["series"]["json"]
    for second, interval in enumerate(record["result"]["intervals"]["json"], start=1):
        figures = [
            {
                "throughput_bps": stream["throughput-bits"],
                "cwnd_bytes": stream["tcp-window-size"],
                "rwnd_bytes": sampled["rwnd"][second * 10 - 1],
                "rtt_seconds": stream["rtt"] / 1e6,
                "retransmits": stream["retransmits"],
                "omitted": 0,
            }
            for stream, sampled in zip(interval["streams"], series)
        ]
        yield from _rows(record, second, figures)


def _rows(record, seconds, figures):
    total = {name: sum(stream[name] for stream in figures) for name in figures[0]}
    total["rtt_seconds"] /= len(figures)
    shared = {**labels_of(record), "time_ms": start_ms(record) + round(seconds * 1000)}
    for stream, values in (*enumerate(figures), ("all", total)):
        yield {**shared, "stream": str(stream), **values}


def near(row):
    """VictoriaMetrics keeps twelve digits of a fraction."""
    return {
        name: pytest.approx(value, rel=1e-11) if isinstance(value, float) else value
        for name, value in row.items()
    }


def assert_rows(found, expected):
    def order(row):
        return row["stream"], row["time_ms"]

    found, expected = sorted(found, key=order), sorted(expected, key=order)
    assert list(map(order, found)) == list(map(order, expected))
    for row, wanted in zip(found, expected):
        row = {name: value for name, value in row.items() if name != "run_id" or name in wanted}
        assert row == wanted or row == near(wanted)


def assert_stored_once(store, record):
    source = source_of(record)
    assert_rows(store.rows("tcptune_sample", source), expected_samples(record))
    assert_rows(store.rows("tcptune_interval", source), expected_intervals(record))
    assert len(store.rows("tcptune_run", source)) == 1
