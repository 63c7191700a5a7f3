"""Amounts with units, as flags and job files give them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

_NUMBER = r"([0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+) ?"
_FORM = re.compile(rf"{_NUMBER}([a-z]*)")


@dataclass(frozen=True, slots=True)
class Quantity:
    """A number with a unit, in either case."""

    units: Mapping[str, float]
    examples: str
    may_be_zero: bool = False

    @property
    def pattern(self) -> str:
        """Of the texts that `parse` takes, for a JSON Schema, which cannot ignore case."""
        units = "|".join("".join(f"[{letter}{letter.upper()}]" for letter in unit) for unit in self.units)
        return f"^{'' if self.may_be_zero else '(?=.*[1-9])'}{_NUMBER}({units})$"

    def parse(self, value: object) -> float:
        parts = _FORM.fullmatch(str(value).lower())
        if not parts or parts[2] not in self.units or not (float(parts[1]) or self.may_be_zero):
            above = "" if self.may_be_zero else " above 0"
            raise ValueError(f"{value!r} is not an amount{above}, such as {self.examples}")
        return round(float(parts[1]) * self.units[parts[2]], 12)


_GIBIBYTES = {"k": 2**-20, "m": 2**-10, "g": 1, "t": 2**10}

CPU = Quantity({"": 1, "m": 0.001}, "2, 0.5 or 500m")
MEMORY = Quantity(
    {unit + ending: size for unit, size in _GIBIBYTES.items() for ending in ("", "i", "b", "ib")}, "512Mi or 2Gi"
)
SECONDS = Quantity({"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}, "90s, 10m or 2h")
SECONDS_OR_ZERO = Quantity(SECONDS.units, "0, 30s or 2m", may_be_zero=True)
