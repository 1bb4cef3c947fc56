# R's answers for tests/r/test_methods.py, on simulated data that are stored with them:
#   Rscript r_methods.R PACKAGE r_methods_PACKAGE.json        for glmnet 5.0, grpreg 3.6 and ncvreg 3.16 (without ashr)
given <- commandArgs(TRUE)
suppressMessages({library(given[1], character.only = TRUE); library(survival)})

set.seed(17)
n <- 60
x <- round(matrix(rnorm(n * 6), n) + 0.9 * rnorm(n), 2) %*% diag(c(1, 2, 1, 0.5, 1, 3))
eta <- drop(x %*% c(0.7, -0.3, 0.4, 0, 0, 0))
responses <- list(
  gaussian = round(eta + rnorm(n), 2), binomial = rbinom(n, 1, plogis(eta)), poisson = rpois(n, exp(0.5 + eta / 2)),
  cox = cbind(time = rank(rexp(n, exp(eta))), status = rbinom(n, 1, 0.75))
)
fold <- sample(rep(1:3, length.out = n))
out <- list(x = x, y = responses, fold = fold)
printed <- function(object) capture.output(print(object))

from_glmnet <- function() {
  time <- ceiling(responses$cox[, 1] / 3)  # tied
  status <- responses$cox[, 2]
  inputs <- list(
    time = time, start = floor(time * runif(n, 0, 0.7)), strata = rep(c("b", "a"), n / 2),
    weights = round(runif(n, 0.5, 2), 1), offset = round(rnorm(n) / 3, 1)
  )
  tight <- list(thresh = 1e-20)
  curves <- function(y, new = list(), ...) {
    fit <- glmnet(x, y, family = "cox", lambda = c(0.2, 0.05), cox.ties = "breslow", control = tight, ...)
    found <- do.call(survfit, c(list(fit, s = 0.1, x = x, y = y, ...), new))
    medians <- list(median = unname(rbind(summary(found)$table)[, "median"]), strata = unname(found$strata))
    c(lapply(unclass(found)[c("n", "time", "n.risk", "n.event", "n.censor", "surv")], unname), medians)
  }
  y <- Surv(time, status)
  stratified <- stratifySurv(y, inputs$strata)
  survfits <- list(
    mean = curves(y),
    new = curves(y, list(newx = x[1:3, ])),
    weighted = curves(y, weights = inputs$weights, offset = inputs$offset),
    offset = curves(y, list(newx = x[1:2, ], newoffset = c(0.5, -1)), offset = inputs$offset),
    strata = curves(stratified),
    new_strata = curves(stratified, list(newx = x[1:3, ], newstrata = c("b", "a", "b"))),
    start = curves(Surv(inputs$start, time, status))
  )
  cv <- cv.glmnet(x, y, family = "cox", foldid = fold, nlambda = 10, cox.ties = "breslow", control = tight)

  low <- responses$binomial
  fit <- glmnet(x, low, family = "binomial", nlambda = 10, control = tight)
  relaxed <- relax.glmnet(fit, x = x, y = low, family = "binomial", control = tight)
  blends <- cv.glmnet(x, responses$gaussian, foldid = fold, nlambda = 10, relax = TRUE, control = tight)$relaxed
  list(
    inputs = inputs, survfit = survfits, cv_surv = survfit(cv, x = x, y = y)$surv,
    relaxed = as.matrix(coef(relaxed, s = 0.05, gamma = 0.3))[, 1], statlist = blends$statlist[["g:0.5"]],
    nzero = c(blends$nzero.min, blends$nzero.1se)
  )
}

from_ncvreg <- function() {
  factors <- list(plain = rep(1, 6), free = c(0, 1, 2, 0.5, 1, 1), two_free = c(0, 0, 1, 1, 1, 1))
  answers <- list()
  for (family in names(responses)) for (setting in names(factors)) {
    args <- list(x, responses[[family]], penalty.factor = factors[[setting]], nlambda = 12, lambda.min = 0.03, gamma = 8)
    args <- c(args, list(alpha = if (setting == "free") 0.7 else 1, eps = 1e-12, max.iter = 1e6, returnY = TRUE))
    # cv.ncvsurv gives row i the fold of the row with the i-th shortest time. This undoes that.
    cv <- if (family == "cox") do.call("cv.ncvsurv", c(args, list(fold = fold[rank(responses$cox[, 1])])))
      else do.call("cv.ncvreg", c(args, list(family = family, fold = fold)))
    fit <- cv$fit
    local <- suppressMessages(local_mfdr(fit, fit$lambda[5]))
    penalized <- if (setting == "plain") local else local$pen.vars
    z <- penalized$z
    unbinned <- pmin(dnorm(z) / sapply(z, function(at) mean(dnorm(at, z, bw.nrd0(z)))), 1)
    answers[[paste(family, setting)]] <- list(
      lambda = fit$lambda, penalty_factor = fit$penalty.factor, alpha = fit$alpha, loss = fit$loss, Bias = cv$Bias, cve = cv$cve,
      mfdr = if (family != "poisson") as.list(mfdr(fit)), AUC = if (family == "cox") AUC(cv),
      local = as.list(penalized)[1:3], unbinned = unbinned, unpenalized = as.list(local$unpen.vars),
      X = fit$X[1:2, ], time = fit$time[1:5], fail = fit$fail[1:5], cv_summary = printed(summary(cv))
    )
  }
  fit <- ncvreg(x, responses$gaussian, eps = 1e-12)
  shown <- function(...) rownames(summary(fit, lambda = 0.1, ...)$table)
  convex_min <- function(family, ...) {
    fit <- if (family == "cox") ncvsurv(x, responses$cox, eps = 1e-10, ...)
      else ncvreg(x, responses[[family]], family, eps = 1e-10, ...)
    if (is.null(fit$convex.min)) NA else fit$convex.min
  }
  convex <- lapply(names(responses), function(family) c(
    convex_min(family, gamma = 2), convex_min(family, gamma = 2.8), convex_min(family, gamma = 30),
    convex_min(family, penalty = "SCAD"), convex_min(family, gamma = 2, alpha = 0.5)
  ))
  list(
    fits = answers, summary = printed(summary(fit, lambda = 0.1)), z = summary(fit, lambda = 0.1, sigma = 2)$table$z,
    shown = list(shown(), shown(number = 2), shown(cutoff = 0.5), shown(number = Inf, sort = FALSE)),
    convex_min = setNames(convex, names(responses)),
    left_out = coef(ncvreg(x, responses$gaussian, penalty.factor = c(1, Inf, 1, 1, 1, 1), eps = 1e-12), 0.1)
  )
}

from_grpreg <- function() {
  group <- c(1, 1, 2, 2, 3, 3)
  bridges <- list()
  for (family in names(responses)[1:3]) {
    bridge <- function(...) {
      fit <- gBridge(x, responses[[family]], family = family, nlambda = 15, eps = 1e-12, max.iter = 1e6, ...)
      fit[c("lambda", "beta", "df", "deviance")]
    }
    bridges[[family]] <- list(
      bridge(group = group), bridge(group = group - 1, gamma = 0.3, alpha = 0.6, group.multiplier = c(2, 0.5))
    )
  }
  wide <- cbind(x[1:20, ], x[21:40, ], x[41:60, ], x[1:20, ]^2)
  y <- responses$gaussian
  wide_bridge <- gBridge(wide, y[1:20], rep(1:8, each = 3), lambda = c(0.05, 0.1), eps = 1e-12, max.iter = 1e6)$beta
  splines <- lapply(list(list(), list(df = 4, degree = 2, type = "bs")), function(options) {
    expanded <- do.call(expand_spline, c(list(x[, 1:3]), options))
    fit <- grpreg(expanded, y, eps = 1e-12, max.iter = 1e6)
    pdf(NULL)
    # plot_spline returns nothing, but its vertical axis is the curve's range widened by 4%.
    limits <- sapply(c("contrast", "conditional"), simplify = FALSE, function(type) {
      plot_spline(fit, "V1", lambda = 0.1, type = type)
      par("usr")[3:4]
    })
    list(
      X = expanded$X[1:4, ], names = colnames(expanded$X), knots = expanded$knots, coef = coef(fit, 0.1),
      predicted = suppressWarnings(predict(fit, 1.5 * x[1:8, 1:3], lambda = 0.1)), limits = limits
    )
  })
  cv <- cv.grpsurv(x, responses$cox, group, fold = fold, nlambda = 10, eps = 1e-12, returnY = TRUE)
  list(
    bridges = bridges, wide_bridge = wide_bridge, splines = splines, AUC = AUC(cv), W = cv$fit$W[1:3, ],
    bridge_cve = cv.grpreg(x, y, group, penalty = "gBridge", fold = fold, nlambda = 15, eps = 1e-12)$cve
  )
}

out <- c(out, get(paste0("from_", given[1]))())
jsonlite::write_json(out, given[2], digits = I(9), auto_unbox = TRUE, na = "null", null = "null")
