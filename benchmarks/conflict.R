# The conflict test on the two-source data in plain R. Prints seconds and the p-value.
# Usage: Rscript conflict.R cells.csv sites.csv n_boot
arguments <- commandArgs(trailingOnly = TRUE)
cells <- read.csv(arguments[1])
sites <- read.csv(arguments[2])
n_boot <- as.integer(arguments[3])

# Parameters: intercept, slope, logit of detection, level of the records.
records_mean <- function(p) cells$area * exp(p[1] + p[4] + p[2] * cells$env)
occupancy <- function(p) 1 - exp(-sites$area * exp(p[1] + p[2] * sites$env))
survey_loss <- function(p, y) {
  psi <- occupancy(p)
  -sum(log(psi * dbinom(y, sites$visits, plogis(p[3])) + (1 - psi) * (y == 0)))
}
joint_loss <- function(p) {
  survey_loss(p, sites$detections) - sum(dpois(cells$records, records_mean(p), log = TRUE))
}
joint <- optim(c(6, 1, 0, -2), joint_loss, method = "BFGS")$par

gap <- function(records, detections) {
  alone <- glm.fit(cbind(1, cells$env), records, offset = log(cells$area), family = poisson())
  survey <- optim(joint[1:3], survey_loss, y = detections, method = "BFGS")
  abs(alone$coefficients[2] - survey$par[2])
}

set.seed(1)
seconds <- system.time({
  observed <- gap(cells$records, sites$detections)
  null <- replicate(n_boot, {
    occupied <- rbinom(nrow(sites), 1, occupancy(joint))
    gap(
      rpois(nrow(cells), records_mean(joint)),
      rbinom(nrow(sites), sites$visits, occupied * plogis(joint[3]))
    )
  })
})[["elapsed"]]
cat(seconds, (1 + sum(null >= observed)) / (1 + n_boot), "\n")
