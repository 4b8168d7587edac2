"""The model of records and an occupancy survey that the resampling tests share."""

import isdm


def sources(cells, sites, bias=None):
    return {
        "records": isdm.PresenceOnly(cells, "records", area="area", bias=bias),
        "survey": isdm.Occupancy(sites, "detections", trials="visits", area="area"),
    }


def packaged(bias=None, formula="~ env", **options):
    return isdm.fit(formula, sources=sources(*isdm.datasets.two_sources(), bias), **options)


def community(species=3, **options):
    return isdm.datasets.simulate_two_sources(species, side=20, sites=200, seed=1, **options)[:2]


def as_points(cells):
    records = cells.loc[cells.index.repeat(cells["records"])].drop(columns=["records", "area"])
    background = cells.drop_duplicates("cell_id").drop(
        columns=["records", "trait"], errors="ignore"
    )
    return isdm.PresenceOnly.from_points(records, background, area="area")
