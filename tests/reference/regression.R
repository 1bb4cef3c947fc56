# Writes regression_glmnet.json or regression_grpreg.json, whichever package is installed, on simulated data.
# Run it from this folder: Rscript regression.R
set.seed(11)
n <- 90
data <- data.frame(a = round(rnorm(n), 3), b = round(3 * rnorm(n) + 5, 3), c = round(runif(n), 3),
                   g = sample(c("p", "q", "r", "s"), n, TRUE), w = sample(1:3, n, TRUE),
                   shift = round(0.2 * rnorm(n), 3), site = sample(c("u", "v"), n, TRUE))
eta <- with(data, 0.8 * a - 0.2 * (b - 5) + (g == "r") + 0.3 * a * (b - 5))
data$y <- round(eta + rnorm(n), 3)
data$y2 <- round(data$c - eta + rnorm(n), 3)
data$event <- rbinom(n, 1, plogis(eta))
data$count <- rpois(n, exp(eta / 2))
data$kind <- c("k", "l", "m")[max.col(cbind(eta, 0, -eta) + matrix(rlogis(3 * n), n))]
data$time <- ceiling(8 * rexp(n, exp(eta / 2))) + 1
data$entry <- floor(data$time * runif(n) / 2)
x <- model.matrix(~ a * b + c + g, data)[, -1]
right <- "a*b + c + g"
case <- function(left, family, penalty, lam, params, ...) {
  list(formula = paste(left, "~", right), family = family, penalty = penalty, lam = lam,
       params = unname(as.matrix(params)), options = list(...))
}

if (requireNamespace("glmnet", quietly = TRUE)) {
  library(glmnet)
  library(survival)
  fit <- function(y, family, lam, ...) {
    beta <- coef(glmnet(x, y, family = family, lambda = lam, control = list(thresh = 1e-22, maxit = 1e8), ...))
    if (is.list(beta)) do.call(cbind, beta) else beta
  }
  cases <- with(data, list(
    case("y", "gaussian", "lasso", 0.08, fit(y, "gaussian", 0.08, weights = w), weights = "w"),
    case("y", "gaussian", "lasso", 0.1, fit(y, "gaussian", 0.1, standardize = FALSE), standardize = FALSE),
    case("event", "binomial", "elastic_net", 0.03, fit(event, "binomial", 0.03, alpha = 0.5)),
    case("event", "binomial", "ridge", 0.1, fit(event, "binomial", 0.1, alpha = 0)),
    case("count", "poisson", "lasso", 0.05, fit(count, "poisson", 0.05, offset = shift), offset = "shift"),
    case("kind", "multinomial", "lasso", 0.02, fit(kind, "multinomial", 0.02)),
    case("Surv(time, event)", "cox", "lasso", 0.03, fit(Surv(time, event), "cox", 0.03, cox.ties = "efron"))
  ))
  cox <- coxph(Surv(entry, time, event) ~ a + b + strata(site), data, eps = 1e-12, toler.chol = 1e-14)
  times <- c(2, 5, 9)
  curves <- t(sapply(1:4, function(i) summary(survfit(cox, data[i, ]), times = times, extend = TRUE)$surv))
  extra <- list(cox = list(params = unname(coef(cox)), concordance = unname(cox$concordance["concordance"]),
                           martingale = unname(resid(cox)), deviance = unname(resid(cox, "deviance")),
                           times = times, survival = curves))
  name <- "glmnet"
} else {
  library(grpreg)
  group <- c(1, 2, 3, 4, 4, 4, 5)
  fit <- function(x, y, group, family, lam, ...) {
    coef(grpreg(x, y, group, family = family, lambda = lam * c(8, 4, 2, 1.4, 1), eps = 1e-12, max.iter = 1e7, ...))[, 5]
  }
  # Strong heredity is the group lasso on a design that repeats each interaction's parents.
  latent <- fit(x[, c(1:6, 1, 2, 7)], data$y, c(1, 2, 3, 4, 4, 4, 5, 5, 5), "gaussian", 0.1)
  cases <- with(data, list(
    case("y", "gaussian", "group_lasso", 0.1, fit(x, y, group, "gaussian", 0.1)),
    case("event", "binomial", "group_lasso", 0.02, fit(x, event, group, "binomial", 0.02)),
    case("count", "poisson", "group_lasso", 0.05, fit(x, count, group, "poisson", 0.05)),
    case("y", "gaussian", "group_scad", 0.02, fit(x, y, group, "gaussian", 0.02, penalty = "grSCAD")),
    case("y", "gaussian", "group_mcp", 0.02, fit(x, y, group, "gaussian", 0.02, penalty = "grMCP")),
    case("y", "gaussian", "group_exponential", 0.02, fit(x, y, group, "gaussian", 0.02, penalty = "gel")),
    case("y", "gaussian", "composite_mcp", 0.02, fit(x, y, group, "gaussian", 0.02, penalty = "cMCP")),
    case("y", "gaussian", "strong_heredity", 0.1, c(latent[1:7] + c(0, latent[8:9], 0, 0, 0, 0), latent[10]))
  ))
  extra <- list()
  name <- "grpreg"
}
source <- paste(name, packageVersion(name))
jsonlite::write_json(c(list(source = source, data = data, cases = cases), extra), paste0("regression_", name, ".json"),
                     digits = 12, auto_unbox = TRUE, dataframe = "columns")
