"""Finding JSON objects in text, such as a log of several runs or a terminal's saved output."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

_START = re.compile(r"^[ \t]*(\{|\[\s*[{\]])", re.M)
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


def json_documents(text: str) -> Iterator[Any]:
    """Each value that begins a line; a list gives its items. Raises ValueError for a broken one."""
    position = 0
    while start := _START.search(text, position):
        try:
            document, position = _DECODER.raw_decode(text, start.start(1))
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        yield from document if isinstance(document, list) else [document]
