"""The arithmetic of the stats document."""

import math

_Z = 1.96


def success_rate(successes: int, runs: int) -> float:
    return successes / runs if runs else 0.0


def wilson_lower_bound(successes: int, runs: int) -> float:
    """The low end of the rate's 95% interval, so that 2 of 2 ranks below 90 of 100."""
    if not successes:  # Exactly zero, which rounding would miss on either side.
        return 0.0
    rate = successes / runs
    margin = _Z * math.sqrt(rate * (1 - rate) / runs + _Z**2 / (4 * runs**2))
    return (rate + _Z**2 / (2 * runs) - margin) / (1 + _Z**2 / runs)
