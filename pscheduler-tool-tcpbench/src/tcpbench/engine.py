"""The native engine as a child process: JSON commands in, JSON events out."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
from collections.abc import Callable
from typing import Any

from tcpbench.programs import find_program
from tcptune import Json
from tcptune.errors import UserError
from tcptune.method import compact_json

ENGINE_NAME = "tcpbench-engine"

#: Called about twice a second in a trial, with the totals of this end and of the peer.
OnProgress = Callable[[Json], None]


class EngineFault(Exception):
    """A fact from the engine; `tcpbench.faults` words it."""

    def __init__(self, kind: str, detail: str = "") -> None:
        super().__init__(kind, detail)
        self.kind = kind
        self.detail = detail


class Engine:
    """Every command carries its own deadline, and the engine exits when its input closes."""

    def __init__(self) -> None:
        program = find_program(ENGINE_NAME)
        try:
            self._process = subprocess.Popen(
                [program],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                # Ctrl-C is for the parent, which asks for what was measured so far.
                start_new_session=True,
            )
        except OSError as error:
            raise UserError(f"Cannot start {program} ({error.strerror}); reinstall it.") from None

    def __enter__(self) -> Engine:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        with self._process:
            pass

    def ask(self, command: str, on_progress: OnProgress | None = None, **arguments: Any) -> Any:
        """Run one command and return its answer. Raises EngineFault."""
        self._write({command: arguments})
        assert self._process.stdout
        for line in self._process.stdout:
            try:
                ((event, answer),) = json.loads(line).items()
            except (ValueError, RecursionError):
                raise EngineFault("protocol", "a message that cannot be read") from None
            if event == "fault":
                raise EngineFault(answer["kind"], answer["detail"])
            if event != "progress":
                return answer
            if on_progress:
                on_progress(answer)
        raise EngineFault("engine-died", f"status {self._process.wait()}")

    def stop(self) -> None:
        """Cut the running command short. Safe in a signal handler or another thread."""
        self._write({"stop": {}})

    def _write(self, command: Json) -> None:
        assert self._process.stdin
        data = memoryview(compact_json(command).encode() + b"\n")
        # A dead engine shows as the end of its output.
        with contextlib.suppress(BrokenPipeError, ValueError):
            while data:
                data = data[os.write(self._process.stdin.fileno(), data) :]
