"""Where things fall on a plot. The templates draw them."""

import math
from dataclasses import dataclass

LEFT, TOP, BOTTOM = 56, 16, 320  # in SVG units


@dataclass(frozen=True)
class Axis:
    values: list[float]
    start: float
    end: float

    @classmethod
    def over(cls, low: float, high: float, start: float, end: float) -> "Axis":
        """About six round values that take in `low` and `high`."""
        magnitude = 10 ** math.floor(math.log10((high - low) / 6))
        step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= (high - low) / 6)
        return cls([n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)], start, end)

    def __call__(self, value: float) -> float:
        share = (value - self.values[0]) / (self.values[-1] - self.values[0])
        return round(self.start + (self.end - self.start) * share, 1)


def axes(across: tuple[float, float], up: tuple[float, float], right: float) -> tuple[Axis, Axis]:
    return Axis.over(*across, LEFT, right), Axis.over(*up, BOTTOM, TOP)
