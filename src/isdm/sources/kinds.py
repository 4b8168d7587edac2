"""The ways in which a table can observe intensity."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import pandas as pd

from isdm.errors import DataError, FormulaError
from isdm.families import Family, get_family
from isdm.sources.columns import snapshot

SQUARE_METRES = {"m2": 1.0, "ha": 1e4, "km2": 1e6}


def check_choice(keyword: str, value: Any, choices: Collection[str]) -> None:
    if value not in list(choices):
        raise FormulaError(f"{keyword} must be one of {list(choices)}, not {value!r}.")


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """What all sources have. `data` is a snapshot, which later edits of the table do not reach.

    Parameters
    ----------
    data : DataFrame or GeoDataFrame
        The response, with the covariates of the ecology and of the source's own formulas.
    response : str or list of str
        One column (long data, or one species), or a column per species (wide data).
    area : str or float, optional
        Each row's area. Without it, intensity is per plot.
    area_unit : {"m2", "ha", "km2"}, optional
    trait : str, optional
        The species column, if this table names it otherwise than the model does.
    lonlat : bool, optional
        Whether the coordinates are degrees. A GeoDataFrame's CRS sets it.
    """

    data: pd.DataFrame
    response: str | Sequence[Any] | None
    _: KW_ONLY
    area: str | float | None = None
    area_unit: str | None = None
    trait: str | None = None
    lonlat: bool | None = None

    is_survey: ClassVar[bool] = True
    """Whether absences are recorded, so that the source can anchor absolute intensity."""

    def __post_init__(self) -> None:
        self._keep("data")
        if self.response is not None and not isinstance(self.response, str):
            if not pd.api.types.is_list_like(self.response) or hasattr(self.response, "iloc"):
                raise DataError(
                    "response must be a column's name, or a list of such names, not "
                    f"{type(self.response).__name__}."
                )
            object.__setattr__(self, "response", tuple(pd.Index(list(self.response)).tolist()))
        if self.area_unit is not None:
            check_choice("area_unit", self.area_unit, SQUARE_METRES)
            if self.area is None:
                raise DataError("area_unit is given without an area. Add area=.")
        self.likelihood()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.data):,} rows, response={self.response!r})"

    def likelihood(self) -> Family:
        """The family of this source's observations."""
        raise NotImplementedError

    def option(self, name: str) -> Any:
        """A keyword that only some kinds of source take, such as ``"trials"``; else None."""
        return getattr(self, name, None)

    def _keep(self, field: str) -> None:
        table, lonlat = snapshot(getattr(self, field))
        object.__setattr__(self, field, table)
        object.__setattr__(self, "lonlat", lonlat or self.lonlat)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Counted(Source):
    family: str = "poisson"
    dispersion: str = "trait"

    def likelihood(self) -> Family:
        check_choice("family", self.family, ["poisson", "nbinom2"])
        check_choice("dispersion", self.dispersion, ["trait", "shared"])
        return get_family(self.family)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OneTable(_Counted):
    """The table of a one-table fit. A `response` of None is the formula's left side."""

    link: str | None = None
    trials: str | int | None = None

    def likelihood(self) -> Family:
        check_choice("family", self.family, ["poisson", "nbinom2", "binomial"])
        if self.family == "binomial":
            return get_family("binomial", self.link or "logit")
        if self.trials is not None or self.link not in (None, "log"):
            raise FormulaError(f"link and trials are for family='binomial', not {self.family!r}.")
        return super().likelihood()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PresenceOnly(_Counted):
    """Opportunistic records per cell, with mean ``area * intensity * exp(bias)``.

    Parameters
    ----------
    data, response, area, area_unit, trait
        As for every `Source`. Cells without records are rows too, with a zero. The "area"
        of a `Grid`'s table brings its own unit.
    bias : str, optional
        A one-sided formula for recording effort. Its intercept is one per species.
    family : {"poisson", "nbinom2"}
        Use nbinom2 for clumped records.
    dispersion : {"trait", "shared"}
        Whether nbinom2 has a size per species.

    Examples
    --------
    >>> cells = pd.DataFrame({"records": [0, 3], "access": [-1.0, 1.0]})
    >>> PresenceOnly(cells, "records", area=4, area_unit="km2", bias="~ access")
    PresenceOnly(2 rows, response='records')
    """

    bias: str | None = None
    is_survey: ClassVar[bool] = False

    def __post_init__(self) -> None:
        # Only records do this: were the column overwritten, a survey would give wrong totals.
        cells = self.data if self.option("background") is None else self.option("background")
        if self.area_unit is None and isinstance(self.area, str) and self.area == "area":
            object.__setattr__(self, "area_unit", getattr(cells, "attrs", {}).get("area_unit"))
        super().__post_init__()

    @staticmethod
    def from_points(
        records: pd.DataFrame,
        background: pd.DataFrame,
        *,
        area: str | float | None = None,
        bias: str | None = None,
        coords: Sequence[str] | None = None,
        area_unit: str | None = None,
        trait: str | None = None,
        lonlat: bool | None = None,
    ) -> PresencePoints:
        """The same process from one row per record, integrated over `background`.

        Parameters
        ----------
        records, background : DataFrame
            Both hold the covariates. Only `records` names species.
        area : str or float, optional
            Each background row's share of the region.
        coords : pair of str, default ("x", "y")
            A record takes its unit, groups and place in a field from the nearest background row.
        bias, area_unit, trait, lonlat
            As for `PresenceOnly`.

        Examples
        --------
        >>> background = pd.DataFrame({"x": [0, 1, 2], "y": 0, "env": [0.1, 0.5, 0.9]})
        >>> PresenceOnly.from_points(background.tail(1), background, area=1)
        PresencePoints(1 records, 3 background rows)
        """
        return PresencePoints(
            records,
            None,
            background=background,
            area=area,
            bias=bias,
            coords=coords,
            area_unit=area_unit,
            trait=trait,
            lonlat=lonlat,
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PresencePoints(PresenceOnly):
    """What `PresenceOnly.from_points` returns. `data` holds the records."""

    background: pd.DataFrame
    coords: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep("background")
        if self.coords is not None:
            if isinstance(self.coords, str) or len(self.coords) != 2:
                raise DataError(f"coords must name two columns, as in ('x', 'y'): {self.coords!r}.")
            object.__setattr__(self, "coords", tuple(self.coords))

    def __repr__(self) -> str:
        sizes = f"{len(self.data):,} records, {len(self.background):,} background rows"
        return f"{type(self).__name__}({sizes})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Counts(_Counted):
    """A survey of individuals, with mean ``area * intensity``.

    Parameters
    ----------
    data, response, area, area_unit, trait
        As for every `Source`.
    effects : str, optional
        A one-sided formula for how this survey departs from the ecology. It gives a level of its
        own to each species that an earlier survey anchors.
    family, dispersion
        As for `PresenceOnly`.

    Examples
    --------
    >>> Counts(pd.DataFrame({"rail": [0, 3], "wren": [2, 1]}), ["rail", "wren"], area=0.5)
    Counts(2 rows, response=('rail', 'wren'))
    """

    effects: str | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PresenceAbsence(Source):
    """A survey in which a species is present with probability ``1 - exp(-area * intensity)``.

    Parameters
    ----------
    data, response, area, area_unit, trait
        As for every `Source`.
    trials : str or int, optional
        The number of plots behind each row, each of size `area`.
    effects : str, optional
        As for `Counts`.

    Examples
    --------
    >>> PresenceAbsence(pd.DataFrame({"seen": [True, False]}), "seen", area=400, area_unit="m2")
    PresenceAbsence(2 rows, response='seen')
    """

    trials: str | int | None = None
    effects: str | None = None

    def likelihood(self) -> Family:
        return get_family("binomial", "cloglog")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Occupancy(Source):
    """Repeated visits to sites, each occupied with probability ``1 - exp(-area * intensity)``.

    Parameters
    ----------
    data, response, area, area_unit, trait
        As for every `Source`.
    site : str, optional
        With one row per visit, the column that names the site.
    trials : str or int, optional
        With one row per site, the number of visits.
    detection : str, optional
        A one-sided formula for the logit of detection. Its intercept is one per species.
    state_link : {"cloglog", "logit", "probit"}
        Only cloglog ties occupancy to intensity, so the others are for a lone source.
    effects : str, optional
        As for `Counts`.

    Examples
    --------
    >>> visits = pd.DataFrame({"site": [1, 1, 2, 2], "seen": [0, 1, 0, 0], "day": [3, 9, 4, 8]})
    >>> Occupancy(visits, "seen", site="site", detection="~ day")
    Occupancy(4 rows, response='seen')
    """

    site: str | None = None
    trials: str | int | None = None
    detection: str | None = None
    state_link: str = "cloglog"
    effects: str | None = None

    def likelihood(self) -> Family:
        return get_family("occupancy", self.state_link)
