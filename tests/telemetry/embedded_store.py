"""Filling the embedded store, and reading it with plain SQL."""

import sqlite3
from contextlib import closing

from tcptune_telemetry.archive import archive_record


def sql(path, query, *values):
    with closing(sqlite3.connect(path)) as database, database:
        database.row_factory = sqlite3.Row
        rows = database.execute(query, values).fetchall()
    return [{key: value for key, value in dict(row).items() if value is not None} for row in rows]


def count(path, table):
    return sql(path, f"SELECT count(*) AS n FROM {table}")[0]["n"]


def put(record, **data):
    outcome = archive_record(record, data)
    assert outcome.succeeded, outcome.error
    return record
