"""The kinds of value that an option can have: how each is typed, checked and described."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from tcptune import Json, units
from tcptune.errors import UserError, quoted


class Kind:
    """`parse` turns a command-line word into a spec value, and `spell` turns it back."""

    metavar = ""

    def parse(self, word: str) -> Any:
        raise NotImplementedError

    def spell(self, value: Any) -> str:
        return str(value)

    def check(self, value: object) -> Any:
        """The value in the form that a plan uses. Raises UserError if it is not valid."""
        raise NotImplementedError

    def schema(self) -> Json:
        raise NotImplementedError


class Switch(Kind):
    def check(self, value: object) -> bool:
        if not isinstance(value, bool):
            raise UserError(f"{quoted(value)} is not a boolean; write true or false, unquoted.")
        return value

    def schema(self) -> Json:
        return {"type": "boolean"}


class Text(Kind):
    def __init__(self, metavar: str, pattern: str, meaning: str) -> None:
        self.metavar = metavar
        self._pattern = pattern
        self._meaning = meaning

    def parse(self, word: str) -> str:
        return word.strip()

    def check(self, value: object) -> str:
        if not isinstance(value, str) or not re.fullmatch(self._pattern, value):
            raise UserError(f"{quoted(value)} is not valid; give {self._meaning}.")
        return value

    def schema(self) -> Json:
        return {"type": "string", "pattern": f"^(?:{self._pattern})$"}


class Address(Text):
    def parse(self, word: str) -> str:
        """An IPv6 address is often pasted with its URL brackets."""
        bracketed = re.fullmatch(r"\[(.*)\]", word.strip())
        return bracketed[1] if bracketed else word.strip()


class Keyword(Text):
    """A name that the kernel knows in lower case."""

    def check(self, value: object) -> str:
        return super().check(value).lower()


class Choice(Keyword):
    def __init__(self, *names: str) -> None:
        super().__init__("NAME", "|".join(names), "one of " + ", ".join(names))

    def parse(self, word: str) -> str:
        return word.strip().lower().replace("_", "-")

    def schema(self) -> Json:
        return {"enum": self._pattern.split("|")}


class Integer(Kind):
    metavar = "N"

    def __init__(self, lowest: int, highest: int, beyond: str = "") -> None:
        self._lowest = lowest
        self._highest = highest
        self._beyond = beyond

    def parse(self, word: str) -> int:
        cleaned = word.strip().lower()
        if not re.fullmatch(r"[+-]?[0-9]{1,20}|0x[0-9a-f]{1,16}", cleaned):
            raise UserError(f"{quoted(word)} is not a whole number; give {self._range()}.")
        return int(cleaned, 16 if cleaned.startswith("0x") else 10)

    def check(self, value: object) -> int:
        # pScheduler's own command line turns 12.5g into a float.
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, bool) or not isinstance(value, int):
            raise UserError(
                f"{quoted(value)} is not a whole number; give a plain one, unquoted, "
                f"from {self._lowest} to {self._highest}."
            )
        if not self._lowest <= value <= self._highest:
            why = f" ({self._beyond})" if self._beyond and value > self._highest else ""
            raise UserError(f"{quoted(value)} is out of range; give {self._range()}{why}.")
        return value

    def schema(self) -> Json:
        return {"type": "integer", "minimum": self._lowest, "maximum": self._highest}

    def _range(self) -> str:
        return f"a value from {self.spell(self._lowest)} to {self.spell(self._highest)}"


class Quantity(Integer):
    """A size or a rate, which may be typed with a prefix and a unit."""

    def __init__(
        self, metavar: str, parse: Callable[[str], int], lowest: int, highest: int, beyond: str = ""
    ) -> None:
        super().__init__(lowest, highest, beyond)
        self.metavar = metavar
        self._parse = parse

    def parse(self, word: str) -> int:
        return self._parse(word)

    def spell(self, value: Any) -> str:
        return units.compact_quantity(int(value))


class CpuList(Kind):
    """A list of CPU numbers in a spec, and `0,2,8-11` on a command line."""

    metavar = "CPUS"
    _MOST = 1024

    def __init__(self, cpu: Integer) -> None:
        self._cpu = cpu

    def parse(self, word: str) -> list[int]:
        cpus: list[int] = []
        for item in re.split(r"[\s,]+", re.sub(r"\s*-\s*", "-", word.strip(" ,[]"))):
            first, _, last = item.partition("-")
            low, high = (self._cpu.check(self._cpu.parse(end)) for end in (first, last or first))
            cpus += range(min(low, high), max(low, high) + 1)
            self.check(cpus)
        return cpus

    def spell(self, value: Any) -> str:
        return ",".join(str(int(cpu)) for cpu in value)

    def check(self, value: object) -> tuple[int, ...]:
        if not isinstance(value, list) or not 0 < len(value) <= self._MOST:
            raise UserError(
                f"{quoted(value)} is not a list of 1 to {self._MOST} CPUs, like [2, 3]."
            )
        return tuple(self._cpu.check(cpu) for cpu in value)

    def schema(self) -> Json:
        return {"type": "array", "items": self._cpu.schema(), "minItems": 1, "maxItems": self._MOST}


class IpVersion(Kind):
    metavar = "4|6"

    def parse(self, word: str) -> int:
        match = re.fullmatch(r"(?:ip)?v?([46])", word.strip().lower())
        return self.check(int(match[1]) if match else word)

    def spell(self, value: Any) -> str:
        return str(int(value))

    def check(self, value: object) -> int:
        if value not in (4, 6):
            raise UserError(f"{quoted(value)} is not an IP version; give the number 4 or 6.")
        return 4 if value == 4 else 6

    def schema(self) -> Json:
        return {"enum": [4, 6]}


class Duration(Kind):
    """ISO 8601 in a spec, and milliseconds in a plan."""

    metavar = "TIME"

    def __init__(self, lowest_s: float, highest_s: float) -> None:
        self._lowest_s = lowest_s
        self._highest_s = highest_s

    def parse(self, word: str, bare_unit: str = "s") -> str:
        seconds = units.parse_seconds(word, bare_unit)
        cleaned = word.strip().upper()
        return cleaned if cleaned.startswith("P") else units.iso_duration(seconds)

    def check(self, value: object) -> float:
        milliseconds = self._seconds(value) * 1000
        if abs(milliseconds - round(milliseconds)) > 1e-6:
            raise UserError(f"{quoted(value)} is too fine; round it to whole milliseconds.")
        return round(milliseconds)

    def schema(self) -> Json:
        return {"type": "string", "pattern": units.ISO_DURATION_PATTERN}

    def _seconds(self, value: object) -> float:
        seconds = units.parse_iso_seconds(value if isinstance(value, str) else quoted(value))
        if not self._lowest_s <= seconds <= self._highest_s:
            lowest, highest = map(units.iso_duration, (self._lowest_s, self._highest_s))
            raise UserError(f"{quoted(value)} is out of range; give {lowest} to {highest}.")
        return seconds


class RoundTrip(Duration):
    """Milliseconds when typed bare, as in the stock test, and seconds in a plan."""

    def parse(self, word: str, bare_unit: str = "ms") -> str:
        return super().parse(word, bare_unit)

    def check(self, value: object) -> float:
        return self._seconds(value)
