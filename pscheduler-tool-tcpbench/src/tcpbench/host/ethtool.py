"""A card's driver, firmware and offloads, through the ethtool requests that any user may make."""

from __future__ import annotations

import fcntl
import os
import socket
import struct
from array import array

from tcpbench.host.files import label
from tcptune import Json

# From linux/sockios.h and linux/ethtool.h.
_SIOCETHTOOL = 0x8946
_GDRVINFO, _GSTRINGS, _GSSET_INFO, _GFEATURES = 0x03, 0x1B, 0x37, 0x3A
_ETH_SS_FEATURES = 4
_IFREQ_BYTES = 40
_DRVINFO_BYTES = 196
_STRING_BYTES = 32
_FEATURE_BLOCK = struct.Struct("=IIII")

#: The names that `ethtool -K` takes, and the kernel's features behind each.
_OFFLOADS = {
    "rx": ("rx-checksum",),
    "tx": ("tx-checksum-ipv4", "tx-checksum-ip-generic", "tx-checksum-ipv6"),
    "sg": ("tx-scatter-gather",),
    "tso": ("tx-tcp-segmentation", "tx-tcp6-segmentation"),
    "gso": ("tx-generic-segmentation",),
    "gro": ("rx-gro",),
    "lro": ("rx-lro",),
}


def read_driver(name: str) -> Json:
    """`driver`, `driver-version` and `firmware`; empty if the driver does not answer."""
    reply = _ask(name, struct.pack("=I", _GDRVINFO), _DRVINFO_BYTES - 4)
    if reply is None:
        return {}
    driver, version, firmware = _strings(reply, 3)
    # A driver without a version of its own gives the kernel's release, build name and all.
    if os.uname().release.startswith(version):
        version = ""
    return {"driver": label(driver), "driver-version": label(version), "firmware": label(firmware)}


def read_offloads(name: str) -> Json | None:
    """Each offload as `on`, `off`, or `unavailable` if it cannot be turned on."""
    features = _feature_names(name)
    blocks = (len(features) + 31) // 32
    reply = _ask(name, struct.pack("=II", _GFEATURES, blocks), blocks * _FEATURE_BLOCK.size)
    if not features or reply is None:
        return None
    masks = list(_FEATURE_BLOCK.iter_unpack(reply))
    changeable, active = set(), set()
    for bit, feature in enumerate(features):
        changeable_mask, _, active_mask, _ = masks[bit // 32]
        if changeable_mask >> bit % 32 & 1:
            changeable.add(feature)
        if active_mask >> bit % 32 & 1:
            active.add(feature)

    def state(behind: tuple[str, ...]) -> str:
        if active.intersection(behind):
            return "on"
        return "off" if changeable.intersection(behind) else "unavailable"

    return {offload: state(behind) for offload, behind in _OFFLOADS.items()}


def _feature_names(name: str) -> list[str]:
    """In the order of their bits, which differs between kernels."""
    reply = _ask(name, struct.pack("=IIQ", _GSSET_INFO, 0, 1 << _ETH_SS_FEATURES), 4)
    if reply is None:
        return []
    (count,) = struct.unpack("=I", reply)
    reply = _ask(
        name, struct.pack("=III", _GSTRINGS, _ETH_SS_FEATURES, count), count * _STRING_BYTES
    )
    return _strings(reply, count) if count and reply else []


def _strings(data: bytes, count: int) -> list[str]:
    fields = struct.unpack_from(f"{_STRING_BYTES}s" * count, data)
    return [field.partition(b"\0")[0].decode("ascii", errors="replace") for field in fields]


def _ask(name: str, request: bytes, reply_bytes: int) -> bytes | None:
    """What the kernel writes after `request`; None if it refuses."""
    buffer = array("B", request + bytes(reply_bytes))
    ifreq = struct.pack("16sP", os.fsencode(name), buffer.buffer_info()[0])
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            fcntl.ioctl(handle, _SIOCETHTOOL, ifreq.ljust(_IFREQ_BYTES, b"\0"))
    except OSError:
        return None
    return buffer.tobytes()[len(request) :]
