"""A figure with its 95% interval, on the log scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

CONFIDENCE = 0.95
_WIDEST = 10
"""An interval that reaches further than this factor says nothing, and is left out."""
Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Estimate:
    """Where there is no interval, as without two prompts or two launches, the other fields are NaN."""

    value: float
    error: float = math.nan
    """This is the standard error of the ratio's logarithm."""
    freedom: float = math.nan
    prompt_error: float = 0.0
    """This part of the error comes from the choice of prompts, and no further launch on them reduces it."""
    below: float = 0.0
    above: float = 0.0
    """The interval reaches this much further on the log scale, for what was never measured. It may be infinite."""

    def __mul__(self, factor: float) -> "Estimate":
        return replace(self, value=self.value * factor)

    @property
    def inverse(self) -> "Estimate":
        return replace(self, value=1 / self.value, below=self.above, above=self.below)

    def over(self, other: "Estimate") -> "Estimate":
        """The two must be independent."""
        ratio = self.scaled(1 / other.value, other.error**2, other.freedom)
        return replace(ratio, below=self.below + other.above, above=self.above + other.below)

    @property
    def low(self) -> float:
        return self.value / self._margin * math.exp(-self.below)

    @property
    def high(self) -> float:
        return self.value * self._margin * math.exp(self.above)

    @property
    def _margin(self) -> float:
        return math.exp(stdtrit(self.freedom, (1 + CONFIDENCE) / 2) * self.error)

    def scaled(self, factor: float, variance: float, freedom: float) -> "Estimate":
        """Multiply by a factor whose logarithm has this variance."""
        parts = [(self.error**2, self.freedom), (variance, freedom)]
        return replace(
            joined(self.value * factor, parts), prompt_error=self.prompt_error, below=self.below, above=self.above
        )

    def p_above(self, bound: float) -> float:
        """Return the one-sided p-value of the claim that the true figure is above the bound."""
        if math.isnan(self.error):
            return 1.0
        # The floor keeps a difference that is only rounding from being certain.
        return float(stdtr(self.freedom, (self.below - math.log(self.value / bound)) / max(self.error, 1e-9)))


def joined(value: float, parts: Sequence[tuple[float, float]], counted_twice: float = 0.0) -> Estimate:
    """Each part is a variance of the value's logarithm, with its degrees of freedom."""
    error, freedom = math.sqrt(max(sum(part for part, _ in parts) - counted_twice, 0.0)), _freedom(parts)
    says_something = stdtrit(freedom, (1 + CONFIDENCE) / 2) * error < math.log(_WIDEST)
    return Estimate(value, error, freedom) if says_something else Estimate(value)


def _freedom(parts: Sequence[tuple[float, float]]) -> float:
    """Return Welch and Satterthwaite's degrees of freedom for a sum of variances."""
    spread = sum(part**2 / freedom for part, freedom in parts)
    return sum(part for part, _ in parts) ** 2 / spread if spread else max(freedom for _, freedom in parts)
