"""The `archive` method: a long-lived loop with one RFC 7464 reply for each request.

pScheduler never drains standard error and takes any stray output for a failure, so neither is
used. Nothing is held between requests, as the process may be killed at any time.
"""

from __future__ import annotations

import io
import json
import math
import sys
import traceback

from tcptune import Json
from tcptune.errors import UserError
from tcptune.log import Log
from tcptune.method import compact_json
from tcptune.units import iso_duration
from tcptune_telemetry.archive import Outcome, archive_record
from tcptune_telemetry.data import parse_data
from tcptune_telemetry.record import RESULT_COPIES
from tcptune_telemetry.retry import wait_s
from tcptune_telemetry.settings import exposure_warning
from tcptune_telemetry.untrusted import as_number, as_text

LARGEST_REQUEST_BYTES = 512 << 20
_SEPARATOR = "\x1e"
_CHUNK_CHARACTERS = 1 << 20


def main() -> None:
    log = Log("archiver-telemetry")
    sys.stdin = io.TextIOWrapper(sys.stdin.buffer, "utf-8", errors="replace", newline="\n")
    if warning := exposure_warning():
        log.warning(warning)
    while True:
        try:
            reply = _next_reply(log)
        except EOFError:
            return
        except UserError as error:
            reply = {"succeeded": False, "error": str(error)}
        except Exception as error:
            # The exception's own text could quote a credential, so only its place is kept.
            log.warning("".join(traceback.format_tb(error.__traceback__)))
            reply = {
                "succeeded": False,
                "error": f"The telemetry archiver broke ({type(error).__name__}); "
                "please report this, with the archiving host's log.",
            }
        if not reply["succeeded"]:
            log.warning(reply["error"])
        print(_SEPARATOR + compact_json(reply), flush=True)


def _next_reply(log: Log) -> Json:
    request = _read_request()
    record = request.get("result")
    _, found, run_id = (as_text(request.get("run-href"), 4096) or "").rpartition("/runs/")
    if found and isinstance(record, dict):
        # A transform can change `id`, to take another run's place, but cannot change the href.
        record["id"] = run_id
    outcome = archive_record(record, request.get("data"), scheduled=True)
    log.debug(f"Run {run_id} to {outcome.where}: {outcome.error or 'stored'}")
    return _reply(outcome, request)


def _reply(outcome: Outcome, request: Json) -> Json:
    if outcome.succeeded:
        return {"succeeded": True}
    reply = {"succeeded": False, "error": outcome.error}
    if outcome.retryable:
        policy = parse_data(request["data"]).retry_policy
        seconds = wait_s(policy, int(as_number(request.get("attempts")) or 0))
        if seconds is not None:
            reply["retry"] = iso_duration(math.ceil(max(seconds, outcome.retry_after_s)))
    return reply


def _read_request() -> Json:
    try:
        request = json.loads(_read_line(), object_hook=_without_result_copies)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise UserError("The request is not a JSON object; send one on each line, after 0x1E.")
    return request


def _read_line() -> str:
    """The next line that is not blank, without its separator. It grows in place, uncopied."""
    line = chunk = ""
    length = 0
    while not (line and chunk.endswith("\n")):
        chunk = sys.stdin.readline(_CHUNK_CHARACTERS)
        if not chunk:
            if not line:
                raise EOFError
            break
        length += len(chunk)
        if length <= LARGEST_REQUEST_BYTES or not line:
            line += chunk if line else chunk.lstrip(_SEPARATOR + " \t\r\n")
    if length > LARGEST_REQUEST_BYTES:
        raise UserError(
            f"The request is over {LARGEST_REQUEST_BYTES >> 20} MiB; use a longer sample-interval."
        )
    return line


def _without_result_copies(value: Json) -> Json:
    """Free the run's copies of the result as soon as they are parsed, before the next is."""
    if "result-merged" in value:
        for key in RESULT_COPIES:
            value.pop(key, None)
    return value
