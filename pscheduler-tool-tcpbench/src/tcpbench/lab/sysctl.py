"""Which sysctls a lab host may touch: only those that stay inside its network namespace."""

from __future__ import annotations

import re

from tcptune.errors import UserError, quoted

# In these groups the kernel hides a host-wide setting from a namespace, or makes it read-only.
_NAMESPACED = re.compile(r"net\.(core|ipv4|ipv6|mptcp)(\.[a-z0-9_]{1,64}){1,4}")
# The exception: some 5.x kernels let a namespace change this for the whole machine.
_LEAKS = "net.ipv4.tcp_allowed_congestion_control"
_VALUE = re.compile(r"[ \t]*[!-~][\t -~]{0,255}")


def proc_file(name: str) -> str:
    """The file behind a sysctl that may belong to a network namespace."""
    if not isinstance(name, str) or not _NAMESPACED.fullmatch(name):
        raise UserError(
            f"{quoted(name)} is not a sysctl that a lab host has to itself; "
            "name one under net.core, net.ipv4, net.ipv6 or net.mptcp, like net.ipv4.tcp_rmem."
        )
    return "/proc/sys/" + name.replace(".", "/")


def check_setting(name: str, value: str) -> None:
    """Refuse what can be refused without asking the kernel."""
    proc_file(name)
    if name == _LEAKS:
        raise host_wide_error(name)
    if not isinstance(value, str) or not _VALUE.fullmatch(value):
        raise UserError(
            f"{quoted(value)} is not a value for {name}; "
            "give one line of text, like '4096 131072 67108864'."
        )


def host_wide_error(name: str) -> UserError:
    return UserError(
        f"The sysctl {name} belongs to the whole machine, so the lab will not change it; "
        "leave it out, or set it yourself outside the lab."
    )
