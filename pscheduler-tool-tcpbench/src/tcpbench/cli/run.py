"""`tcpbench run`: a test from this host, printed and archived."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone

from tcpbench.cli.main import EXIT_FAILED, EXIT_INTERRUPTED
from tcpbench.cli.progress import live_progress
from tcpbench.cli.secret import OPEN_SECRET, add_secret_flags, given_secret
from tcpbench.engine import Engine
from tcpbench.session import Terms
from tcpbench.site import load_site, parse_ports
from tcpbench.standalone import archive_record, run_test
from tcptune import Json
from tcptune.arguments import Parser, typed
from tcptune.flags import add_spec_flags, spec_from
from tcptune.method import compact_json
from tcptune.plan import plan_trial
from tcptune.report.text import format_text
from tcptune_telemetry.archive import ArchiveSpec, deliver, parse_archive_option

_EMBEDDED_STORE = ArchiveSpec({}, runs="all")
_EXAMPLES = """\
examples:
  tcpbench run --loopback --duration 3
  tcpbench run --dest b.example.net --parallel 4 --congestion bbr --link-rate 100G
  tcpbench run --dest b.example.net --reverse --json > result.json

exit status: 0 done, 1 the test or an --archive failed, 2 bad input, 130 interrupted
"""


def main(words: list[str]) -> int:
    parser = Parser(
        "tcpbench run", "Test the path to a host that runs `tcpbench serve`.", _EXAMPLES
    )
    parser.add_argument("--json", action="store_true", help="print the whole result as JSON")
    parser.add_argument("-p", "--port", type=typed(parse_ports), help="default: 5201, 5001, 5101")
    parser.add_argument(
        "--archive",
        action="append",
        default=[],
        type=typed(parse_archive_option),
        metavar="JSON|@FILE",
        help="also archive here, as in pScheduler; may be repeated",
    )
    parser.add_argument("--no-store", action="store_true", help="skip the embedded store")
    add_spec_flags(parser)
    add_secret_flags(parser)
    arguments = parser.parse(words)
    spec = spec_from(arguments)
    trial, site = plan_trial(spec), load_site()
    terms = Terms(given_secret(arguments) or OPEN_SECRET, shares_facts=site.audit)

    began = datetime.now(timezone.utc)
    with Engine() as engine, _stop_on_interrupt(engine) as interrupts, live_progress(trial) as show:
        result = run_test(engine, trial, terms, arguments.port or site.ports, show)

    record = archive_record(spec, result, began)
    try:
        if arguments.json:
            print(compact_json(result), flush=True)
        elif "series" in result:
            print(format_text(trial, result), end="", flush=True)
        if not result["succeeded"] and (arguments.json or "series" not in result):
            print(f"tcpbench: {result['error']}", file=sys.stderr)
    finally:
        # Also when the reader of our output has gone away.
        if not arguments.no_store:
            _archive(record, _EMBEDDED_STORE, is_quiet=arguments.json or not result["succeeded"])
        archived = [_archive(record, archive, arguments.json) for archive in arguments.archive]
    if interrupts:
        return EXIT_INTERRUPTED
    return 0 if result["succeeded"] and all(archived) else EXIT_FAILED


@contextmanager
def _stop_on_interrupt(engine: Engine) -> Iterator[list[int]]:
    """The first Ctrl-C ends the test and keeps what it measured; a second ends the command."""
    interrupts: list[int] = []

    def handle(number: int, _: object) -> None:
        if interrupts:
            raise KeyboardInterrupt
        interrupts.append(number)
        engine.stop()

    previous = signal.signal(signal.SIGINT, handle)
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, previous)


def _archive(record: Json, archive: ArchiveSpec, is_quiet: bool) -> bool:
    outcome = deliver(record, archive)
    if outcome and not outcome.succeeded:
        print(f"tcpbench: not stored in {outcome.where}: {outcome.error}", file=sys.stderr)
        return False
    if outcome and not is_quiet:
        print(f"\nStored as run {record['id'][:8]} in {outcome.where}", file=sys.stderr)
    return True
