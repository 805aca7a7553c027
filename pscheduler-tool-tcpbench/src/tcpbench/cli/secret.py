"""The shared secret of `serve` and `run`. It is never an argument, which any user could see."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from tcptune.arguments import Parser
from tcptune.errors import UserError
from tcptune.ini import read_text

VARIABLE = "TCPBENCH_SECRET"
#: What both ends use with --no-secret.
OPEN_SECRET = ""


def add_secret_flags(parser: Parser) -> None:
    group = parser.add_argument_group(f"shared secret (default: the variable {VARIABLE})")
    choice = group.add_mutually_exclusive_group()
    choice.add_argument("--secret-file", type=Path, metavar="FILE", help="read it from a file")
    choice.add_argument("--no-secret", action="store_true", help="anyone may test against `serve`")


def given_secret(arguments: argparse.Namespace) -> str | None:
    """None if the user named no secret and did not say --no-secret."""
    # Taken out, so that no child process inherits it.
    inherited = os.environ.pop(VARIABLE, "").strip()
    if arguments.no_secret:
        return OPEN_SECRET
    if arguments.secret_file is None:
        try:
            return os.fsencode(inherited).decode() or None
        except UnicodeError:
            raise UserError(f"{VARIABLE} is not UTF-8; use letters and digits.") from None
    secret = read_text(arguments.secret_file).strip()
    if not secret:
        raise UserError(f"{arguments.secret_file} is empty; put the shared secret in it.")
    return secret
