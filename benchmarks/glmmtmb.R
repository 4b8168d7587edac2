# Called by peers.py: Rscript glmmtmb.R FOLDER FORMULA FAMILY LINK DISPFORMULA THREADS FITS
suppressPackageStartupMessages(library(glmmTMB))

args <- as.list(commandArgs(trailingOnly = TRUE))
names(args) <- c("folder", "formula", "family", "link", "dispformula", "threads", "fits")
path <- function(name) file.path(args$folder, name)

data <- read.csv(path("data.csv"), check.names = FALSE)
# As in isdm, levels keep their order of first appearance.
text <- vapply(data, is.character, logical(1)) | names(data) == "trait"
data[text] <- lapply(data[text], function(column) factor(column, unique(column)))

for (k in seq_len(as.integer(args$fits))) seconds <- system.time(
  fit <- glmmTMB(
    as.formula(args$formula), data,
    family = match.fun(args$family)(link = args$link),
    dispformula = as.formula(args$dispformula),
    control = glmmTMBControl(
      optCtrl = list(iter.max = 5000, eval.max = 5000),
      parallel = as.integer(args$threads)
    )
  )
)[["elapsed"]]

# logLik() is NA whenever the Hessian is not positive definite, so read the objective.
converged <- fit$fit$convergence == 0 && fit$sdr$pdHess
write.csv(data.frame(seconds, loglik = -fit$fit$objective, converged), path("fit.csv"))
write.csv(
  data.frame(estimate = fixef(fit)$cond, std_error = sqrt(diag(vcov(fit)$cond))),
  path("coefficients.csv")
)
