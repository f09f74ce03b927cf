# The R side of r.py: Rscript peers.R FOLDER

timed <- function(work) {
  start <- Sys.time()
  value <- work()
  list(value = value, seconds = as.numeric(Sys.time() - start, units = "secs"))
}

metropolis <- function(design, counts, precision, draws, cores) {
  # MCMCpack's default step is too long here; this is the optimal one, which countbayes uses too.
  chain <- function(seed, length) {
    MCMCpack::MCMCpoisson(
      counts ~ 0 + design, b0 = 0, B0 = (precision + t(precision)) / 2, burnin = 200,
      mcmc = length, tune = 2.38 / sqrt(ncol(design)), seed = seed
    )
  }
  chain(1, 10)
  run <- timed(function() parallel::mclapply(1:cores, chain, draws %/% cores, mc.cores = cores))
  list(seconds = run$seconds, draws = unlist(run$value))
}

# The faster of one thread and all of them.
random_slopes <- function(y, x, unit, cores) {
  rows <- data.frame(y, x, unit = factor(unit))
  fit <- function(rows, threads) {
    control <- glmmTMB::glmmTMBControl(parallel = threads)
    timed(function() glmmTMB::glmmTMB(y ~ x + (x | unit), rows, poisson, control = control))
  }
  fit(head(rows, 2000), 1)
  runs <- lapply(unique(c(1, cores)), function(threads) fit(rows, threads))
  list(
    seconds = min(sapply(runs, `[[`, "seconds")),
    log_likelihood = logLik(runs[[1]]$value),
    sd = sqrt(diag(vcov(runs[[1]]$value)$cond))
  )
}

# bam in its plain and its discrete form, with its fastest basis and number of threads.
four_smooths <- function(x, y, k, cores) {
  rows <- data.frame(x, y)
  fit <- function(discrete, threads) {
    formula <- reformulate(sprintf("s(X%d, k = %d, bs = 'cr')", 1:4, k), "y")
    once <- function(.) {
      timed(function() mgcv::bam(formula, poisson, rows, discrete = discrete, nthreads = threads))
    }
    runs <- lapply(1:3, once)
    list(value = runs[[1]]$value, seconds = median(sapply(runs, `[[`, "seconds")))
  }
  best <- function(discrete) {
    runs <- Map(fit, discrete, unique(c(1, cores)))
    runs[[which.min(sapply(runs, `[[`, "seconds"))]]
  }
  discrete <- best(TRUE)
  list(bam = best(FALSE)$seconds, bam_discrete = discrete$seconds, means = fitted(discrete$value))
}

one_smooth <- function(x, counts, cores) {
  fit <- function(j) {
    rows <- data.frame(x = x[, j], y = counts[, j])
    predict(mgcv::gam(y ~ s(x), poisson, rows, method = "REML"), se.fit = TRUE)
  }
  fits <- lapply(seq_len(ncol(x)), fit)
  list(logs = sapply(fits, `[[`, "fit"), errors = sapply(fits, `[[`, "se.fit"))
}

# The likelihood matrix, mixsqp, and the posterior means.
fit_mixture <- function(counts, exposure, ratio, tol.svd) {
  smallest <- 0.05 * min(pmax(counts, 1) / exposure)
  steps <- max(0, ceiling(log(2 * max(counts / exposure) / smallest, ratio)))
  rates <- 1 / (smallest * ratio^(0:steps))
  totals <- outer(exposure, rates, "+")
  logs <- rep(log(rates), each = length(counts)) - (counts + 1) * log(totals)
  peaks <- logs[cbind(seq_along(counts), max.col(logs, "first"))]
  likelihoods <- exp(logs - peaks)
  control <- list(verbose = FALSE, tol.svd = tol.svd, normalize.rows = FALSE)
  weights <- if (steps > 0) mixsqp::mixsqp(likelihoods, control = control)$x else 1
  marginal <- drop(likelihoods %*% weights)
  list(
    log_likelihood = sum(log(marginal) + peaks + counts * log(exposure)),
    means = (counts + 1) * drop((likelihoods / totals) %*% weights) / marginal
  )
}

exponential_mixture <- function(counts, exposure, ratio, repeats, cores) {
  set.seed(1)
  fit_all <- function(counts, exposure, tol.svd) {
    timed(function() {
      fit_column <- function(j) fit_mixture(counts[, j], exposure, ratio, tol.svd)
      parallel::mclapply(seq_len(ncol(counts)), fit_column, mc.cores = cores)
    })
  }
  # Packages are loaded and functions compiled before the clock starts, and before any fork.
  for (. in 1:3) fit_mixture(rpois(500, rexp(500)), runif(500, 1, 2), ratio, 1e-6)
  # The low-rank shortcut does not always pay, so a pilot decides whether to use it.
  pilot <- head(counts, c(10000, 20))
  shortcuts <- c(1e-6, 0)
  cost <- sapply(shortcuts, function(tol) fit_all(pilot, head(exposure, 10000), tol)$seconds)
  runs <- lapply(1:repeats, function(.) fit_all(counts, exposure, shortcuts[which.min(cost)]))
  collect <- function(items, name) unlist(lapply(items, `[[`, name))
  list(
    seconds = median(collect(runs, "seconds")),
    log_likelihood = collect(runs[[1]]$value, "log_likelihood"),
    means = collect(runs[[1]]$value, "means")
  )
}

setwd(commandArgs(trailingOnly = TRUE))
request <- jsonlite::fromJSON("request.json")
read_array <- function(name, shape) {
  values <- readBin(name, "double", prod(shape))
  if (length(shape) == 2) matrix(values, shape[1]) else values
}
arrays <- Map(read_array, names(request$shapes), request$shapes)
results <- do.call(request$call, c(arrays, request$options))
for (name in names(results)) writeBin(as.double(results[[name]]), paste0(name, ".out"))
