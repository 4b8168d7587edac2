"""Which wetland species occur together, once environment and recording effort are allowed for?"""

import isdm

fit = isdm.fit(
    "value ~ 0 + trait + trait:env + trait:access + offset(log_effort)"
    " + latent(0 + trait | cell_id, d = 1)",
    isdm.datasets.wetland(),
    family="poisson",
)
print(fit.summary(), end="\n\n")
print(fit.check(), end="\n\n")
print(fit.correlations().round(2).to_string(index=False))
