# Called by peers.py: Rscript unmarked.R FOLDER STATE DETECTION SPECIES...
suppressPackageStartupMessages(library(unmarked))

args <- commandArgs(trailingOnly = TRUE)
visits <- read.csv(file.path(args[1], "data.csv"))
model <- as.formula(paste("~", args[3], "~", args[2]))
by_site <- function(column) tapply(visits[[column]], visits[c("site", "visit")], identity)
named <- function(text) setNames(nm = all.vars(as.formula(paste("~", text))))
sites <- data.frame(lapply(named(args[2]), function(x) rowMeans(by_site(x), na.rm = TRUE)))
each_visit <- lapply(named(args[3]), by_site)

fit_one <- function(species) {
  y <- by_site(species)
  fit <- function() suppressWarnings(occu(model, unmarkedFrameOccu(y, sites, each_visit)))
  loglik <- -fit()@negLogLike
  data.frame(loglik, seconds = median(replicate(5, system.time(fit(), FALSE)[["elapsed"]])))
}
write.csv(do.call(rbind, sapply(args[-(1:3)], fit_one, simplify = FALSE)), file.path(args[1], "fit.csv"))
