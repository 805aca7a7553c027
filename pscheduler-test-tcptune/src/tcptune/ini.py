"""Site settings files: INI, as editors on any system save it."""

from __future__ import annotations

import codecs
import configparser
import os
from pathlib import Path

from tcptune.errors import UserError, quoted

LARGEST_FILE_BYTES = 1 << 20

Sections = dict[str, dict[str, str]]


def read_text(path: Path) -> str:
    """A small text file, without its byte-order mark and with plain line ends."""
    try:
        with path.open("rb") as file:
            raw = file.read(LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(
            f"Cannot read {path} ({error.strerror}); check its name and permissions."
        ) from None
    if len(raw) > LARGEST_FILE_BYTES:
        raise UserError(f"{path} is larger than 1 MiB; check that it is the right file.")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def settings_path(variable: str, default: str) -> Path | None:
    """The file that `variable` names, else the default one if it exists."""
    named = os.environ.get(variable)
    if named:
        return Path(named)
    return Path(default) if os.path.lexists(default) else None


def read_ini(path: Path) -> Sections:
    """The file's sections. Names are in lower case, and keys use hyphens."""
    # Indentation would otherwise join a line to the value above it.
    lines = [line.strip() for line in read_text(path).split("\n")]
    parser = configparser.ConfigParser(
        interpolation=None, inline_comment_prefixes=("#", ";"), default_section="\n"
    )
    parser.optionxform = _plain_key  # type: ignore[assignment]
    try:
        parser.read_file(lines)
    except configparser.Error as error:
        raise UserError(f"{path}, {_describe(error)}.") from None

    sections: Sections = {}
    for name in parser.sections():
        plain_name = " ".join(name.lower().split())
        if plain_name in sections:
            raise UserError(f"{path} has the section {quoted(name)} twice; merge the two.")
        sections[plain_name] = {key: _unquote(value) for key, value in parser.items(name)}
    return sections


def parse_switch(text: str) -> bool:
    """Read yes/no, on/off, true/false or 1/0."""
    state = configparser.ConfigParser.BOOLEAN_STATES.get(text.strip().lower())
    if state is None:
        raise UserError(f"{quoted(text)} is neither yes nor no; write one of the two.")
    return state


def _plain_key(key: str) -> str:
    return "-".join(key.lower().replace("_", " ").split())


def _unquote(value: str) -> str:
    is_quoted = len(value) >= 2 and value[0] == value[-1] and value[0] in "\"'"
    return value[1:-1] if is_quoted else value


def _describe(error: configparser.Error) -> str:
    """Say where and what, without the line's text, which may hold a credential."""
    if isinstance(error, configparser.MissingSectionHeaderError):
        return f"line {error.lineno}: a setting comes before any [section]; add the section line"
    if isinstance(error, configparser.ParsingError):
        return f"line {error.errors[0][0]}: not a setting; write it as name = value"
    return f"line {getattr(error, 'lineno', '?')}: this name is given twice; remove one"
