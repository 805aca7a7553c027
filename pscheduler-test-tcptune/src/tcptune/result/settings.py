"""Each option as it was asked for and as the kernel applied it, and why the two differ."""

from __future__ import annotations

from typing import Any

from tcptune import Json
from tcptune.plan import End, Trial
from tcptune.result.ends import Measurement
from tcptune.units import GIB, MIB, format_rate, format_size

_TIMESTAMP_OPTION_BYTES = 12
_LARGEST_SPLICE_BYTES = MIB


class EndSettings:
    """`options` goes under the end's name in `settings.json`; `warnings` are for the result."""

    def __init__(
        self, trial: Trial, end: End, own: Measurement, receiver: Measurement | None
    ) -> None:
        self.options: Json = {}
        self.warnings: list[str] = []
        self._trial = trial
        self._host = trial.host(end)
        self._own = own
        if end == trial.sender:
            self._add_buffer("send", trial.send_buffer_bytes, "net.core.wmem_max")
            self._add_sender_options()
        else:
            self._add_buffer("receive", trial.receive_buffer_bytes, "net.core.rmem_max")
            if trial.mss_bytes:
                self._add("mss", trial.mss_bytes, own.applied.get("mss_bytes"))
            self._add("read-rate", trial.read_bps, trial.read_bps)
        self._add("parallel", trial.spec.get("parallel"), len(own.tables), threads=own.threads)
        self._add("no-delay", trial.no_delay, own.applied.get("no_delay"))
        self._add_data_path()
        self._add_ip_options(receiver)
        window_bytes = trial.application_window_bytes
        self._add("application-window", window_bytes, window_bytes)

    def _add(self, name: str, asked: Any, applied: Any, **more: Any) -> None:
        self.options[name] = {"asked": asked, "applied": applied, **more}

    def _note(self, name: str, note: str, *, warn: bool = False) -> None:
        self.options[name]["note"] = note
        if warn:
            self.warnings.append(note)

    def _add_buffer(self, side: str, own_field_bytes: int | None, sysctl: str) -> None:
        name = f"{side}-buffer"
        asked = own_field_bytes or self._trial.window_bytes
        applied = self._own.applied.get(f"{side}_buffer_bytes")
        sizes = [table["buffer_bytes"][-1] for table in self._own.tables if "buffer_bytes" in table]
        self._add(name, asked, applied, start=applied, end=max(sizes, default=None))
        if asked and applied:
            note, is_cut = self._buffer_note(f"{side} buffer", asked, applied, sysctl)
            self._note(name, note, warn=is_cut)
        if self._trial.window_bytes and not own_field_bytes:
            self.options["window-size"] = self.options[name]

    def _buffer_note(self, what: str, asked: int, applied: int, sysctl: str) -> tuple[str, bool]:
        granted, size = applied // 2, format_size(applied)
        if granted > asked:
            return f"The kernel of {self._host} raised the {what} to its minimum, {size}.", False
        if granted == asked:
            return (
                f"The kernel of {self._host} doubled the {what} to {size} for its own overhead; "
                f"{sysctl} is at least the {asked} needed.",
                False,
            )
        if granted >= GIB - 1:
            return (
                f"The {what} of {self._host} was cut to {size}, the most that Linux allows.",
                True,
            )
        return (
            f"The {what} of {self._host} was cut from {format_size(asked)} to "
            f"{format_size(granted)} by {sysctl}, then doubled to {size}; "
            f"to get it all, set {sysctl}={min(asked, GIB)} there.",
            True,
        )

    def _add_sender_options(self) -> None:
        trial, applied = self._trial, self._own.applied
        self._add("congestion", trial.congestion, applied.get("congestion"))
        self._add("bandwidth", trial.write_bps, trial.write_bps)

        pacing_bps = applied.get("pacing_bps")
        self._add("fq-rate", trial.pacing_bps, pacing_bps)
        # The kernel counts whole bytes.
        if trial.pacing_bps and abs((pacing_bps or 0) - trial.pacing_bps) >= 8:
            cap = format_rate(pacing_bps) if pacing_bps else "no cap"
            note = f"The kernel of {self._host} cannot hold this fq-rate, and applied {cap}."
            self._note("fq-rate", note, warn=True)

        # At the end, since the kernel starts lower while the peer's window is small.
        mss = self._own.tables[0]["mss_bytes"][-1]
        self._add("mss", trial.mss_bytes, mss)
        option_bytes = _TIMESTAMP_OPTION_BYTES if applied.get("timestamps") else 0
        if trial.mss_bytes and mss + option_bytes < trial.mss_bytes:
            note = (
                f"{self._host} sent segments of {mss} bytes, not {trial.mss_bytes}: the path's MTU "
                f"({applied.get('path_mtu_bytes')}) or the receiver allows no more."
            )
            self._note("mss", note, warn=True)
        elif trial.mss_bytes and option_bytes:
            self._note("mss", f"TCP timestamps take {option_bytes} bytes of each segment.")
        self.options["mss"]["path-mtu"] = applied.get("path_mtu_bytes")

    def _add_data_path(self) -> None:
        trial, own = self._trial, self._own
        self._add("zero-copy", trial.zero_copy, own.path != "copy", path=own.path)
        if trial.zero_copy is not False and own.path == "copy":
            note = f"The kernel of {self._host} refused the zero-copy path, so data was copied."
            self._note("zero-copy", note, warn=True)
        is_cut = own.path == "splice" and own.call_bytes > _LARGEST_SPLICE_BYTES
        call_bytes = _LARGEST_SPLICE_BYTES if is_cut else own.call_bytes
        self._add("buffer-length", trial.call_bytes, call_bytes)
        if is_cut:
            note = "A zero-copy write holds at most 1 MiB; --no-zero-copy allows more."
            self._note("buffer-length", note)

    def _add_ip_options(self, receiver: Measurement | None) -> None:
        trial, own = self._trial, self._own
        self._add("ip-version", trial.ip_version, own.ip_version)
        self._add("ip-tos", trial.tos, own.applied.get("tos"))
        if trial.tos is not None and trial.tos != own.applied.get("tos"):
            self._note("ip-tos", "The lowest two bits are ECN's, and TCP sets them itself.")
        if trial.flow_label:
            # The kernel has no read-back for a sender's label; what arrives is better proof.
            label = receiver.applied.get("incoming_flow_label") if receiver else None
            self._add("flow-label", trial.flow_label, label)
            if own is receiver and label != trial.flow_label:
                note = f"Packets reached {self._host} with flow label {label}, not the one asked."
                self._note("flow-label", note, warn=True)
