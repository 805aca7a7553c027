"""Facts about an interface, followed through VLANs and bonds down to the cards."""

from __future__ import annotations

import os
import re
from pathlib import Path

from tcpbench.host import ethtool, netlink
from tcpbench.host.files import label, list_names, read_count, read_text
from tcpbench.host.netlink import Link
from tcpbench.host.nic import read_nic
from tcptune import Json

#: Kinds whose traffic all leaves through the links below them.
_STACKED_KINDS = {"vlan", "macvlan", "ipvlan", "bond"}
_DEEPEST_STACK = 4
_MOST_NICS = 8
_VALID_NAME = re.compile(r"(?!\.\.?$)[!-.0-9;-~]{1,15}")
#: udev names some cards after their MAC address, as in enx001122334455.
_MAC_IN_NAME = re.compile(r"[0-9a-f]{12}", re.I)


class Interfaces:
    """The interfaces under `root`. The running kernel is asked only if that is the real root."""

    def __init__(self, root: Path, in_guest: bool) -> None:
        self.is_live = root == Path("/")
        self._root = root
        self._in_guest = in_guest
        self._qdiscs = netlink.read_qdiscs() if self.is_live else {}

    def find(self, name: str) -> Link | None:
        if not _VALID_NAME.fullmatch(name):
            return None
        return netlink.find_link(name) if self.is_live else self._from_sysfs(name)

    def describe(self, link: Link) -> Json:
        cards, stripes = self._cards(link, _DEEPEST_STACK)
        nics = [self._describe_card(card) for card in cards[:_MOST_NICS]]
        speeds = [nic["speed"] for nic in nics]
        speed_bps = sum(speeds) if speeds and all(speeds) and len(nics) == len(cards) else None
        nodes = {nic["numa-node"] for nic in nics}
        return {
            **self._describe_link(link),
            "kind": label(link.kind),
            "speed": speed_bps,
            "stream-speed": speed_bps if stripes or speed_bps is None else max(speeds),
            "numa-node": nodes.pop() if len(nodes) == 1 else None,
            "nics": nics,
        }

    def _describe_link(self, link: Link) -> Json:
        return {
            "name": None if _MAC_IN_NAME.search(link.name) else label(link.name),
            "mtu": link.mtu,
            "qdisc": self._qdiscs.get(link.index or 0),
            "offloads": ethtool.read_offloads(link.name) if self.is_live else None,
        }

    def _describe_card(self, card: Link) -> Json:
        return {
            **self._describe_link(card),
            "driver-version": None,
            "firmware": None,
            **read_nic(self._directory(card.name), self._root, self._in_guest),
            **(ethtool.read_driver(card.name) if self.is_live else {}),
        }

    def _cards(self, link: Link, depth: int) -> tuple[list[Link], bool]:
        """The cards that carry the link's traffic, and whether one stream is spread over them."""
        if depth == 0 or not self._sysfs_describes(link):
            return [], False
        directory = self._directory(link.name)
        if link.kind not in (*_STACKED_KINDS, "bridge"):
            return [link] if os.path.isdir(directory / "device") else [], False
        bond_mode = (read_text(directory / "bonding/mode") or "").partition(" ")[0]
        if bond_mode == "broadcast":
            # Every member carries a copy, so their speeds do not add up.
            return [], False
        stripes = bond_mode == "balance-rr"
        cards: list[Link] = []
        for name in self._carriers(link):
            lower = self.find(name)
            below, lower_stripes = self._cards(lower, depth - 1) if lower else ([], False)
            if not below:
                # With one member unknown, a sum over the others would understate the link.
                return [], False
            cards += below
            stripes |= lower_stripes
        return cards, stripes

    def _carriers(self, link: Link) -> list[str]:
        """The links directly below this one that its traffic uses."""
        directory = self._directory(link.name)
        entries = list_names(directory)
        names = [entry.removeprefix("lower_") for entry in entries if entry.startswith("lower_")]
        if link.kind == "bridge":
            # Which of several ports leads to the peer is not known.
            return names if len(names) == 1 else []
        if link.kind == "bond":
            return [name for name in names if self._is_active_member(name)]
        return names

    def _is_active_member(self, name: str) -> bool:
        member = self._directory(name) / "bonding_slave"
        return (
            read_text(member / "state") != "backup" and read_text(member / "mii_status") != "down"
        )

    def _sysfs_describes(self, link: Link) -> bool:
        """/sys shows the namespace that mounted it, where another link may have the same name."""
        seen = self._from_sysfs(link.name)
        if seen is None:
            return False
        return (seen.index, seen.hardware_address) == (link.index, link.hardware_address)

    def _from_sysfs(self, name: str) -> Link | None:
        directory = self._directory(name)
        if not os.path.isdir(directory):
            return None
        kind = re.search(r"^DEVTYPE=(.+)", read_text(directory / "uevent") or "", re.M)
        return Link(
            name=name,
            index=read_count(directory / "ifindex"),
            kind=kind[1] if kind else None,
            mtu=read_count(directory / "mtu"),
            hardware_address=read_text(directory / "address") or "",
        )

    def _directory(self, name: str) -> Path:
        return self._root / "sys/class/net" / name
