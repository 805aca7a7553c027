"""The table columns and the totals that a UDP test has in place of TCP's."""

from __future__ import annotations

from tcptune import Json
from tcptune.report.section import Item
from tcptune.units import counted, format_rate, format_time

DATAGRAM_HEADER = ("Offered", "Lost", "Loss", "Jitter")


def format_loss(share: float) -> str:
    """Three digits, but a little loss does not read as none, nor a lot as all."""
    if 0.9995 <= share < 1:
        return "over 99.9%"
    return f"{share * 100:.3g}%" if not 0 < share < 1e-6 else "under 0.0001%"


def datagram_cells(span: Json, size_bytes: int) -> tuple[str, ...]:
    """`span` is an interval's or a stream's object."""
    sent, lost, jitter_ms = (span.get(key) for key in ("sent", "lost", "jitter"))
    return (
        "-" if sent is None else format_rate(sent * size_bytes * 8 / (span["end"] - span["start"])),
        "-" if lost is None else f"{lost:,}",
        "-" if lost is None or not sent else format_loss(lost / sent),
        "-" if jitter_ms is None else format_time(jitter_ms / 1000),
    )


def datagram_totals(udp: Json) -> list[Item]:
    lines = []
    if "sent" in udp:
        lines.append(
            f"{format_rate(udp['offered-throughput'])} offered: "
            f"{counted(udp['sent'], 'datagram')} of {udp['datagram-size']} bytes."
        )
    if "lost" in udp:
        lines.append(
            f"{udp['lost']:,} lost ({format_loss(udp['loss'])}), "
            f"{udp['receive-buffer-drops']:,} of them in the receiver's buffer."
        )
    if "jitter" in udp:
        lines.append(
            f"{udp['reordered']:,} reordered, {counted(udp['duplicates'], 'duplicate')}. Jitter "
            f"{format_time(udp['jitter'])}. "
            f"{counted(round(udp['packets-per-second']), 'packet')} per second."
        )
    return list(map(Item, lines))
