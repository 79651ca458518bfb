# Runs a source's script without JAGS, and writes out what each of its calls of JAGS was given.
# For build_published.py. Arguments: the script, an output folder, "first" or "all", and perhaps a package's checkout.
arguments <- commandArgs(trailingOnly = TRUE)
EXPRESSION_SECONDS <- 20
package <- arguments[4]
at <- list(line = 0, depth = 0, calls = 0)
options(device = function(...) pdf(NULL))

write_numbers <- function(values, path) {
  lines <- lapply(setdiff(names(values), ""), function(name) {
    value <- values[[name]]
    if (is.data.frame(value)) value <- data.matrix(value)
    if (!length(value) || !(is.numeric(value) || is.logical(value) || is.factor(value))) return(NULL)
    text <- sprintf("c(%s)", toString(sub("NaN", "NA", sprintf("%.17g", as.numeric(value)))))
    if (length(dim(value)) > 1) text <- sprintf("structure(%s, .Dim = c(%s))", text, toString(dim(value)))
    sprintf("`%s` <- %s", name, text)
  })
  if (length(unlist(lines))) writeLines(unlist(lines), path)
}

record <- function(tool, data, inits, params, model, n_iter, caller) {
  if (at$depth > 1) stop("this call belongs to another script")
  if (is.null(names(data))) data <- mget(unlist(data), caller, inherits = TRUE)
  draw <- function() {
    if (is.function(inits)) inits <- if ("chain" %in% names(formals(inits))) inits(chain = 1) else inits()
    if (length(inits) && is.null(names(inits))) inits[[1]] else inits
  }
  start <- draw()
  seed <- .Random.seed
  spares <- replicate(4, draw(), simplify = FALSE)
  assign(".Random.seed", seed, globalenv())
  if (is.function(model)) R2WinBUGS::write.model(model, model <- tempfile(), digits = 15)
  code <- readLines(model, warn = FALSE)
  call <- c(tool, at$line, format(n_iter, scientific = FALSE), params)
  at$calls <<- at$calls + 1
  dir.create(folder <- file.path(arguments[2], sprintf("%03d", at$calls)))
  writeLines(code, file.path(folder, "model.bug"))
  write_numbers(data, file.path(folder, "data.R"))
  write_numbers(start, file.path(folder, "inits.R"))
  for (i in seq_along(spares)) write_numbers(spares[[i]], file.path(folder, paste0("inits", i, ".R")))
  writeLines(call, file.path(folder, "call.txt"))
  if (tool == "jags" && arguments[3] == "first") quit(save = "no")
  stop("no fit was made")
}

run <- function(file, ...) {
  at$depth <<- at$depth + 1
  on.exit(at$depth <<- at$depth - 1)
  text <- gsub("(jagsUI|AHMbook|IPMbook)::", "", iconv(readLines(file, warn = FALSE), "UTF-8", "ASCII", ""))
  steps <- parse(text = text, keep.source = TRUE)
  for (i in seq_along(steps)) {
    at$line <<- attr(steps, "srcref")[[i]][1]
    seed <- .Random.seed
    setTimeLimit(elapsed = EXPRESSION_SECONDS)
    tryCatch(eval(steps[[i]], workspace), error = function(error) {
      setTimeLimit()
      # Later data must not depend on how far a step got before its time ran out.
      assign(".Random.seed", seed, globalenv())
      message("skipped line ", at$line, ": ", gsub("\\s+", " ", conditionMessage(error)))
    })
    setTimeLimit()
  }
}

book <- new.env()
if (!is.na(package)) {
  for (import in Filter(is.list, parseNamespaceFile(basename(package), dirname(package))$imports)) {
    if (!import[[1]] %in% getOption("defaultPackages")) for (name in import[[2]]) {
      do.call(delayedAssign, list(name, call("::", import[[1]], name), assign.env = book))
    }
  }
  for (file in dir(file.path(package, "R"), full.names = TRUE)) try(sys.source(file, book))
}

stand_ins <- list2env(parent = book, list(
  source = run,
  attach = function(what, ...) list2env(as.list(what), workspace),
  jags.model = function(file, data, inits = NULL, n.adapt = 1000, ...) list(file, data, inits, n.adapt),
  coda.samples = function(model, variable.names, n.iter, ...) {
    record("jags", model[[2]], model[[3]], variable.names, model[[1]], model[[4]] + n.iter, parent.frame())
  },
  library = function(package, ...) {
    name <- as.character(substitute(package))
    if (!grepl("jags|BUGS|book", name)) suppressMessages(library(name, character.only = TRUE))
  },
  data = function(name, ..., envir = workspace) {
    name <- as.character(substitute(name))
    file <- file.path(package, "data", paste0(name, ".rda"))
    if (file.exists(file)) load(file, envir) else data(list = name, ..., envir = envir)
  },
  system.file = function(...) {
    file <- do.call(file.path, c(package, "inst", list(...)[...names() == ""]))
    if (file.exists(file)) file else system.file(...)
  },
  read.table = function(file, ...) read.table(if (file.exists(file)) file else basename(file), ...)
))
for (name in c("jags", "jags.basic", "autojags", "bugs")) stand_ins[[name]] <- local({
  tool <- if (name == "bugs") "bugs" else "jags"
  function(data, inits = NULL, parameters.to.save, model.file, n.chains, n.iter = n.burnin + iter.increment,
           n.burnin = 1000, iter.increment = 1000, ...) {
    record(tool, data, inits, parameters.to.save, model.file, n.iter, parent.frame())
  }
})
stand_ins$require <- stand_ins$library
book$data <- stand_ins$data
for (name in c("setwd", "install.packages", "system", "browser", "png", "devAskNewPage", "Sys.sleep")) {
  stand_ins[[name]] <- function(...) invisible()
}
# The maximum-likelihood fits that come before a call of JAGS can take hours.
for (name in c("parboot", "nonparboot", "pcount", "pcountOpen", "gpcount", "distsamp", "gdistsamp", "distsampOpen",
               "multinomPois", "gmultmix", "multmixOpen", "occu", "colext")) {
  stand_ins[[name]] <- function(...) stop("no fit was made")
}
workspace <- new.env(parent = stand_ins)
set.seed(1)
run(arguments[1])
