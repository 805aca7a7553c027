"""dpkg installs, upgrades and removes the packages, in a throwaway copy of this machine's root.

Stand-ins take the place of pScheduler's packages; the server's notes the plugin folders that each
warmboot would load.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.needs import unavailable
from tcptune import __version__

CHECKOUT = Path(__file__).parents[2]
CLASSES = "/usr/lib/pscheduler/classes"
ALL_PLUGINS = ["archiver/telemetry", "test/tcptune", "tool/tcpbench"]
TOOL_SETTINGS = "/etc/pscheduler/tool/tcpbench.conf"
ARCHIVER_SETTINGS = "/etc/pscheduler/archiver/telemetry.conf"
STATE = "/var/lib/pscheduler-telemetry"
NEXT_VERSION = f"{__version__}.1"

_MOUNT = """
mount -t tmpfs none $0 && cd $0 && mkdir upper work root
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work none root
mount --rbind /dev root/dev && mount -t tmpfs none root/run
echo ready && exec cat
"""
_STAND_IN = {
    "control": """Package: pscheduler-server
Version: 5.2.5
Architecture: all
Maintainer: none
Provides: pscheduler-account, python3-rich, python3-snappy
Description: stand-in
""",
    "triggers": "interest-noawait pscheduler-warmboot\n",
    "postinst": f"""#!/bin/sh
id pscheduler || useradd --system --user-group pscheduler
[ "$1" != triggered ] || find {CLASSES} -mindepth 2 -maxdepth 2 -printf '%P\\n' >/warmboot || true
""",
}


class Root:
    def __init__(self, pid, folder):
        self._enter = ["nsenter", f"--target={pid}", "--mount", "--net", "chroot", folder / "root"]
        self.path = Path(f"/proc/{pid}/root{folder}/root")

    def run(self, script, status=0):
        env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/"}
        argv = [*self._enter, "sh", "-ec", script]
        done = subprocess.run(argv, env=env, input="", capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def install(self, files):
        copies = [Path(shutil.copy(file, self.path)).name for file in files]
        self.run(f"dpkg --force-confold --install {' '.join(copies)}")

    def loaded_by_warmboot(self):
        return sorted(self.run("cat /warmboot; rm /warmboot").split())

    def leftovers(self):
        places = "/usr/bin /usr/libexec /usr/share/man/man1 /usr/lib/systemd/system"
        names = "-name 'tcpbench*' -o -name 'tcptune*'"
        return self.run(f"find {places} /usr/share /usr/lib/python3/* -maxdepth 1 {names}").split()


def pack(folder):
    subprocess.run(["dpkg-deb", "-Znone", "--build", folder, f"{folder}.deb"], check=True)
    return Path(f"{folder}.deb")


@pytest.fixture
def root(debs, tmp_path):
    if os.geteuid() != 0:
        unavailable("a private root needs root")
    if os.path.exists(CLASSES) or os.path.exists("/usr/bin/tcpbench"):
        unavailable("this machine has pScheduler or tcpbench installed")
    control, folder = tmp_path / "stand-in/DEBIAN", tmp_path / "private"
    control.mkdir(mode=0o755, parents=True)
    folder.mkdir()
    for name, text in _STAND_IN.items():
        (control / name).write_text(text)
    (control / "postinst").chmod(0o755)
    argv = ["unshare", "--mount", "--net", "sh", "-ec", _MOUNT, folder]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout.readline() != b"ready\n":
            unavailable("this machine cannot mount an overlay")
        private = Root(holder.pid, folder)
        # Other packages' triggers, such as man-db's, take long and prove nothing.
        private.run(": >/var/lib/dpkg/triggers/File; ip link set lo up")
        private.install([pack(control.parent)])
        yield private


def next_release(debs, folder):
    """The same packages with a higher version, and other default settings."""
    for name, file in debs.items():
        subprocess.run(["dpkg-deb", "--raw-extract", file, folder / name], check=True)
        control = folder / name / "DEBIAN/control"
        control.write_text(re.sub(re.escape(__version__), NEXT_VERSION, control.read_text()))
        for settings in (folder / name).glob("etc/pscheduler/*/*.conf"):
            settings.write_text(settings.read_text() + "# newer\n")
        yield pack(folder / name)


def test_install_upgrade_and_removal(root, debs, tmp_path):
    root.install(debs.values())
    assert root.loaded_by_warmboot() == ALL_PLUGINS
    assert (
        root.run(f"stat -c '%U %a' {STATE} {ARCHIVER_SETTINGS}")
        == "pscheduler 755\npscheduler 600\n"
    )
    assert root.run("find /etc/systemd -name 'tcpbench*'") == ""
    methods = f"""cd {CLASSES}; echo '["--loopback"]' | env -i test/tcptune/cli-to-spec"""
    assert '"loopback":true' in root.run(methods)
    test = f"TELEMETRY_STATE_DIR={STATE} tcpbench run --loopback -t 0.3 -b 10M"
    assert "Mbit/s" in root.run(f"setpriv --reuid pscheduler env {test}")

    root.run(f"echo 'max-streams = 3' >>{TOOL_SETTINGS}")
    root.install(next_release(debs, tmp_path))
    assert root.loaded_by_warmboot() == ALL_PLUGINS
    assert root.run("dpkg-query -W -f '${Version}' tcpbench-cli") == NEXT_VERSION
    assert (
        root.run(f"tail -qn1 {TOOL_SETTINGS} {ARCHIVER_SETTINGS}") == "max-streams = 3\n# newer\n"
    )
    assert root.run(f"stat -c '%U %a' {ARCHIVER_SETTINGS}") == "pscheduler 600\n"

    root.run(f"for plugin in {CLASSES}/*/*; do mkdir $plugin/__pycache__; done")
    root.run(f"dpkg --remove {' '.join(debs)}")
    assert root.loaded_by_warmboot() == [] and root.leftovers() == []
    root.run(f"test -s {TOOL_SETTINGS}; dpkg --purge {' '.join(debs)}")
    root.run(f"test ! -e {TOOL_SETTINGS}; test -s {STATE}/telemetry.sqlite")


def test_a_host_moves_from_make_install_to_packages(root, debs, tmp_path):
    def install(*words):
        env = {**os.environ, "DESTDIR": str(root.path), "PYTHON": "/usr/bin/python3"}
        argv = [CHECKOUT / "packaging/install", *words]
        return subprocess.run(argv, env=env, capture_output=True, text=True)

    assert install().returncode == 0
    root.run("touch /usr/lib/python3/dist-packages/tcptune/dropped_since.py")
    root.run(f"echo 'retention = 9d' >>{ARCHIVER_SETTINGS}")
    root.install(debs.values())
    assert root.loaded_by_warmboot() == ALL_PLUGINS
    assert root.run(f"tail -n1 {ARCHIVER_SETTINGS}") == "retention = 9d\n"

    assert "belongs to the package python3-tcpbench" in install("--remove").stderr
    assert root.run("tcpbench --version") == f"tcpbench {__version__}\n"
    root.run(f"dpkg --remove {' '.join(debs)}")
    assert root.loaded_by_warmboot() == [] and root.leftovers() == []
