"""The parts of a formatted result, as plain strings that text and HTML can both show."""

from __future__ import annotations

from typing import NamedTuple


class Table(NamedTuple):
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    #: How many columns, from the first, hold words and not figures.
    word_columns: int = 1


class Item(NamedTuple):
    text: str
    #: Lines to copy, which must not be wrapped.
    code: tuple[str, ...] = ()


class Section(NamedTuple):
    title: str
    table: Table | None = None
    items: tuple[Item, ...] = ()
