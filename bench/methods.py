"""Do the plugins' methods answer in half the time of their stock twins, and merge in 2 s?"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from datetime import datetime, timezone
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench.meter import ROUNDS, outcome, print_header, print_row
from tcptune import Json
from tcptune.errors import UserError
from tcptune.timeline import MOST_INTERVALS, MOST_SAMPLES
from tcptune.units import format_time

_CHECKOUT = Path(__file__).parents[1]
_CLASSES = Path("/usr/lib/pscheduler/classes")
_TEST = _CHECKOUT / "pscheduler-test-tcptune/tcptune"
_TOOL = _CHECKOUT / "pscheduler-tool-tcpbench/tcpbench"
_ARCHIVER = _CHECKOUT / "pscheduler-archiver-telemetry/telemetry"
_TWINS = {
    _TEST: _CLASSES / "test/throughput",
    _TOOL: _CLASSES / "tool/iperf3",
    _ARCHIVER: _CLASSES / "archiver/http",
}
#: The system's Python runs both twins, as on a perfSONAR host.
_SYSTEM_ENV = {
    "PATH": os.pathsep.join(["/usr/bin", "/bin", os.path.dirname(sys.executable)]),
    "PYTHONPATH": os.pathsep.join(str(plugin.parent / "src") for plugin in _TWINS),
    "TCPBENCH_CONFIG": os.devnull,
}
_OWN_ENV = {**_SYSTEM_ENV, "PATH": os.path.dirname(sys.executable)}
_MOST_MERGE_S = 2.0


class Call(NamedTuple):
    method: Path
    document: object = None
    words: tuple[str, ...] = ()

    def answer(self, env: dict[str, str] = _SYSTEM_ENV) -> tuple[bytes, float]:
        text = json.dumps(self.document).encode()
        start = time.perf_counter()
        done = subprocess.run([self.method, *self.words], input=text, env=env, capture_output=True)
        if done.returncode:
            raise UserError(f"{self.method} failed: {done.stderr.decode()[-300:]}")
        return done.stdout, time.perf_counter() - start


def _merge_call(spec: Json) -> Call:
    """Runs a test on loopback, for what its merge is given."""
    test = {"type": "tcptune", "spec": {**spec, "dest": "127.0.0.1", "loopback": True}}
    schedule = {"start": datetime.now(timezone.utc).isoformat(), "duration": "PT20S"}
    task = {"schema": 1, "participant": 0, "participant-data": [{}], "test": test}
    answer, _ = Call(_TOOL / "run", {**task, "schedule": schedule}).answer(_OWN_ENV)
    return Call(_TOOL / "merged-results", {"test": test, "results": [json.loads(answer)]})


def _pairs() -> list[tuple[Call, Call]]:
    """Ours and the stock one, on like input: a result has the default 10 rows and 100 samples.

    The stock `spec-format` is a stub that fails, so it has no row.
    """
    spec = {"schema": 1, "source": "a.example.net", "dest": "b.example.net", "parallel": 4}
    brief = {"duration": "PT1S", "interval": "PT0.1S", "sample-interval": "PT0.01S"}
    merge = _merge_call({**brief, "bandwidth": 10**8})
    assert isinstance(merge.document, dict)
    result = json.loads(merge.answer(_OWN_ENV)[0])
    stock_result = {
        "succeeded": True,
        "diags": "",
        **{part: result[part]["json"] for part in ("intervals", "summary")},
    }
    ours, stock = ({"type": kind, "spec": spec} for kind in ("tcptune", "throughput"))
    text, words = ("text/plain",), ["--dest", "b.example.net"]
    own_data, stock_data = ({"participant": 1, "test": test} for test in (ours, stock))
    inputs: list[tuple[Path, object, object, tuple[str, ...]]] = [
        *((plugin / "enumerate", None, None, ()) for plugin in _TWINS),
        (_TEST / "cli-to-spec", words, words, ()),
        *(
            (_TEST / name, spec, spec, ())
            for name in ("spec-is-valid", "spec-to-cli", "participants")
        ),
        (
            _TEST / "result-format",
            {"spec": merge.document["test"]["spec"], "result": result},
            {"spec": spec, "result": stock_result},
            text,
        ),
        *((_TOOL / name, ours, stock, ()) for name in ("can-run", "duration")),
        (_TOOL / "participant-data", own_data, stock_data, ()),
        (merge.method, merge.document, {"test": stock, "results": [stock_result] * 2}, ()),
        (_ARCHIVER / "data-is-valid", {}, {"_url": "https://archive.example.net/"}, ()),
    ]
    return [
        (Call(method, own, argv), Call(_TWINS[method.parent] / method.name, twins, argv))
        for method, own, twins, argv in inputs
    ]


def _against_twins() -> bool:
    print_header("Method", "Ours", "Stock", "Share", "At most half")
    results = []
    for pair in _pairs():
        turns = [[call.answer()[1] for call in pair] for _ in range(ROUNDS)]
        own_s, stock_s = map(median, zip(*turns))
        results.append(own_s <= stock_s / 2)
        name = f"`{pair[0].method.parent.name}/{pair[0].method.name}`"
        times = format_time(own_s), format_time(stock_s)
        print_row(name, *times, f"{own_s / stock_s:.0%}", outcome(results[-1]))
    return all(results)


def _largest_merge(streams: int, sample_ms: int, fields: Json) -> bool:
    """Three samples to an interval come close to both limits at once."""
    ticks = 3 * min(MOST_SAMPLES // 3, MOST_INTERVALS) // streams // 3 * 3
    times = {"duration": ticks, "interval": 3, "sample-interval": 1}
    spec = {name: f"PT{count * sample_ms / 1000}S" for name, count in times.items()}
    merge = _merge_call({**spec, "parallel": streams, "bandwidth": 10**7, **fields})
    answers = [merge.answer(_OWN_ENV) for _ in range(3)]
    result = json.loads(answers[0][0])
    samples = sum(len(stream["time"]) for stream in result["series"]["json"])
    merge_s = median(seconds for _, seconds in answers)
    print(
        f"- The merge of {samples:,} {result['protocol'].upper()} samples, with its verdict: "
        f"{format_time(merge_s)}, target 2 s: {outcome(merge_s < _MOST_MERGE_S)}."
    )
    return merge_s < _MOST_MERGE_S


def main() -> bool:
    has_twins = all(twin.is_dir() for twin in _TWINS.values())
    if not has_twins:
        print(f"The stock plugins are not in {_CLASSES}, so the methods are not compared.")
    twins_met = not has_twins or _against_twins()
    print()
    udp = {"udp": True, "bandwidth": 10**6}
    merges = [_largest_merge(16, 2, {"congestion": "bbr"}), _largest_merge(16, 1, udp)]
    return twins_met and all(merges)
