"""The lab's hosts: isolation, sysctls, privileges, and that nothing outlives them."""

import contextlib
import glob
import os
import pathlib
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.lab import ping, read, running_lab
from support.needs import unavailable
from tcpbench.lab.network import HOSTS, Lab, LabUnavailable
from tcpbench.lab.path import Path
from tcptune.errors import UserError

RMEM = "net.ipv4.tcp_rmem"
EITHER_LINK = pytest.mark.parametrize("path", [None, Path()], ids=["veth", "delay line"])


def output(lab, host, *argv):
    return lab.run(host, argv, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def occupied_namespaces():
    found = set()
    for link in glob.glob("/proc/[0-9]*/ns/net"):
        with contextlib.suppress(OSError):
            found.add(os.readlink(link))
    return found


def hold_namespace(pid):
    """The kernel reuses a namespace's number at once; an open descriptor reserves it."""
    descriptor = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    return descriptor, os.readlink(f"/proc/{pid}/ns/net")


def assert_vacated(held):
    names = {name for _, name in held}
    deadline = time.monotonic() + 10
    while names & occupied_namespaces() and time.monotonic() < deadline:
        time.sleep(0.02)
    left = names & occupied_namespaces()
    for descriptor, _ in held:
        os.close(descriptor)
    assert len(names) == 2 and not left


@EITHER_LINK
def test_a_command_is_itself_in_a_host_of_its_own(path):
    with running_lab(path) as lab:
        for host in HOSTS:
            assert output(lab, host, "ls", "/sys/class/net").split() == [lab.interface, "lo"]
            assert lab.sysctl(host, "net.ipv4.tcp_no_metrics_save") == "1"
        shell = lab.popen(
            "dest", ["sh", "-c", "echo $$; pwd -P"], stdout=subprocess.PIPE, text=True
        )
        assert shell.communicate()[0].splitlines() == [str(shell.pid), os.getcwd()]
        assert output(lab, "dest", "printf", "%s|", "a b", "$HOME", "") == "a b|$HOME||"
        assert lab.interface not in os.listdir("/sys/class/net")
        with pytest.raises(UserError, match="source and dest"):
            lab.command("middle", ["true"])
    with pytest.raises(RuntimeError, match="not running"):
        lab.command("dest", ["true"])


def test_a_sysctl_reaches_one_host_only():
    file = "/proc/sys/net/ipv4/tcp_rmem"
    outside = pathlib.Path(file).read_text()
    with running_lab(Path(dest_sysctls={RMEM: "4096 8192 123456"})) as lab:
        lab.set_sysctl("source", RMEM, " 4096\t8192  654321 ")
        assert read(lab, "dest", file).split() == ["4096", "8192", "123456"]
        assert lab.sysctl("source", RMEM) == "4096 8192 654321"
    assert pathlib.Path(file).read_text() == outside


def test_a_refused_sysctl_says_why_and_changes_nothing():
    with running_lab(None) as lab:
        # Each is given the value that it has, so a broken guard would still do no harm.
        for name in ("net.ipv4.tcp_mem", "net.core.default_qdisc"):
            value = pathlib.Path("/proc/sys", name.replace(".", "/")).read_text().strip()
            with pytest.raises(UserError, match="whole machine"):
                lab.set_sysctl("dest", name, value)
        with pytest.raises(UserError, match="whole machine"):
            lab.set_sysctl("dest", "net.ipv4.tcp_available_congestion_control", "reno")
        with pytest.raises(UserError, match="no sysctl"):
            lab.set_sysctl("dest", "net.ipv4.tcp_rmen", "1")
        before = lab.sysctl("dest", RMEM)
        with pytest.raises(UserError, match=r"refused .* like its present one"):
            lab.set_sysctl("dest", RMEM, "8192 16384 64M")
        assert lab.sysctl("dest", RMEM) == before


def test_labs_built_by_threads_are_separate_and_outlive_them():
    with running_lab(Path()), contextlib.ExitStack() as stack:
        with ThreadPoolExecutor() as pool:
            paths = [Path(rtt_s=rtt_s) for rtt_s in (0.01, 0.02, 0.03, 0.04)]
            labs = list(pool.map(lambda path: stack.enter_context(Lab(path)), paths))
        for lab in labs:
            fastest_s = min(seconds for _, seconds in ping(lab, count=50))
            assert 0 <= fastest_s - lab.path.rtt_s < 0.009


DAEMON = ["sh", "-c", "setsid sleep 60 >/dev/null 2>&1 & echo $!"]


def test_leaving_the_lab_ends_even_a_daemon():
    with running_lab(Path()) as lab:
        held = [hold_namespace(output(lab, host, *DAEMON)) for host in HOSTS]
        tracked = lab.popen("source", ["sleep", "60"])
    assert tracked.returncode is not None
    assert_vacated(held)


def test_a_lab_that_fails_to_build_leaves_no_process():
    with running_lab(Path()):
        pass
    children = pathlib.Path(f"/proc/self/task/{os.getpid()}/children")
    before = children.read_text()
    with pytest.raises(UserError, match="no sysctl"), Lab(Path(dest_sysctls={RMEM + "x": "1"})):
        pass
    assert children.read_text() == before


def test_a_missing_program_is_named_with_its_package(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    with pytest.raises(LabUnavailable, match="unshare; install util-linux"), Lab(None):
        pass


# Drops root after its imports, because nobody may be unable to read the checkout.
OWNER = f"""
import os, shutil, subprocess, sys
from tcpbench.lab import delay_line
from tcpbench.lab.network import HOSTS, Lab, LabUnavailable
from tcpbench.lab.path import Path
link, user = sys.argv[1:]
if user == "nobody":
    copy = shutil.copy(delay_line.find_program("tcpbench-delay-line"), "/dev/net")
    delay_line.find_program = lambda name: copy
    os.chdir("/")
    os.setgroups([])
    os.setgid(65534)
    os.setuid(65534)
try:
    with Lab(Path(rtt_s=0.01) if link == "tun" else None) as lab:
        lab.set_sysctl("dest", "{RMEM}", "4096 8192 123456")
        lab.run("source", ["ping", "-c1", lab.address("dest", 6)], capture_output=True, check=True)
        pids = [int(lab.run(host, {DAEMON}, stdout=subprocess.PIPE).stdout) for host in HOSTS]
        print(*pids, flush=True)
        sys.stdin.read()
except LabUnavailable as error:
    print(error)
"""


def start_owner(link, user, wrapper=()):
    argv = [*wrapper, sys.executable, "-c", OWNER, link, user]
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def kill_and_assert_nothing_is_left(owner):
    with owner:
        held = [hold_namespace(int(pid)) for pid in owner.stdout.readline().split()]
        owner.kill()
    assert_vacated(held)


def test_nothing_survives_sigkill():
    with running_lab(Path()):
        kill_and_assert_nothing_is_left(start_owner("tun", "unchanged"))


def private_tun_node(mode):
    """A wrapper that gives its command a /dev/net of its own, and leaves the machine's alone."""
    if os.geteuid() != 0:
        unavailable("only root can make a device node and become nobody")
    as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    if subprocess.run([*as_nobody, "unshare", "-Urn", "true"]).returncode:
        unavailable("unprivileged user namespaces are not allowed")
    script = f'mount -t tmpfs none /dev/net && mknod -m {mode} /dev/net/tun c 10 200 && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, "sh"]


@pytest.mark.parametrize(("link", "mode"), [("tun", 666), ("veth", 600)])
def test_an_ordinary_user_builds_a_lab_that_also_cleans_up(link, mode):
    kill_and_assert_nothing_is_left(start_owner(link, "nobody", private_tun_node(mode)))


def test_an_ordinary_user_without_tun_is_told_the_cure():
    owner = start_owner("tun", "nobody", private_tun_node(600))
    assert "chmod 666 /dev/net/tun" in owner.communicate(timeout=30)[0]


def test_root_can_become_nobody_inside_a_host():
    if os.geteuid() != 0:
        unavailable("needs root")
    with running_lab(None) as lab:
        assert output(lab, "dest", "setpriv", "--reuid=65534", "id", "-u") == "65534"
