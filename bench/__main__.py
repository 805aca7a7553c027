"""Runs the benchmarks that are named, or all of them."""

import sys
from importlib import import_module
from pathlib import Path

from tcptune.errors import UserError


def main() -> int:
    files = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    known = [file.stem for file in files if "\ndef main() -> bool:" in file.read_text()]
    chosen = [name for word in sys.argv[1:] for name in word.split(",")] or known
    for name in set(chosen) - set(known):
        raise UserError(f"There is no benchmark {name!r}; choose from {', '.join(known)}.")
    missed = []
    for name in chosen:
        print(f"\n## {name}\n", flush=True)
        if not import_module(f"bench.{name}").main():
            missed.append(name)
    print(f"\nTargets missed in: {', '.join(missed)}" if missed else "\nAll targets met.")
    return 1 if missed else 0


try:
    sys.exit(main())
except UserError as error:
    sys.exit(str(error))
