"""A small disk that can be filled: a tmpfs in a mount namespace of its own."""

import contextlib
import os
import subprocess
from pathlib import Path

from support.needs import unavailable

_MOUNT = 'mount -t tmpfs -o size="$1" small "$2" && echo mounted && exec cat'


class SmallDisk:
    def __init__(self, folder, pid):
        #: Where it is for a command that is run after `prefix`.
        self.folder = folder
        self.prefix = ["nsenter", f"--target={pid}", "--mount"]
        self.prefix += ["--user", "--preserve-credentials"] * (os.geteuid() != 0)
        #: Where it is for this process. SQLite would follow the link out of the namespace.
        self.view = Path(f"/proc/{pid}/root{folder}")

    def free_bytes(self):
        status = os.statvfs(self.view)
        return status.f_bavail * status.f_frsize

    def leave_free(self, size_bytes):
        self.empty()
        (self.view / "filler").write_bytes(bytes(self.free_bytes() - size_bytes))

    def empty(self):
        (self.view / "filler").unlink(missing_ok=True)

    def files(self):
        return sorted(str(path.relative_to(self.view)) for path in self.view.rglob("*"))


@contextlib.contextmanager
def small_disk(folder, size):
    """The mount goes with the process that holds it, which ends with our end of its pipe."""
    folder.mkdir()
    as_root = ["--map-root-user"] * (os.geteuid() != 0)
    argv = ["unshare", "--mount", *as_root, "sh", "-c", _MOUNT, "sh", size, folder]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            unavailable("this user cannot mount a tmpfs in a namespace")
        yield SmallDisk(folder, holder.pid)
