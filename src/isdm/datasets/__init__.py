"""Simulated data with known answers.

`wetland` and `two_sources` return fixed tables. Each `simulate_*` function draws new ones, and
returns them followed by the `Truth` that made them.
"""

from isdm.datasets.community import simulate_community
from isdm.datasets.integrated import simulate_two_sources, two_sources
from isdm.datasets.truth import Truth
from isdm.datasets.wetlands import simulate_wetland, wetland, wetland_truth

__all__ = [
    "Truth",
    "simulate_community",
    "simulate_two_sources",
    "simulate_wetland",
    "two_sources",
    "wetland",
    "wetland_truth",
]
