"""A model ready to fit, and new data coded the same way."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from isdm.arrays import Array, Index, Mask
from isdm.engine.problem import Block, Component, Problem
from isdm.model.blocks import Structure, assemble
from isdm.model.coefficients import Coefficient
from isdm.model.newdata import read_new
from isdm.model.specification import ECOLOGY
from isdm.model.view import make_views
from isdm.sources import Observations, Source


@dataclass(frozen=True, eq=False)
class Encoded:
    """New data as engine arrays.

    Attributes
    ----------
    block : Block
        Its predictors read the fitted table, and its components the fitted effects. Without a
        response, `y` is zero and `trials` are those of the new rows, or one. A `unit` of
        ``n_units`` or more is new; rows that name no unit each have their own.
    observations : Observations
        The layout. Its ``to_rows`` puts values back in the order of the new table.
    valid : (S, R)
        The cells that were asked for and have finite covariates, for the species that were
        observed: by the named source, if it has terms of its own.
    unseen : tuple of Component
        The components of groups that the fit did not see, whose rows in `block` are zero. They
        act on fresh standard normal effects, one per column of the design and copy of the effect.
    outside : dict of int to (R,)
        By position in ``Problem.effects``, the rows beyond a field's mesh, whose weights are zero.
    extrapolated : (1|S, R)
        Where a covariate of a term is outside the range it was fitted on.
    """

    block: Block
    observations: Observations
    valid: Mask
    unseen: tuple[Component, ...]
    outside: dict[int, Mask]
    extrapolated: Mask

    def cells(self) -> tuple[Index, Index]:
        """The position in the new table, and the species, of each entry that `gather` returns.

        That is every species for each row in turn, unless the rows name theirs. The species is
        -1 for a row that should name one and does not.
        """
        n_rows, n_species = len(self.observations.index), len(self.valid)
        if not self.observations.long:
            return np.repeat(np.arange(n_rows), n_species), np.tile(np.arange(n_species), n_rows)
        species = self.observations.to_rows(np.arange(n_species)[:, None])
        return np.arange(n_rows), np.nan_to_num(species, nan=-1).astype(np.intp)

    def gather(self, values: Array) -> Array:
        """``(S, R)`` or ``(S, V, R)`` values in the order of `cells`, NaN where not `valid`."""
        valid = self.valid if values.ndim == 2 else self.valid[:, None]
        return self.observations.to_rows(np.where(valid, values, np.nan)).ravel()


@dataclass(frozen=True, eq=False)
class Model(Structure):
    """A `Structure` with its data: the `problem` to solve, and what its numbers mean.

    Attributes
    ----------
    problem : Problem
        One block per source, in order. The estimated coefficients are its first parameters.
    observations : dict of str to Observations
        By source, the layout of its block and the way back to the user's rows.
    single_visit : tuple of str
        Occupancy sources in which only a covariate tells detection from occupancy.
    """

    problem: Problem
    observations: dict[str, Observations]
    single_visit: tuple[str, ...]

    @property
    def coefficients(self) -> tuple[Coefficient, ...]:
        """The labels of the user's coefficients, the aliased ones included."""
        return self.fixed.coefficients

    @property
    def to_user(self) -> sparse.csr_array:
        """``to_user @ params`` are the `coefficients`, with zero for an aliased one."""
        matrix = self.fixed.to_user
        shape = (matrix.shape[0], len(self.problem.roles))
        return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), shape=shape)

    @property
    def nobs(self) -> int:
        """Observed cells, counting a site's visits as one."""
        return sum(int(block.observed.sum()) for block in self.problem.blocks)

    def coverage(self) -> pd.DataFrame:
        """Species by source: the total of the response, or NA where it is not covered."""
        totals = {
            name: pd.arrays.IntegerArray(
                data.y.sum(axis=(1, 2), dtype=np.int64),
                ~(data.seen.any(axis=(1, 2)) & data.listed),
            )
            for name, data in self.observations.items()
        }
        return pd.DataFrame(totals, index=pd.Index(self.species, name=self.trait))

    def units_in_common(self) -> pd.DataFrame:
        """Source by source, the units that both hold; its diagonal has each source's own."""
        units = {n: np.unique(o.unit) for n, o in self.observations.items() if o.unit is not None}
        common = [[len(np.intersect1d(a, b)) for b in units.values()] for a in units.values()]
        return pd.DataFrame(common, index=list(units), columns=list(units))

    def shared_slopes(self) -> tuple[str, ...]:
        """The ecology's fixed terms that have one slope for several species."""
        if len(self.species) == 1:
            return ()
        ecology = [c for c in self.coefficients if c.predictor == "ecology" and c.factors.factors]
        crossed = {c.row for c in ecology if set(c.factors.columns) & set(self.attributes)}
        return tuple(dict.fromkeys(c.term for c in ecology if c.row not in crossed))

    def encode(
        self,
        newdata: pd.DataFrame | Source,
        source: str | None = None,
        *,
        exclude: Collection[str] = (),
        response: bool = False,
        area: str | float | None = None,
        area_unit: str | None = None,
    ) -> Encoded:
        """Turn new rows into engine arrays, by the code that built the fitted ones.

        Parameters
        ----------
        newdata : DataFrame or Source
            Held-out points come as a source, since they need their background.
        source : str, optional
            Add this source's own terms, area and detection. Without it, the block is the ecology
            alone: with the table's family for one table, binomial for occupancy on a link other
            than cloglog, and otherwise Poisson.
        exclude : collection of str
            Leave out the terms and offsets that use these columns, which need not be present.
        response : bool
            Read the response as the source did, with visits grouped by site. Missing values and
            absent columns of wide data are cells without a trial. A lone source need not be named.
        area, area_unit
            In place of the source's area. The unit defaults to the source's, else the model's.
        """
        exclude = frozenset([exclude] if isinstance(exclude, str) else exclude)
        if source is None and (self.spec.one_table or (response and len(self.spec.sources) == 1)):
            source = next(iter(self.spec.sources))
        data = read_new(self, newdata, source, exclude, response, (area, area_unit))
        views = make_views(self.encoder, self.parts, source, data, self.attributes, exclude)
        block, unseen, outside = assemble(self, source, *views)
        valid = np.repeat(self.covered[ECOLOGY][:, None], data.n_rows, axis=1)
        for view in views:
            valid &= view.unflatten(view.valid).any(axis=1)
        if any(part.name == source for part in self.parts):
            valid &= self.covered[str(source)][:, None]
        return Encoded(block, views[0].data, valid, unseen, outside, self._beyond_range(data))

    def _beyond_range(self, data: Observations) -> Mask:
        beyond = np.zeros((1, data.n_rows), bool)
        for name, covariate in self.covariates.items():
            values = data.variables[name]
            if covariate.in_terms and isinstance(values, np.ndarray):
                beyond = beyond | (values < covariate.low) | (values > covariate.high)
        return beyond
