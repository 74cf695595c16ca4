"""One measured value, and the bound that it must keep."""

import math
from typing import NamedTuple


class Figure(NamedTuple):
    text: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None

    def cells(self) -> str:
        return f"{self.text} | {self.result()} | {self._must()} | {self._met()}"

    def result(self) -> str:
        return "not in time" if self.value == math.inf else number(self.value) + self.unit

    def _must(self) -> str:
        if self.at_least is not None:
            return f"at least {number(self.at_least)}{self.unit}"
        if self.at_most is not None:
            return f"at most {number(self.at_most)}{self.unit}"
        return ""

    def _met(self) -> str:
        if self.at_least is not None:
            return met(self.value >= self.at_least)
        if self.at_most is not None:
            return met(self.value <= self.at_most)
        return ""


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def met(kept: bool) -> str:
    return "yes" if kept else "**no**"
