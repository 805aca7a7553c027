"""Prints the licences of the Rust crates in the native programs, which must ship with them."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

_MANIFEST = Path(__file__).parents[1] / "pscheduler-tool-tcpbench/engine/Cargo.toml"
_LICENCE_FILE = re.compile("licen[cs]e|copying|copyright|notice", re.IGNORECASE)


def _third_party_crates() -> list[dict[str, Any]]:
    """Those for this platform, which are the ones that a build has fetched."""
    compiler = subprocess.check_output(["rustc", "-vV"], text=True)
    platform = re.findall(r"^host: (.*)", compiler, re.MULTILINE)[0]
    argv = ["cargo", "metadata", "--quiet", "--locked", "--format-version=1"]
    argv += ["--filter-platform", platform, "--manifest-path", str(_MANIFEST)]
    return [one for one in json.loads(subprocess.check_output(argv))["packages"] if one["source"]]


def main() -> None:
    # Many crates carry the same text, which then stands once.
    holders: dict[str, list[str]] = {}
    for crate in _third_party_crates():
        name = f"{crate['name']} {crate['version']} ({crate['license']})"
        folder = Path(crate["manifest_path"]).parent
        files = sorted(file for file in folder.iterdir() if _LICENCE_FILE.match(file.name))
        if not files:
            sys.exit(f"{name} has no licence file in {folder}; find its text before packaging it.")
        for file in files:
            holders.setdefault(file.read_text("utf-8").strip(), []).append(f"{name}: {file.name}")
    for text, names in holders.items():
        section = "\n".join(["=" * 79, *names, "", text, "", ""])
        sys.stdout.buffer.write(section.encode())


if __name__ == "__main__":
    main()
