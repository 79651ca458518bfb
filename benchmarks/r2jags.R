# Times one R2jags fit for benchmarks/speed_peers.py. Arguments: a folder of inputs, a function's name, a seed.
suppressMessages(library(R2jags))
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
read_values <- function(path) {
  values <- new.env()
  sys.source(path, values)
  as.list(values)
}
data <- read_values("data.R")
start <- read_values("inits.R")
run <- read_values("run.R")
seed <- as.integer(arguments[3])
inits <- if (length(start)) eval(bquote(function() .(start)), globalenv())

# do.call passes values, which jags.parallel needs since its workers cannot see our variables.
call <- list(data, inits, run$params, "model.bug", n.chains = 3, n.iter = run$n_iter, jags.seed = seed)
if (arguments[2] == "jags") call <- c(call, progress.bar = "none", quiet = TRUE)
set.seed(seed)
seconds <- system.time(fit <- do.call(arguments[2], call))[["elapsed"]]

draws <- fit$BUGSoutput$sims.array
writeLines(c(seconds, dim(draws)[1], dimnames(draws)[[3]]), "result.txt")
writeBin(as.vector(draws), "draws.bin")
