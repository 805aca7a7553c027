"""Small files in procfs and sysfs. What cannot be read is None, never an error."""

from __future__ import annotations

import os
import re
from pathlib import Path

_LARGEST_READ_BYTES = 1 << 16
_LONGEST_LABEL = 64
_MOST_DIGITS = 10
_MOST_CPUS = 1 << 14


def read_text(path: Path, limit_bytes: int = _LARGEST_READ_BYTES) -> str | None:
    """The start of the file, without white space around it."""
    try:
        with open(path, "rb") as file:
            return file.read(limit_bytes).decode("ascii", errors="replace").strip()
    except (OSError, ValueError):
        return None


def read_count(path: Path) -> int | None:
    """The file's number. sysfs writes -1 for unknown, so a negative one is None."""
    text = read_text(path, 32) or ""
    return int(text) if text.isdigit() and len(text) <= _MOST_DIGITS else None


def read_sysctl(name: str) -> str | None:
    return read_text(Path("/proc/sys", *name.split(".")))


def read_cpu_list(path: Path) -> set[int]:
    """The numbers in a list such as `0-3,8`; empty if unknown."""
    cpus: set[int] = set()
    for part in (read_text(path) or "").split(","):
        match = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", part)
        if match is None:
            return set()
        cpus.update(range(int(match[1]), min(int(match[2] or match[1]) + 1, _MOST_CPUS)))
    return cpus


def list_names(directory: Path) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except (OSError, ValueError):
        return []


def label(text: str | None) -> str | None:
    """Free text from a driver or the firmware, made short and safe to print."""
    printable = re.sub(r"[^ -~]", " ", text or "")
    return " ".join(printable.split())[:_LONGEST_LABEL] or None
