"""A joint model can fit both sources well and still be wrong. The conflict test shows it."""

import isdm

cells, sites = isdm.datasets.two_sources()
survey = isdm.Occupancy(sites, "detections", trials="visits", area="area")

for title, bias in [("With access in the bias model", "~ access"), ("Without it", None)]:
    records = isdm.PresenceOnly(cells, "records", area="area", bias=bias)
    fit = isdm.fit("~ env", sources={"records": records, "survey": survey})
    print(f"\n== {title} ==\n")
    print(fit.dispersion_test(seed=1), end="\n\n")
    print(fit.conflict(seed=1), end="\n\n")
    print(fit.cross_validate(isdm.spatial_folds(fit)).to_string(index=False))
