"""What the user asked for, and its formulas sorted into the parts of a model."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd

from isdm.errors import DataError, FormulaError
from isdm.formula import INTERCEPT, Formula, Functions, Term, parse
from isdm.sources import Occupancy, OneTable, PresencePoints, Source
from isdm.sources.columns import snapshot

ECOLOGY = "ecology"
PredictorName = Literal["ecology", "observation", "detection"]


@dataclass(frozen=True, eq=False)
class Specification:
    """Everything from which `build_model` makes a model. Change one with `dataclasses.replace`.

    Attributes
    ----------
    formula : str
        The ecology.
    sources : mapping of str to Source
        A one-table fit has a single `OneTable`, under any name.
    trait : str, optional
        The species column. Default: the one in ``latent()`` or ``spatial()``, else "trait".
    attributes : DataFrame, optional
        Indexed by species, with columns such as body mass for the formulas to use.
    functions : mapping, optional
        The user's own functions, by the names that the formulas call them.
    area_unit : str, optional
        The unit that intensity is per. Default: the first that a source declares. A model's own
        specification has it filled in, so that a refit to fewer sources keeps it.
    species : tuple of str
        Species to put first, and to keep even if no table names them, as a training fold needs.
    """

    formula: str
    sources: Mapping[str, Source]
    trait: str | None = None
    attributes: pd.DataFrame | None = None
    functions: Functions | None = None
    area_unit: str | None = None
    species: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        named = isinstance(self.sources, Mapping) and len(self.sources) > 0
        if not named or not all(isinstance(source, Source) for source in self.sources.values()):
            raise DataError(
                "sources must map names to sources, as in "
                "{'survey': isdm.PresenceAbsence(table, 'present')}."
            )
        if ECOLOGY in self.sources or not all(isinstance(name, str) for name in self.sources):
            raise DataError(f"Each source needs a name, which is text other than {ECOLOGY!r}.")
        object.__setattr__(self, "sources", dict(self.sources))
        if self.attributes is not None:
            object.__setattr__(self, "attributes", snapshot(self.attributes)[0])

    @property
    def one_table(self) -> bool:
        return any(isinstance(source, OneTable) for source in self.sources.values())


@dataclass(frozen=True, eq=False)
class Part:
    """One formula of a model.

    Attributes
    ----------
    name : str
        "ecology", or the name of the source that it belongs to.
    predictor : {"ecology", "observation", "detection"}
        "observation" is a source's level with its `bias` or `effects`.
    """

    name: str
    predictor: PredictorName
    formula: Formula

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.predictor

    def reaches(self, source: str | None) -> bool:
        return self.name in (ECOLOGY, source)

    def pools_intercepts(self, trait: str) -> bool:
        return any(r.group == (trait,) and INTERCEPT in r.terms for r in self.formula.random)

    def with_species_intercepts(self, trait: str) -> Part:
        """This part with its intercept, if any, as one per species unless they are pooled."""
        own = Term.of(trait)
        if self.pools_intercepts(trait) or not {INTERCEPT, own} & set(self.formula.terms):
            return self
        others = (term for term in self.formula.terms if term not in (INTERCEPT, own))
        return replace(self, formula=replace(self.formula, terms=(own, *others)))


def parse_parts(spec: Specification) -> list[Part]:
    """The ecology, and then each source's parts."""
    parts = [Part(ECOLOGY, "ecology", _parse(spec, spec.formula, "The formula"))]
    for name, source in spec.sources.items():
        _check_source(spec, name, source, parts[0].formula)
        if not source.is_survey or source.option("effects") is not None:
            keyword = "effects" if source.is_survey else "bias"
            parts.append(Part(name, "observation", _parse_own(spec, name, keyword)))
        if isinstance(source, Occupancy):
            parts.append(Part(name, "detection", _parse_own(spec, name, "detection")))
    return parts


def with_trait_as_alias(spec: Specification) -> Specification:
    """Let formulas say ``trait`` for the column that ``trait=`` names, if no table has its own."""
    columns = {name for source in spec.sources.values() for name in source.data.columns}
    if spec.trait not in columns or "trait" in columns:
        return spec
    formulas = [part.formula for part in parse_parts(spec)]
    used = {name for formula in formulas for name in formula.columns}
    if "trait" not in used or spec.trait in used:
        return spec
    sources = {
        name: replace(source, trait=source.trait or spec.trait)
        if spec.trait in source.data
        else source
        for name, source in spec.sources.items()
    }
    return replace(spec, trait=None, sources=sources)


def species_column(spec: Specification, parts: Collection[Part]) -> str:
    """The name by which the formulas know the species."""
    terms = [term for part in parts for term in (part.formula.latent, *part.formula.spatial)]
    names = {term.trait for term in terms if term and term.trait} | ({spec.trait} - {None})
    if len(names) > 1:
        raise FormulaError(
            f"The species column is given as each of {sorted(map(str, names))}. Use one name in "
            "latent(), spatial() and trait=; a source's own trait= may differ."
        )
    if names:
        return str(names.pop())
    used = {name for part in parts for name in part.formula.columns}
    own = [source.trait for source in spec.sources.values() if source.trait in used]
    return own[0] if own and own[0] and "trait" not in used else "trait"


def _parse(spec: Specification, text: str, what: str) -> Formula:
    if not isinstance(text, str):
        raise FormulaError(f"{what} must be text such as '~ env', not {type(text).__name__}.")
    return parse(text, functions=spec.functions)


def _parse_own(spec: Specification, name: str, keyword: str) -> Formula:
    what, text = f"{keyword} of source {name!r}", spec.sources[name].option(keyword)
    formula = _parse(spec, "~ 1" if text is None else text, what)
    if formula.response is not None:
        raise FormulaError(f"{what} must be one-sided: remove what stands before the '~'.")
    if formula.latent is not None:
        raise FormulaError(f"latent() belongs in the main formula, not in {what}.")
    if keyword == "detection" and (formula.spatial or formula.pooled):
        raise FormulaError(
            f"{what} takes fixed terms, offsets and random terms by species such as "
            "(1 + day | trait), but not spatial() or pooled()."
        )
    return formula


def _check_source(spec: Specification, name: str, source: Source, ecology: Formula) -> None:
    if isinstance(source, OneTable):
        if (source.response is None) == (ecology.response is None):
            raise FormulaError(
                "Give the response once: before the '~' for long data, or as response= for wide."
            )
    elif ecology.response is not None:
        raise FormulaError(
            f"Each source names its own response, so remove {ecology.response.label!r} from "
            "before the '~'."
        )
    elif source.response is None and not isinstance(source, PresencePoints):
        raise DataError(f"Source {name!r} needs a response: a column, or a list of columns.")
    if isinstance(source, Occupancy) and source.state_link != "cloglog" and len(spec.sources) > 1:
        raise FormulaError(
            f"state_link={source.state_link!r} of source {name!r} is for a lone source: only "
            "'cloglog' ties occupancy to the intensity that the other sources observe."
        )
