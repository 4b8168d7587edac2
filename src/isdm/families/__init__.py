"""How one observation depends on its linear predictor."""

from __future__ import annotations

from dataclasses import dataclass

from isdm.arrays import Array
from isdm.families.binomial import Binomial
from isdm.families.density import Density
from isdm.families.links import LINKS, Link
from isdm.families.lognormal import PoissonLognormal
from isdm.families.nbinom2 import NegativeBinomial
from isdm.families.occupancy import Occupancy
from isdm.families.poisson import Poisson

__all__ = ["Density", "Family", "Link", "get_family"]

DENSITIES: dict[str, type[Density]] = {
    "poisson": Poisson,
    "poisson-lognormal": PoissonLognormal,
    "nbinom2": NegativeBinomial,
    "binomial": Binomial,
    "occupancy": Occupancy,
}


@dataclass(frozen=True)
class Family:
    """A distribution and its link."""

    name: str
    link: Link

    def bind(self, y: Array, trials: Array, auxiliary: Array | None = None) -> Density:
        """The log-density of these observations, as a function of the predictor."""
        return DENSITIES[self.name](self.link, y, trials, auxiliary)


def get_family(name: str, link: str | None = None) -> Family:
    """Look a family up by name, with its default link unless one is given."""
    if name not in DENSITIES:
        raise ValueError(f"Unknown family {name!r}. Use 'poisson', 'nbinom2' or 'binomial'.")
    links = DENSITIES[name].links
    if link is not None and link not in links:
        raise ValueError(f"The {name} family has no link {link!r}. Use one of {list(links)}.")
    return Family(name, LINKS[link or links[0]])
