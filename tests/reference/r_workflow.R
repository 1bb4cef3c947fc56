# The steps of glmnet's introduction and grpreg's getting-started page, on simulated data of the same kinds.
#   Rscript r_workflow.R glmnet  r_glmnet.json
#   Rscript r_workflow.R grpreg  r_grpreg.json
# With a third argument, "examples", the steps run on the packages' own example data, which is not stored here.
given <- commandArgs(TRUE)
suppressMessages({library(given[1], character.only = TRUE); library(survival)})
examples <- length(given) > 2
set.seed(1)
n <- 90
x <- matrix(round(rnorm(n * 6), 2), n)
eta <- drop(x[, 1:3] %*% c(1, -0.7, 0.4))
simulated <- list(
  QuickStart = round(eta + rnorm(n), 2), Binomial = rbinom(n, 1, plogis(eta)), Poisson = rpois(n, exp(eta / 2)),
  MultiGaussian = round(cbind(eta, -eta) + rnorm(2 * n), 2), Multinomial = max.col(cbind(eta, 0, x[, 4]) + rnorm(3 * n)),
  Cox = cbind(time = rank(rexp(n, exp(eta))), status = rbinom(n, 1, 0.8))
)
out <- list()
take <- function(name) {
  set <- if (examples) get(data(list = paste0(name, "Example"))) else list(x = x, y = simulated[[name]])
  x <<- set$x; y <<- drop(set$y); folds <<- rep(1:5, length.out = nrow(x))
  out[[paste0("y_", name)]] <<- y
  out[[if (examples) paste0("x_", name) else "x"]] <<- x
}
dense <- as.matrix

if (given[1] == "glmnet") {
  glmnet.control(thresh = 1e-20, maxit = 1e7)
  take("QuickStart")
  fit <- glmnet(x, y)
  out$table <- cbind(fit$df, 100 * fit$dev.ratio, fit$lambda)
  out$coef <- dense(coef(fit, s = 0.1))
  out$exact <- dense(coef(fit, s = 0.5, exact = TRUE, x = x, y = y))
  out$link <- predict(fit, x[1:5, ], s = c(0.1, 0.05))
  out$nonzero <- predict(fit, s = 0.3, type = "nonzero")[[1]]
  out$weighted <- glmnet(x, y, alpha = 0.2, weights = rep(1:2, each = nrow(x) / 2), nlambda = 20)$dev.ratio
  cv <- cv.glmnet(x, y, foldid = folds)
  out$choices <- c(cv$lambda.min, cv$lambda.1se)
  out$cv_coef <- dense(coef(cv, s = "lambda.min"))
  out$cv_link <- predict(cv, x[1:5, ])
  out$limited <- dense(coef(glmnet(x, y, lower.limits = -0.7, upper.limits = 0.5), s = 0.05))
  out$factors <- dense(coef(glmnet(x, y, penalty.factor = replace(rep(1, ncol(x)), c(1, 3, 5), 0)), s = 0.1))
  out$short <- glmnet(x, y, control = list(fdev = 0.1))$lambda
  out$pmax <- suppressWarnings(glmnet(x, y, control = list(pmax = 2))$lambda)
  cv <- cv.glmnet(x, y, foldid = folds, relax = TRUE)
  out$relaxed <- with(cv$relaxed, c(lambda.min, lambda.1se, gamma.min, gamma.1se))
  out$relaxed_link <- predict(cv, x[1:5, ])
  out$blend <- dense(coef(cv$glmnet.fit, s = 0.2, gamma = 0.5))
  take("MultiGaussian")
  out$responses <- predict(glmnet(x, y, family = "mgaussian"), x[1:5, ], s = c(0.1, 0.01))
  take("Binomial")
  out$classes <- as.numeric(predict(glmnet(x, y, family = "binomial"), x[1:5, ], type = "class", s = 0.05))
  cv <- cv.glmnet(x, y, family = "binomial", type.measure = "auc", foldid = folds, keep = TRUE, nlambda = 30)
  out$auc <- cv$cvm
  out$prevalidated <- assess.glmnet(cv$fit.preval, newy = y, family = "binomial")$deviance
  out$roc <- dense(roc.glmnet(cv$fit.preval, newy = y)[[cv$index[1]]])
  fit <- glmnet(x[1:70, ], y[1:70], family = "binomial", nlambda = 5, lambda.min.ratio = 0.05)
  out$assessed <- do.call(rbind, assess.glmnet(fit, newx = x[-(1:70), ], newy = y[-(1:70)]))
  out$counts <- dense(coef(glmnet(x, cbind(2 - y, y + 1), family = "binomial"), s = 0.01))
  filter <- function(x, ...) which(apply(x, 2, var) < median(apply(x, 2, var)))
  out$filtered <- cv.glmnet(x, y, family = "binomial", foldid = folds, exclude = filter, nlambda = 20)$cvm
  out$big <- dense(coef(bigGlm(x[, 1:6], y, family = "binomial", lower.limits = -0.5)))
  take("Multinomial")
  cv <- cv.glmnet(x, y, family = "multinomial", type.multinomial = "grouped", foldid = folds, nlambda = 30)
  out$shares <- predict(cv, x[1:5, ], s = "lambda.min", type = "response")
  out$confusion <- unclass(confusion.glmnet(cv, newx = x, newy = y))
  out$nzero <- cv.glmnet(x, y, family = "multinomial", foldid = folds, nlambda = 30)$nzero
  take("Poisson")
  out$means <- predict(glmnet(x, y, family = "poisson"), x[1:5, ], type = "response", s = c(0.1, 0.3))
  take("Cox")
  fit <- glmnet(x, y, family = "cox", cox.ties = "breslow")
  out$risks <- predict(fit, x[1:5, ], type = "response", s = 0.05)
  out$cox_assessed <- unlist(assess.glmnet(fit, newx = x, newy = y, s = 0.05))
} else {
  group <- c("a", "a", "b", "b", "b", "c", "c", "c")
  x <- cbind(x[, 1:5], outer(cut(x[, 6], c(-9, -0.5, 0.5, 9), labels = FALSE), 1:3, "==") + 0)
  y <- simulated$QuickStart / 3
  low <- simulated$Binomial
  times <- simulated$Cox
  centred <- scale(x, scale = FALSE)
  out <- list(cox_x = x, cox_group = group, times = times)
  if (examples) {
    data(Birthwt)
    x <- Birthwt$X; y <- Birthwt$bwt; low <- Birthwt$low; group <- as.character(Birthwt$group)
  }
  out <- c(out, list(x = x, y = y, low = low, group = group))
  folds <- rep(1:5, length.out = nrow(x))
  cv <- cv.grpreg(x, y, group, fold = folds, eps = 1e-11, max.iter = 1e6)
  fit <- cv$fit
  out$coef <- coef(fit, lambda = 0.05)
  out$cv_coef <- coef(cv)
  out$cv_link <- predict(cv, head(x))
  for (type in c("ngroups", "nvars", "vars", "norm")) out[[type]] <- predict(fit, type = type, lambda = 0.1)
  out$groups <- as.character(predict(fit, type = "groups", lambda = 0.1))
  out$criteria <- sapply(c("BIC", "AIC", "GCV", "AICc", "EBIC"), function(name) select(fit, name)$IC[c(5, 20, 40)])
  out$active <- select(fit, df.method = "active")$beta
  out$reml <- as.numeric(logLik(fit, REML = TRUE))[c(5, 20, 40)]
  out$summary <- capture.output(print(summary(cv)))
  cv <- cv.grpreg(x, low, group, family = "binomial", fold = folds, eps = 1e-11, max.iter = 1e6, nlambda = 20)
  out$low_summary <- capture.output(print(summary(cv)))
  out$low_response <- predict(cv, head(x), type = "response")
  out$low_residuals <- head(residuals(cv$fit, which = 5))
  fit <- grpsurv(centred, times, out$cox_group, eps = 1e-10, max.iter = 1e6)
  for (type in c("survival", "hazard")) out[[type]] <- predict(fit, centred[1, , drop = FALSE], type, which = 20)(c(10, 40))
  out$median <- predict(fit, head(centred), "median", which = 20)
  out$cox_residuals <- head(residuals(coxph(Surv(times[, 1], times[, 2]) ~ offset(predict(fit, centred, which = 20))), "deviance"))
}
jsonlite::write_json(lapply(out, unname), given[2], digits = I(9))
