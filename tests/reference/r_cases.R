# Answers the cases of benchmarks/differential.py: Rscript r_cases.R PACKAGE CASES ANSWERS
# r_cases.json comes from: python benchmarks/differential.py --glmnet 40 --grpreg 24 --ncvreg 0 --store tests/reference/r_cases.json
given <- commandArgs(TRUE)
suppressMessages({library(given[1], character.only = TRUE); library(survival); library(Matrix)})

from_glmnet <- function(case, args) {
  y <- case$y
  if (args$family == "cox") {
    y <- if (ncol(y) == 2) Surv(y[, 1], y[, 2]) else Surv(y[, 1], y[, 2], y[, 3])
    if (!is.null(case$strata)) y <- stratifySurv(y, case$strata)
  }
  if (isTRUE(case$object)) args$family <- get(args$family)()
  if (!is.null(args$exclude)) args$exclude <- args$exclude + 1
  args$control <- list(thresh = 1e-20, maxit = 2e5, epsnr = 1e-14, mxitnr = 50)
  args$control$dfmax <- args$dfmax
  args$dfmax <- NULL
  x <- if (isTRUE(case$sparse)) Matrix(case$x, sparse = TRUE) else case$x
  cv <- do.call(cv.glmnet, c(list(x = x, y = y), args))
  fit <- cv$glmnet.fit
  beta <- coef(fit)
  out <- list(
    lambda = fit$lambda, dev_ratio = fit$dev.ratio, nulldev = fit$nulldev, cvm = cv$cvm, cvsd = cv$cvsd,
    coef = do.call(rbind, lapply(if (is.list(beta)) beta else list(beta), as.matrix)),
    lambda_1se = cv$lambda.1se
  )
  if (isTRUE(args$relax)) out$relaxed_cvm <- do.call(rbind, lapply(cv$relaxed$statlist, `[[`, "cvm"))
  if (any(c(args$lower.limits, args$upper.limits) == 0)) {
    args[c("type.measure", "grouped", "alignment", "relax")] <- NULL
    out$note_shortest <- min(sapply(1:3, function(k) {
      rows <- args$foldid != k
      part <- lapply(args[names(args) != "foldid"], function(v) if (length(v) == length(rows)) v[rows] else v)
      own <- if (is.null(dim(y))) y[rows] else y[rows, ]
      length(do.call(glmnet, c(list(x = x[rows, ], y = own), part))$lambda)
    }))
  }
  out
}

from_grpreg <- function(case, args) {
  cox <- args$family == "cox"
  if (cox) args$family <- NULL
  call <- c(list(X = case$x, y = case$y, eps = 1e-11, max.iter = 1e6), args)
  cv <- do.call(if (cox) cv.grpsurv else cv.grpreg, call)
  fit <- cv$fit
  list(
    lambda = fit$lambda, coef = fit$beta, df = fit$df, deviance = fit$deviance, cve = cv$cve, cvse = cv$cvse,
    loglik = as.numeric(logLik(fit))
  )
}

from_ncvreg <- function(case, args) {
  cox <- args$family == "cox"
  if (cox) {
    args$family <- NULL
    # cv.ncvsurv gives row i the fold of the row with the i-th shortest time. This undoes that.
    args$fold <- args$fold[order(order(case$y[, 1]))]
  }
  call <- c(list(X = case$x, y = case$y, eps = 1e-11, max.iter = 1e6), args)
  cv <- do.call(if (cox) "cv.ncvsurv" else "cv.ncvreg", call)
  fit <- cv$fit
  out <- list(
    lambda = fit$lambda, coef = fit$beta, loss = fit$loss, cve = cv$cve, cvse = cv$cvse,
    loglik = as.numeric(logLik(fit))
  )
  if (!cox) out$corrected_cve <- cv$cve + cv$Bias
  out
}

answer <- function(case) {
  args <- lapply(case$args, function(value) if (is.integer(value)) as.double(value) else value)
  names(args) <- sub("\\.$", "", gsub("_", ".", names(args)))
  notes <- character()
  out <- tryCatch(
    withCallingHandlers(
      lapply(get(paste0("from_", given[1]))(case, args), unname),
      warning = function(w) {notes <<- c(notes, conditionMessage(w)); invokeRestart("muffleWarning")}
    ),
    error = function(e) list(error = conditionMessage(e))
  )
  if (length(notes)) out$warning <- paste(unique(substr(notes, 1, 100)), collapse = "; ")
  out
}

cases <- jsonlite::fromJSON(given[2], simplifyDataFrame = FALSE)
jsonlite::write_json(lapply(cases, answer), given[3], digits = I(9), auto_unbox = TRUE, na = "null")
