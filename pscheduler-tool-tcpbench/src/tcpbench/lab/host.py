"""One lab host: an anonymous network namespace, and the process that keeps it alive."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Sequence

from tcpbench.lab import sysctl
from tcpbench.lab.errors import LabUnavailable
from tcptune.errors import UserError, quoted

# The holder waits for a line or the end of its input, which comes however its owner dies. It
# then kills whatever runs in its namespace, and the kernel removes the namespace after it.
_HOLDER_SCRIPT = """
[ /proc/self -ef /proc/$$ ] || { echo "/proc belongs to another PID namespace" >&2; exit 1; }
trap '' HUP INT TERM PIPE
echo ready
read -r line
for attempt in 1 2 3 4 5 6 7 8 9 10; do
    found=
    for process in /proc/[0-9]*; do
        if [ "$process" != /proc/$$ ] && [ "$process/ns/net" -ef /proc/self/ns/net ]; then
            kill -KILL "${process#/proc/}" 2>/dev/null
            found=yes
        fi
    done
    [ "$found" ] || break
    sleep 0.02
done
"""
# sysfs shows the interfaces of the namespace that mounted it. A mount for each command, and not
# one for the host, keeps the caller's working directory.
_OWN_SYSFS_SCRIPT = '"$0" -n -t sysfs -o ro,nosuid,nodev,noexec sysfs /sys && exec "$@"'
_PACKAGES = {"ip": "iproute2 (iproute on EL)", "cat": "coreutils", "tee": "coreutils"}


class Host:
    """A network namespace. Without root it lives in a user namespace, shared with `sibling`."""

    def __init__(self, name: str, sibling: Host | None = None) -> None:
        self.name = name
        self._rootless = os.geteuid() != 0
        unshare = [_system_program("unshare"), "--net"]
        if self._rootless:
            unshare = sibling.enter(unshare) if sibling else [*unshare, "--map-root-user"]
        self._holder = start_servant([*unshare, "/bin/sh", "-c", _HOLDER_SCRIPT])
        assert self._holder.stdout is not None
        if not self._holder.stdout.readline():
            raise self._unavailable("create a network namespace", self._holder.communicate()[1])

    @property
    def namespace_file(self) -> str:
        return f"/proc/{self._holder.pid}/ns/net"

    def close(self) -> None:
        """End every process in the host."""
        # A line, because a forked copy of this process may also hold the pipe open.
        self._holder.communicate("\n")

    def enter(self, argv: Sequence[str]) -> list[str]:
        """`argv`, run in the namespace but with the machine's /sys."""
        user = ["--user", "--preserve-credentials"] if self._rootless else []
        target = f"--target={self._holder.pid}"
        return [_system_program("nsenter"), target, *user, "--net", "--", *argv]

    def command(self, argv: Sequence[str]) -> list[str]:
        """`argv`, run in the host. Each wrapper execs the next, so the pid is the program's."""
        own_sysfs = ["/bin/sh", "-c", _OWN_SYSFS_SCRIPT, _system_program("mount")]
        return self.enter([_system_program("unshare"), "--mount", *own_sysfs, *argv])

    def configure(self, ip_commands: Sequence[str]) -> None:
        """Run ip(8) commands. They go the way of any command, which proves that way works."""
        done = _capture(self.command([_system_program("ip"), "-batch", "-"]), ip_commands)
        if done.returncode:
            action = "set up a host, which takes sysfs, IPv6 and, for a bare link, veth"
            raise self._unavailable(action, done.stderr)

    def sysctl(self, name: str) -> str:
        file = sysctl.proc_file(name)
        done = _capture(self.enter([_system_program("cat"), file]))
        if not done.returncode:
            return " ".join(done.stdout.split())
        if os.path.isfile(file):
            raise sysctl.host_wide_error(name)
        raise UserError(f"This kernel has no sysctl {name}; check the spelling with `sysctl -a`.")

    def set_sysctl(self, name: str, value: str) -> None:
        sysctl.check_setting(name, value)
        before = self.sysctl(name)
        write = self.enter([_system_program("tee"), sysctl.proc_file(name)])
        done = _capture(write, [value.strip()])
        if not done.returncode:
            return
        reason = done.stderr.rpartition(": ")[2].strip()
        if reason == "Permission denied":
            raise sysctl.host_wide_error(name)
        # The kernel keeps the numbers that came before a bad one.
        _capture(write, [before])
        cure = f"give a value like its present one, {quoted(before)}"
        if name == "net.ipv4.tcp_congestion_control":
            cure = "a lab host can default only to one of net.ipv4.tcp_allowed_congestion_control"
        raise UserError(
            f"The kernel refused {name} = {quoted(value)} on {self.name} ({reason}); {cure}."
        )

    def network_table(self, name: str) -> str:
        """A file of the host's /proc/net, read without starting a process."""
        with open(f"/proc/{self._holder.pid}/net/{name}", encoding="ascii") as table:
            return table.read()

    def transmit_drops(self, interface: str) -> int:
        """Packets that the kernel could not hand to the interface."""
        rows = (line.replace(":", " ").split() for line in self.network_table("dev").splitlines())
        return next(int(row[12]) for row in rows if row[0] == interface)

    def _unavailable(self, action: str, complaint: str) -> LabUnavailable:
        cure = (
            "Run it as root, or allow unprivileged user namespaces (user.max_user_namespaces; "
            "on Ubuntu, kernel.apparmor_restrict_unprivileged_userns)."
            if self._rootless
            else "It needs CAP_SYS_ADMIN and CAP_NET_ADMIN; start a container with --privileged."
        )
        return LabUnavailable(f"The lab cannot {action} ({' '.join(complaint.split())}). {cure}")


def start_servant(argv: Sequence[str]) -> subprocess.Popen[str]:
    """A process that ends with its input. Its own session keeps Ctrl-C from ending it early."""
    pipe = subprocess.PIPE
    return subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, stderr=pipe, text=True, start_new_session=True
    )


def _capture(argv: Sequence[str], lines: Sequence[str] = ()) -> subprocess.CompletedProcess[str]:
    text = "".join(line + "\n" for line in lines)
    environment = {**os.environ, "LC_ALL": "C"}
    return subprocess.run(argv, input=text, capture_output=True, text=True, env=environment)


def _system_program(name: str) -> str:
    # An ordinary user's PATH often lacks sbin.
    folders = [os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"]
    found = shutil.which(name, path=os.pathsep.join(folders))
    if found is None:
        package = _PACKAGES.get(name, "util-linux")
        raise LabUnavailable(f"The lab needs the program {name}; install {package}.")
    return found
