"""The three methods as pScheduler calls them, and records of any shape."""

import copy
import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.stores_records import METHODS, iperf3_record, request_line, tcptune_record
from tcptune.errors import UserError
from tcptune_telemetry.archive import archive_record
from tcptune_telemetry.data import data_is_valid
from tcptune_telemetry.run import read_run
from tcptune_telemetry.series import server_series
from tcptune_telemetry.stores import embedded, influx, opensearch, perfsonar, prometheus
from tcptune_telemetry.untrusted import PLAUSIBLE_TIMES_MS, as_time_ms, iso_time

URL = "http://127.0.0.1:8086/write?db=x"
INFLUX = {"store": "influx", "_url": URL}

any_json = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from([10**400, 2**64 - 1, 1e308, "\ud800", "\0", "%s", "throughput"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=5,
)
quick = settings(
    derandomize=True, deadline=None, max_examples=400, suppress_health_check=list(HealthCheck)
)


def call(method, text="", **environment):
    command = [sys.executable, METHODS / method]
    done = subprocess.run(command, input=text, capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_enumerate_has_only_keys_that_the_server_knows():
    answer = call("enumerate")
    assert answer.keys() == {"schema", "name", "description", "version", "maintainer"}
    assert answer["name"] == METHODS.name


def test_data_is_valid_never_reads_the_settings():
    data = '{"destination": "undefined-here"}'
    assert call("data-is-valid", data, TELEMETRY_CONFIG="/nonexistent") == {"valid": True}


@pytest.mark.parametrize(
    "data",
    [
        {},
        {"schema": 1, "store": "sqlite", "labels": {"site": "a b", "rack": 4}},
        {"store": "Influx", "_url": "https://me:p%40ss@[::1]:8086/write", "verify-ssl": False},
        {**INFLUX, "_headers": {"Content-Type": "application/json", "x-ps-observer": "a"}},
        {"destination": "NOC", "retry-policy": [{"attempts": 2, "wait": "PT1M"}]},
    ],
)
def test_valid_data(data):
    assert data_is_valid(data) == {"valid": True}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([], "must be an object"),
        ({"path": "/tmp/x"}, "'path' is not a key"),
        ({**INFLUX, "ca-file": "/tmp/x"}, "'ca-file' is not a key"),
        ({"store": "influx", "url": URL}, "did you mean _url"),
        ({"store": "influxdb", "_url": URL}, "use influx"),
        ({"store": "influx"}, "needs an http or https _url"),
        ({"_url": URL}, "set store"),
        ({**INFLUX, "_url": "file:///secret"}, "http or https"),
        ({**INFLUX, "_url": "http://me:secret/x@host/"}, "http or https"),
        ({**INFLUX, "_url": "http://me:123#secret@host/"}, "http or https"),
        ({**INFLUX, "_url": "http://host/a b\r\nsecret: 1"}, "http or https"),
        ({**INFLUX, "_url": "http://a..b/"}, "http or https"),
        ({**INFLUX, "_headers": {"x": "secret\r\ny: 1"}}, "one line"),
        ({**INFLUX, "_headers": {"x: secret": ""}}, "name alone"),
        ({**INFLUX, "verify-ssl": "no"}, "true or false"),
        ({"destination": "noc", "_url": URL}, "remove _url"),
        ({"destination": "noc", "verify-ssl": False}, "remove verify-ssl"),
        ({"destination": "../x"}, "[destination NAME]"),
        ({"labels": {"stream": "x"}}, "uses the name"),
        ({"labels": {"__name__": "x"}}, "cannot name a label"),
        ({"labels": {"a": {"b": 1}}}, "must be text"),
        ({"labels": {f"a{number}": "x" for number in range(17)}}, "up to 16"),
        ({"retry-policy": [{"attempts": 1, "wait": "soon"}]}, "ISO 8601"),
        ({"schema": 2}, "upgrade"),
    ],
)
def test_invalid_data_says_why_and_repeats_no_secret(data, words):
    answer = data_is_valid(data)
    assert answer["valid"] is False and words in answer["error"] and "secret" not in answer["error"]


@quick
@given(st.sampled_from([*INFLUX, "_headers", "labels", "retry-policy", "destination"]), any_json)
def test_any_data_gets_an_answer(key, value):
    base = {} if key == "destination" else INFLUX
    assert data_is_valid({**base, key: value})["valid"] in (True, False)


def test_the_loop_answers_each_request_once_and_outlives_bad_ones(archiver):
    record = tcptune_record()
    nested = json.loads("[" * 100 + "]" * 100)
    too_many = {"series": {"json": [{}] * 1025}}
    requests = {
        b"\x1enot json\n": "not a JSON object",
        b"\x1e\xff\xfe\n": "not a JSON object",
        b"\x1e" + b"[" * 100_000 + b"\n": "not a JSON object",
        b"\n\x1e{}\n": "must be an object",
        request_line("a raw string", {}): "transform",
        request_line({**record, "test": {"type": "latency"}}, {}): "not 'latency'",
        request_line({**record, "result": {}, "schedule": None}, {}): "no time",
        request_line({**record, "reference": nested}, {}): "nested",
        request_line({**record, "result": too_many}, {}): "1024 streams",
        request_line(record, {"destination": "noc"}): "no destination 'noc'",
    }
    for line, words in requests.items():
        archiver.send(line)
        reply = archiver.reply()
        assert words in reply.pop("error") and reply == {"succeeded": False}
    assert archiver.archive(record, {}) == {"succeeded": True}


def test_the_loop_ends_with_its_input():
    line = request_line(tcptune_record(), {}).rstrip()
    done = subprocess.run([sys.executable, METHODS / "archive"], input=line, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b'\x1e{"succeeded":true}\n', b"")


def test_a_transform_cannot_take_another_runs_id(archiver, store_file):
    request = {"data": {}, "result": tcptune_record(), "run-href": "https://a/tasks/t/runs/true-id"}
    archiver.send(b"\x1e" + json.dumps(request).encode() + b"\n")
    assert archiver.reply() == {"succeeded": True}
    assert [row["run_id"] for row in embedded.list_runs(store_file)] == ["true-id"]


def test_a_record_without_an_id_is_still_stored_once(store_file):
    record = {**tcptune_record(), "id": '"}}\n'}
    assert archive_record(record, {}).succeeded and archive_record(record, {}).succeeded
    assert len(embedded.list_runs(store_file)) == 1


def places(value, path=()):
    """The path of every value in a document."""
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield (*path, key)
        if isinstance(item, (dict, list)):
            yield from places(item, (*path, key))


@st.composite
def mangled_records(draw, originals=(tcptune_record(samples=10), iperf3_record())):  # noqa: B008
    record = copy.deepcopy(draw(st.sampled_from(originals)))
    for _ in range(draw(st.integers(1, 4))):
        *path, last = draw(st.sampled_from(list(places(record))))
        parent = record
        for key in path:
            parent = parent[key]
        parent[last] = draw(any_json)
    return record


@quick
@given(mangled_records())
def test_a_mangled_record_is_refused_or_encodes_cleanly_for_every_store(store_file, record):
    store_file.unlink(missing_ok=True)
    outcome = archive_record(record, {})
    assert not outcome.retryable
    try:
        run = read_run(record, {})
    except UserError:
        assert not outcome.succeeded
        return
    assert outcome.succeeded
    all_series = list(server_series(run))
    for _, series in all_series:
        assert series.times_ms == sorted(set(series.times_ms))
    for line in influx.lines(run):
        assert line.encode().count(b"\n") == 1 and b"=nan" not in line.encode()
    for action in opensearch.actions(run):
        assert (
            len([json.loads(line, parse_constant=pytest.fail) for line in action.splitlines()]) == 2
        )
    assert all(prometheus.batches(run, all_series))
    json.dumps(perfsonar.summary_document(run), allow_nan=False)


@quick
@given(st.integers(PLAUSIBLE_TIMES_MS.start, PLAUSIBLE_TIMES_MS.stop - 1))
def test_times_survive_printing(time_ms):
    assert as_time_ms(iso_time(time_ms)) == time_ms


@pytest.mark.parametrize("zone", ["00:00:00Z", "02:00:00+02", "05:30:00+0530", "01:00:00.0+01:00"])
def test_time_zones(zone):
    assert as_time_ms(f"2024-01-01T{zone}") == 1_704_067_200_000


def test_stream_all_has_no_value_where_a_stream_lacks_one():
    record = tcptune_record(samples=3)
    record["result"]["series"]["json"] = [
        {"time": [0.1, 0.1001, 0.2, 0.3], "cwnd": [1, 9, 2, 3]},
        {"time": [0.1, 0.3], "cwnd": [10, 30], "rwnd": [5, 5]},
    ]
    run = read_run(record, {})
    _, total = list(server_series(run))[-1]
    assert [time_ms - run.start_ms for time_ms in total.times_ms] == [100, 300]
    assert {metric.name: column for metric, column in total.columns.items()} == {
        "cwnd_bytes": [11, 33]
    }
