"""Links, routes and qdiscs from rtnetlink, which always speaks of the caller's own namespace."""

from __future__ import annotations

import os
import socket
import struct
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from typing import Union

from tcptune import Json

Address = Union[IPv4Address, IPv6Address]
Attributes = dict[int, bytes]

# From linux/netlink.h, rtnetlink.h, if_link.h and pkt_sched.h.
_HEADER = struct.Struct("=IHHII")
_ATTRIBUTE = struct.Struct("=HH")
_IFINFOMSG = struct.Struct("=BxHiII")
_RTMSG = struct.Struct("=BBB4xBI")
_TCMSG = struct.Struct("=4xiIII")
_NLMSG_ERROR, _NLMSG_DONE = 2, 3
_NLM_F_REQUEST, _NLM_F_DUMP = 0x1, 0x300
_NLA_TYPE_MASK = 0x3FFF
_RTM_GETLINK, _RTM_GETROUTE, _RTM_GETQDISC = 18, 26, 38
_IFLA_ADDRESS, _IFLA_IFNAME, _IFLA_MTU, _IFLA_LINKINFO, _IFLA_INFO_KIND = 1, 3, 4, 18, 1
_IFLA_STATS64, _TCA_STATS2, _TCA_STATS_QUEUE = 23, 7, 3
#: Of `rtnl_link_stats64`: bytes in and out, drops in and out, and what a full ring made it miss.
_LINK_COUNTS = struct.Struct("=16xQQ16xQQ56xQ")
_QUEUE_DROPS_FIELD = slice(8, 12)
_IFF_LOOPBACK = 0x8
_RTA_DST, _RTA_SRC, _RTA_OIF, _RTA_METRICS = 1, 2, 4, 8
_RTAX_MTU, _RTAX_CC_ALGO = 2, 16
_RTM_F_FIB_MATCH, _RTN_LOCAL = 0x2000, 2
_TCA_KIND, _TCA_OPTIONS = 1, 2
_TCA_TBF_PARMS, _TCA_TBF_RATE64, _TCA_FQ_FLOW_MAX_RATE = 1, 4, 7
_TBF_RATE_FIELD = slice(8, 12)
_TC_H_ROOT, _TC_H_INGRESS = 0xFFFFFFFF, 0xFFFFFFF1
_FQ_UNLIMITED = 0xFFFFFFFF

_TIMEOUT_S = 1.0
_MOST_QUEUE_KINDS = 4


@dataclass(frozen=True)
class Link:
    name: str
    index: int | None
    #: `vlan`, `bond`, `veth`, `loopback` and so on; None for a card.
    kind: str | None
    mtu: int | None
    #: Only to tell whether /sys describes this link. It is never reported.
    hardware_address: str


@dataclass(frozen=True)
class Route:
    link_index: int
    #: The target is one of this host's own addresses.
    is_local: bool
    #: Set on the route, or learned from ICMP.
    mtu: int | None
    congestion: str | None


@dataclass(frozen=True)
class LinkCounts:
    received_bytes: int
    sent_bytes: int
    receive_drops: int
    send_drops: int


def find_link(name_or_index: str | int) -> Link | None:
    if isinstance(name_or_index, int):
        request = _IFINFOMSG.pack(0, 0, name_or_index, 0, 0)
    else:
        name = _pack(_IFLA_IFNAME, os.fsencode(name_or_index) + b"\0")
        request = _IFINFOMSG.pack(0, 0, 0, 0, 0) + name
    for reply in _ask(_RTM_GETLINK, request):
        _, _, index, flags, _ = _IFINFOMSG.unpack_from(reply)
        fields = _unpack(reply[_IFINFOMSG.size :])
        kind = _string(_unpack(fields.get(_IFLA_LINKINFO, b"")).get(_IFLA_INFO_KIND))
        return Link(
            name=_string(fields.get(_IFLA_IFNAME)) or "",
            index=index,
            kind="loopback" if flags & _IFF_LOOPBACK else kind,
            mtu=_number(fields.get(_IFLA_MTU)),
            hardware_address=fields.get(_IFLA_ADDRESS, b"").hex(":"),
        )
    return None


def read_link_counts(index: int) -> LinkCounts | None:
    for reply in _ask(_RTM_GETLINK, _IFINFOMSG.pack(0, 0, index, 0, 0)):
        counts = _unpack(reply[_IFINFOMSG.size :]).get(_IFLA_STATS64, b"")
        if len(counts) >= _LINK_COUNTS.size:
            received, sent, receive_drops, send_drops, missed = _LINK_COUNTS.unpack_from(counts)
            return LinkCounts(received, sent, receive_drops + missed, send_drops)
    return None


def read_qdisc_drops(link_index: int) -> int | None:
    """The root qdisc's count, which includes those below it."""
    for index, parent, fields in _qdiscs():
        if (index, parent) == (link_index, _TC_H_ROOT):
            counts = _unpack(fields.get(_TCA_STATS2, b""))
            return _number(counts.get(_TCA_STATS_QUEUE, b"")[_QUEUE_DROPS_FIELD])
    return None


def find_route(peer: Address, local: Address | None, link_index: int | None) -> Route | None:
    """The route that packets to `peer` would take, as `ip route get` gives it."""
    selectors = b""
    source_bits = 0
    if local is not None and local.version == peer.version:
        selectors += _pack(_RTA_SRC, local.packed)
        source_bits = local.max_prefixlen
    if link_index is not None:
        selectors += _pack(_RTA_OIF, struct.pack("=i", link_index))
    return _route(peer, source_bits, 0, selectors)


def find_owner(local: Address) -> int | None:
    """The index of the link that has this address."""
    route = _route(local, 0, _RTM_F_FIB_MATCH, b"")
    return route.link_index if route and route.is_local else None


def read_qdiscs() -> dict[int, Json]:
    """The facts about each link's outgoing qdiscs, by the link's index."""
    by_link: dict[int, list[tuple[int, Attributes]]] = {}
    for index, parent, fields in _qdiscs():
        if parent != _TC_H_INGRESS:
            by_link.setdefault(index, []).append((parent, fields))
    return {index: _describe_qdiscs(qdiscs) for index, qdiscs in by_link.items()}


def _qdiscs() -> Iterator[tuple[int, int, Attributes]]:
    """Each qdisc of the host: its link's index, its parent and its attributes."""
    for reply in _ask(_RTM_GETQDISC, _TCMSG.pack(0, 0, 0, 0), _NLM_F_DUMP):
        index, _, parent, _ = _TCMSG.unpack_from(reply)
        yield index, parent, _unpack(reply[_TCMSG.size :])


def _describe_qdiscs(qdiscs: list[tuple[int, Attributes]]) -> Json:
    root = next((fields for parent, fields in qdiscs if parent == _TC_H_ROOT), {})
    queues = [fields for parent, fields in qdiscs if parent != _TC_H_ROOT] or [root]
    kinds = {_string(fields.get(_TCA_KIND)) or "" for fields in queues}
    # A stream may land in any queue, so a cap is certain only if every queue has one.
    caps = [_fq_cap_bps(fields) for fields in queues]
    return {
        "kind": _string(root.get(_TCA_KIND)),
        "queues": sorted(kinds - {""})[:_MOST_QUEUE_KINDS],
        "rate": _tbf_rate_bps(root),
        "stream-rate": max(caps) if all(caps) else None,
    }


def _options(qdisc: Attributes, kind: str) -> Attributes:
    return _unpack(qdisc.get(_TCA_OPTIONS, b"")) if _string(qdisc.get(_TCA_KIND)) == kind else {}


def _tbf_rate_bps(qdisc: Attributes) -> float | None:
    options = _options(qdisc, "tbf")
    rate = options.get(_TCA_TBF_RATE64) or options.get(_TCA_TBF_PARMS, b"")[_TBF_RATE_FIELD]
    return 8.0 * (_number(rate) or 0) or None


def _fq_cap_bps(qdisc: Attributes) -> float:
    """fq's maxrate, or 0."""
    bytes_per_s = _number(_options(qdisc, "fq").get(_TCA_FQ_FLOW_MAX_RATE)) or 0
    return 0.0 if bytes_per_s == _FQ_UNLIMITED else 8.0 * bytes_per_s


def _route(target: Address, source_bits: int, flags: int, selectors: bytes) -> Route | None:
    family = socket.AF_INET if target.version == 4 else socket.AF_INET6
    header = _RTMSG.pack(family, target.max_prefixlen, source_bits, 0, flags)
    for reply in _ask(_RTM_GETROUTE, header + _pack(_RTA_DST, target.packed) + selectors):
        fields = _unpack(reply[_RTMSG.size :])
        metrics = _unpack(fields.get(_RTA_METRICS, b""))
        if index := _number(fields.get(_RTA_OIF)):
            _, _, _, route_type, _ = _RTMSG.unpack_from(reply)
            return Route(
                link_index=index,
                is_local=route_type == _RTN_LOCAL,
                mtu=_number(metrics.get(_RTAX_MTU)),
                congestion=_string(metrics.get(_RTAX_CC_ALGO)),
            )
    return None


def _ask(message_type: int, request: bytes, flags: int = 0) -> list[bytes]:
    """The bodies of the kernel's replies; none if it refuses."""
    header = _HEADER.pack(_HEADER.size + len(request), message_type, _NLM_F_REQUEST | flags, 1, 0)
    replies: list[bytes] = []
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as channel:
            channel.settimeout(_TIMEOUT_S)
            channel.send(header + request)
            while True:
                for reply_type, body in _records(channel.recv(1 << 16), _HEADER):
                    if reply_type == _NLMSG_ERROR:
                        return []
                    if reply_type == _NLMSG_DONE:
                        return replies
                    replies.append(body)
                if not flags & _NLM_F_DUMP:
                    return replies
    except OSError:
        return []


def _records(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Messages and attributes share one framing: a length, a type, and padding to four bytes."""
    offset = 0
    while offset + header.size <= len(data):
        length, record_type = header.unpack_from(data, offset)[:2]
        if length < header.size:
            return
        yield record_type, data[offset + header.size : offset + length]
        offset += length + -length % 4


def _unpack(data: bytes) -> Attributes:
    return {key & _NLA_TYPE_MASK: value for key, value in _records(data, _ATTRIBUTE)}


def _pack(key: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), key) + value + bytes(-len(value) % 4)


def _string(value: bytes | None) -> str | None:
    return os.fsdecode(value.partition(b"\0")[0]) if value else None


def _number(value: bytes | None) -> int | None:
    return int.from_bytes(value, sys.byteorder) if value else None
