"""The installed plugins, called as a pScheduler server calls them."""

import json
import math
import os
import subprocess
import time
from datetime import datetime, timezone
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=-all"]
IS_ROOT = os.geteuid() == 0


class Plugins:
    """An installation under `root`, used by an unprivileged user in the hosts of a lab."""

    def __init__(self, root):
        self.root = root
        root.chmod(0o755)
        env = {**os.environ, "DESTDIR": str(root)}
        subprocess.run([CHECKOUT / "packaging/install"], env=env, check=True)
        self.classes = next(root.glob("usr/lib*/pscheduler/classes"))
        self.state = root / "var/lib/pscheduler-telemetry"
        self.state.chmod(0o777)
        self.env = {
            "LANG": "C",
            "PYTHONPATH": str(next(root.glob("usr/lib/python*/*-packages"))),
            "PATH": str(root / "usr/libexec/tcpbench"),
            "TCPBENCH_CONFIG": str(root / "etc/pscheduler/tool/tcpbench.conf"),
            "TELEMETRY_CONFIG": os.devnull,
            "TELEMETRY_STATE_DIR": str(self.state),
        }

    def start(self, lab, host, method, text, *arguments, **env):
        variables = [f"{name}={value}" for name, value in {**self.env, **env}.items()]
        argv = [
            *AS_NOBODY * IS_ROOT,
            "env",
            "-i",
            *variables,
            str(self.classes / method),
            *arguments,
        ]
        with open(self.root / "input", "w+") as stdin:
            os.unlink(stdin.name)
            stdin.write(text)
            stdin.seek(0)
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            return lab.popen(host, argv, stdin=stdin, text=True, cwd="/", **pipes)

    def call(self, lab, host, method, document, **env):
        return answer_of(self.start(lab, host, method, json.dumps(document), **env))

    def start_runs(self, lab, test, hosts=("source", "dest"), late_s=0.0, **env):
        """Launch `run` ahead of the slot, as scheduled. Returns the processes and the slot."""
        assert self.call(lab, "dest", "tool/tcpbench/can-run", test, **env) == {"can-run": True}
        duration = self.call(lab, "source", "tool/tcpbench/duration", test)["duration"]
        data = [
            self.call(
                lab, host, "tool/tcpbench/participant-data", {"participant": n, "test": test}, **env
            )
            for n, host in enumerate(("source", "dest"))
        ]
        start = math.ceil((time.time() + 1.5 - late_s) * 10) / 10
        schedule = {
            "start": datetime.fromtimestamp(start, timezone.utc).isoformat(),
            "duration": duration,
        }
        common = {"schema": 1, "schedule": schedule, "test": test, "participant-data": data}
        runs = {
            host: self.start(
                lab, host, "tool/tcpbench/run", json.dumps({**common, "participant": n}), **env
            )
            for n, host in enumerate(("source", "dest"))
            if host in hosts
        }
        return runs, (start, start + float(duration[2:-1]))

    def merge(self, lab, test, results):
        document = {"test": test, "results": results}
        return self.call(lab, "source", "tool/tcpbench/merged-results", document)

    def run_test(self, lab, test, **options):
        runs, _ = self.start_runs(lab, test, **options)
        return self.merge(lab, test, [answer_of(run) for run in runs.values()])


def answer_of(process):
    """The server takes exactly one line, and publishes whatever is on standard error."""
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (0, "")
    assert output.endswith("\n") and output.count("\n") == 1
    return json.loads(output)
