"""The embedded store: one SQLite file with whole records, and their figures as plain tables.

It keeps SQLite's rollback journal. Write-ahead logging fails in a home folder on NFS, and shuts
out readers who may not write to the folder.
"""

from __future__ import annotations

import json
import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import repeat
from pathlib import Path

from tcptune import Json
from tcptune.errors import UserError
from tcptune_telemetry import series
from tcptune_telemetry.faults import PassingFault
from tcptune_telemetry.names import (
    INTERVAL_METRICS,
    PATH_LABELS,
    RUN_FIELDS,
    RUN_LABELS,
    SAMPLE_METRICS,
)
from tcptune_telemetry.record import publishable
from tcptune_telemetry.run import Run

#: Changes only when an older release could no longer use the file. New columns do not count.
FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"tcpb", "big")
_READ_TIMEOUT_S = 30.0
#: Bounds one write's work after a site shortens its retention.
_MOST_EXPIRED_AT_ONCE = 20

_SQL_TYPES = {int: "INTEGER", float: "REAL", str: "TEXT"}
_COLUMNS: dict[str, dict[str, type]] = {
    "runs": {**dict.fromkeys((*PATH_LABELS, *RUN_LABELS, "labels"), str), **RUN_FIELDS},
    "intervals": {metric.name: metric.kind for metric in INTERVAL_METRICS},
    "samples": {metric.name: metric.kind for metric in SAMPLE_METRICS},
}
_RUN_KEY = "run INTEGER NOT NULL, trial INTEGER NOT NULL"
_SERIES_KEY = f"{_RUN_KEY}, stream INTEGER NOT NULL, time_ms INTEGER NOT NULL"
_TABLES = (
    "records (run INTEGER PRIMARY KEY, run_id TEXT NOT NULL UNIQUE,"
    " stored_ms INTEGER NOT NULL, record BLOB NOT NULL)",
    f"runs ({_RUN_KEY}, PRIMARY KEY (run, trial))",
    f"intervals ({_SERIES_KEY}, PRIMARY KEY (run, trial, stream, time_ms)) WITHOUT ROWID",
    f"samples ({_SERIES_KEY}, PRIMARY KEY (run, trial, stream, time_ms)) WITHOUT ROWID",
)
_INDEXES = (
    "records_by_age ON records (stored_ms)",
    "runs_by_time ON runs (start_ms)",
    "runs_by_pair ON runs (source, dest, start_ms)",
    "runs_by_requester ON runs (requester, start_ms)",
    "runs_by_limit ON runs (limited_by, start_ms)",
)


def write(run: Run, path: Path, retention_s: float | None, timeout_s: float) -> None:
    """Add `run` in one transaction, unless it is there already, and drop expired runs."""
    packed = _packed(publishable(run.record))
    tables = {"intervals": series.intervals(run), "samples": series.samples(run, SAMPLE_METRICS)}
    now_ms = round(time.time() * 1000)
    with _explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout_s, isolation_level=None)) as database:
            database.execute("BEGIN IMMEDIATE")
            _prepare(database, path)
            if retention_s is not None:
                _drop_runs_stored_before(database, now_ms - round(retention_s * 1000))
            added = database.execute(
                "INSERT OR IGNORE INTO records VALUES (NULL, ?, ?, ?)", (run.id, now_ms, packed)
            )
            if added.rowcount:
                _insert_figures(database, added.lastrowid, run, tables)
            database.execute("COMMIT")


def list_runs(
    path: Path,
    *,
    since_ms: int | None = None,
    id_prefix: str | None = None,
    newest: int | None = None,
    **labels: str | None,
) -> list[Json]:
    """Whole runs' rows, oldest first. Other keywords are labels to match, in any letter case."""
    conditions: dict[str, object] = {
        "trial = ?": 0,
        "start_ms >= ?": since_ms,
        "instr(lower(run_id), lower(?)) = 1": id_prefix,
    }
    for label in (*PATH_LABELS, *RUN_LABELS):
        conditions[f"{label} = ? COLLATE NOCASE"] = labels.pop(label, None)
    if labels:
        raise TypeError(f"not labels: {sorted(labels)}")
    given = {clause: value for clause, value in conditions.items() if value is not None}
    query = f"SELECT * FROM runs WHERE {' AND '.join(given)} ORDER BY start_ms DESC LIMIT ?"
    rows = _select(path, query, (*given.values(), -1 if newest is None else newest))
    return [dict(row) for row in reversed(rows)]


def read_record(path: Path, run_id: str) -> Json:
    """The run's archiver record, with the whole result."""
    rows = _select(path, "SELECT record FROM records WHERE run_id = ?", (run_id,))
    if not rows:
        raise UserError(f"{path} has no run {run_id}; it may have passed the retention time.")
    try:
        record: Json = json.loads(zlib.decompress(rows[0]["record"]))
    except (zlib.error, ValueError, TypeError):
        raise UserError(f"Run {run_id} in {path} is damaged; restore the file.") from None
    return record


def _select(path: Path, query: str, values: tuple[object, ...]) -> list[sqlite3.Row]:
    with _explained(path):
        if not path.exists():
            return []
        # Not read-only: whoever comes first after a writer was killed must roll its work back.
        address = path.absolute().as_uri() + "?mode=rw"
        with closing(sqlite3.connect(address, _READ_TIMEOUT_S, uri=True)) as database:
            database.row_factory = sqlite3.Row
            database.execute("BEGIN")
            return [] if _is_blank(database, path) else database.execute(query, values).fetchall()


def _packed(record: Json) -> bytes:
    return zlib.compress(json.dumps(record, separators=(",", ":")).encode(), level=3)


def _is_blank(database: sqlite3.Connection, path: Path) -> bool:
    """True for a new file, False for a store that this release can use; else an error."""
    (application_id,) = database.execute("PRAGMA application_id").fetchone()
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION and application_id == _APPLICATION_ID:
        raise PassingFault(
            f"{path} has format {version}, and this release knows only {FORMAT_VERSION}; "
            "upgrade tcpbench, or set TELEMETRY_STATE_DIR to another folder."
        )
    if application_id == _APPLICATION_ID:
        return False
    if application_id or version or database.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise PassingFault(f"{path} is another program's database; move it away.")
    return True


def _prepare(database: sqlite3.Connection, path: Path) -> None:
    """Create what the file lacks: everything, or the columns added since it was made."""
    is_new = _is_blank(database, path)
    if is_new:
        database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        for definition in _TABLES:
            database.execute(f"CREATE TABLE {definition}")
    for table, columns in _COLUMNS.items():
        present = {row[1] for row in database.execute(f"PRAGMA table_info({table})")}
        for name, kind in columns.items():
            if name not in present:
                collation = " COLLATE NOCASE" if name in (*PATH_LABELS, *RUN_LABELS) else ""
                database.execute(f"ALTER TABLE {table} ADD {name} {_SQL_TYPES[kind]}{collation}")
    if is_new:
        for definition in _INDEXES:
            database.execute(f"CREATE INDEX {definition}")


def _drop_runs_stored_before(database: sqlite3.Connection, cutoff_ms: int) -> None:
    expired = database.execute(
        "SELECT run FROM records WHERE stored_ms < ? ORDER BY stored_ms LIMIT ?",
        (max(cutoff_ms, 0), _MOST_EXPIRED_AT_ONCE),
    ).fetchall()
    for table in (*_COLUMNS, "records"):
        database.executemany(f"DELETE FROM {table} WHERE run = ?", expired)


def _insert_figures(
    database: sqlite3.Connection, key: int | None, run: Run, tables: dict[str, list[series.Series]]
) -> None:
    for one in run.with_trials():
        row = {
            "run": key,
            "trial": one.trial,
            **{name: one.labels.get(name) for name in PATH_LABELS},
            **one.run_labels,
            **one.fields,
            "labels": json.dumps(one.own_labels),
        }
        database.execute(_insert_statement("runs", list(row)), list(row.values()))
    for table, streams in tables.items():
        for stream, times_ms, columns, _ in streams:
            names = ["run", "trial", "stream", "time_ms", *(metric.name for metric in columns)]
            rows = zip(repeat(key), repeat(run.trial), repeat(stream), times_ms, *columns.values())
            database.executemany(_insert_statement(table, names), rows)


def _insert_statement(table: str, names: list[str]) -> str:
    return f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Turn the file's faults into sentences. An operator can cure each, so each is retried."""
    try:
        yield
    except (sqlite3.DatabaseError, OSError) as error:
        cause = (error.strerror if isinstance(error, OSError) else None) or str(error)
        if "locked" in cause:
            cure = "close the program that holds it"
        elif "full" in cause or "space" in cause or "I/O" in cause:
            cure = "free some disk space, or shorten retention in telemetry.conf"
        elif "malformed" in cause or "not a database" in cause or "no such" in cause:
            cure = "it is damaged, so move it away and a new one will be made"
        else:
            cure = "give this user access to it and its folder, or set TELEMETRY_STATE_DIR"
        raise PassingFault(f"Cannot use {path} ({cause}); {cure}.") from None
