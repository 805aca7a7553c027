"""Which interface leads to a peer, and what the route sets on the way."""

from __future__ import annotations

from ipaddress import IPv6Address, ip_address
from pathlib import Path

from tcpbench.host import netlink
from tcpbench.host.files import read_text
from tcpbench.host.netlink import Address, Link, Route


def route_to(peer_address: str, local_address: str | None, through: Link | None) -> Route | None:
    """None if there is no route. A host name has none, since a look-up would send packets."""
    peer = _parse(peer_address)
    if peer is None:
        return None
    link_index = through.index if through else _zone_index(peer)
    # Behind NAT the address given as local is not this host's, and the kernel refuses it.
    return netlink.find_route(peer, _parse(local_address), link_index) or netlink.find_route(
        peer, None, link_index
    )


def link_with_address(local_address: str) -> Link | None:
    local = _parse(local_address)
    index = (_zone_index(local) or netlink.find_owner(local)) if local else None
    return netlink.find_link(index) if index else None


def default_interface(root: Path) -> str | None:
    """The name of the best default route's interface; IPv4's, if there is one."""
    tables = root / "proc/thread-self/net"
    ipv4 = [
        (int(row[6]), row[0])
        for row in _rows(tables / "route", 11)
        if row[1] == row[7] == "0" * 8 and row[6].isdigit() and row[0] != "*"
    ]
    # Metrics are in hexadecimal of a fixed width, and "no route" is a default route to lo.
    ipv6 = [
        (row[5], row[9])
        for row in _rows(tables / "ipv6_route", 10)
        if row[1] == "00" and row[9] != "lo"
    ]
    return min(ipv4)[1] if ipv4 else min(ipv6)[1] if ipv6 else None


def _rows(path: Path, columns: int) -> list[list[str]]:
    rows = (line.split() for line in (read_text(path) or "").splitlines())
    return [row for row in rows if len(row) == columns]


def _parse(text: str | None) -> Address | None:
    try:
        address = ip_address((text or "").strip().strip("[]"))
    except ValueError:
        return None
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return None if address.is_unspecified else address


def _zone_index(address: Address) -> int | None:
    """The link that an address such as fe80::1%eth0 names."""
    zone = address.scope_id if isinstance(address, IPv6Address) else None
    if not zone or not zone.isascii() or len(zone) > 15:
        return None
    link = netlink.find_link(int(zone) if zone.isdigit() and len(zone) < 10 else zone)
    return link.index if link else None
