"""The outcome of the conflict test, as a table and in words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from importlib import import_module
from typing import Any

import pandas as pd

from isdm.display import verbatim, wrapped

COLUMNS = [
    "source_a", "source_b", "trait", "term", "estimate_a", "estimate_b", "joint", "difference",
    "p_value", "p_adjusted", "status",
]  # fmt: skip
TESTED = "tested"
DEPARTURE = "departure"
LEVEL = 0.05
MOST_NAMED = 5
MOST_PRINTED = 30


@dataclass(frozen=True, eq=False, repr=False)
class Conflict:
    """How far each pair of sources disagrees about each shared slope.

    Attributes
    ----------
    table : DataFrame
        One row per pair of sources, species and term. `trait` is missing for a slope that species
        share. `status` is "tested"; or "departure" where the model already lets the slope differ,
        so that there is nothing to test; or says why a source cannot estimate the slope alone.
    null : DataFrame
        The differences in data simulated from the joint fit: a column for each tested row of
        `table`, named by its index, and a row for each replicate. No rows for "wald".
    method : {"bootstrap", "wald"}
    n_failed : int
        Replicates whose refit failed, which are not in `null`.
    surveys : tuple of str
        The sources that record absences.
    """

    table: pd.DataFrame
    null: pd.DataFrame
    method: str
    n_failed: int
    surveys: tuple[str, ...]

    @property
    def p_value(self) -> float:
        """For all the tested rows together; NaN if there are none."""
        return float(self.table["p_adjusted"].min())

    @property
    def disagreements(self) -> pd.DataFrame:
        """The rows whose adjusted p-value is at most 0.05, the clearest first."""
        return self.table[self.table["p_adjusted"] <= LEVEL].sort_values("p_adjusted")

    def plot(self) -> Any:
        """The estimates by source, and the bootstrap null with the observed gap."""
        return import_module("isdm.plot.conflict").plot_conflict(self)

    def findings(self) -> list[str]:
        """Which sources disagree, and about what."""
        found = self.disagreements
        lines = [
            f"{row.source_a!r} and {row.source_b!r} disagree about {row.term}"
            f"{'' if pd.isna(row.trait) else f' for {row.trait}'}: {row.estimate_a:.3g} against "
            f"{row.estimate_b:.3g} (adjusted p = {row.p_adjusted:.2g}). The joint fit reports "
            f"{row.joint:.3g}."
            for row in found.head(MOST_NAMED).itertuples()
        ]
        if len(found) > MOST_NAMED:
            lines.append(f"{len(found) - MOST_NAMED} more disagreements are in .disagreements.")
        return lines

    def advice(self) -> str:
        """What to try about the `disagreements`."""
        found = self.disagreements
        involved = dict.fromkeys(found[["source_a", "source_b"]].to_numpy().ravel())
        records = [name for name in involved if name not in self.surveys]
        terms = " + ".join(dict.fromkeys(term.split("[")[0] for term in found["term"]))
        if not records:
            return (
                "Look for a difference in method, season or region between the surveys, and add it "
                "to effects=. Failing that, let the slopes of the less trusted survey depart: "
                f'effects="~ pooled({terms})".'
            )
        return (
            f"Recording effort in {' and '.join(map(repr, records))} may follow the environment. "
            "First add any missing covariate of effort, such as access, to bias=. Failing that, "
            f'let the records\' slopes depart: bias="~ pooled({terms}) + spatial(x, y)". Then '
            "compare the models with cross_validate()."
        )

    def __repr__(self) -> str:
        words = "\n".join(map(wrapped, self._paragraphs()))
        table = self.table.to_string(
            index=False, float_format="{:.3g}".format, na_rep="", max_rows=MOST_PRINTED
        )
        return f"{words}\n\n{table}"

    def _repr_html_(self) -> str:
        words = "".join(f"<p>{escape(line)}</p>" for line in self._paragraphs())
        return verbatim(words + self.table.to_html(na_rep="", max_rows=MOST_PRINTED))

    def _paragraphs(self) -> Iterator[str]:
        status = self.table["status"]
        how = f"bootstrap, {len(self.null)} refits, {self.n_failed} failed"
        if pd.isna(self.p_value):
            yield "Conflict between sources: no slope could be tested."
        else:
            how = "Wald" if self.method == "wald" else how
            yield f"Conflict between sources ({how}): p = {self.p_value:.2g}."
        if len(self.disagreements):
            yield from [*self.findings(), self.advice()]
        elif 0 < len(self.null) < 1 / LEVEL - 1:
            yield "That is too few refits to show any disagreement. Raise n_boot."
        elif self.p_value > LEVEL:
            yield "No evidence that the sources disagree. A bias that they share would not show."
        if (status == DEPARTURE).any():
            yield (
                f"Rows marked {DEPARTURE!r} are slopes that the model already lets differ by "
                "source. Their difference is the estimated departure, and needs no test."
            )
        if untested := (~status.isin([TESTED, DEPARTURE])).sum():
            yield f"Not tested, since a source cannot estimate the slope alone: {untested} row(s)."
