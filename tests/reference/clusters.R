# Writes clusters.json: clustered errors from sandwich and survival, on a table that is stored with them.
# Run it in this folder: Rscript clusters.R
library(sandwich)
library(survival)
set.seed(1)
id <- rep(1:60, times = rep(c(3, 6, 12), 20))
n <- length(id)
d <- data.frame(id = id, x = round(rnorm(n) + rnorm(60)[id], 2), z = round(rnorm(60), 2)[id], site = id %% 2)
eta <- 0.5 * d$x + 0.7 * rnorm(60)[id]
d$y <- round(eta + rnorm(n), 2)
d$b <- rbinom(n, 1, plogis(eta))
d$k <- rpois(n, exp(eta))
d$start <- round(runif(n, 0, 0.2), 6)
d$stop <- round(d$start + 0.001 + rexp(n, exp(eta)), 6)
d$event <- rbinom(n, 1, 0.8)
errors <- function(fit, type) sqrt(diag(vcovCL(fit, cluster = d$id, type = type)))[c("x", "z")]
cox <- coxph(Surv(start, stop, event) ~ x + z + strata(site) + cluster(id), d)
jsonlite::write_json(list(
  data = as.list(d),
  gaussian = errors(lm(y ~ x + z, d), "HC2"),
  binomial = errors(glm(b ~ x + z, binomial, d), "HC2"),
  poisson = errors(glm(k ~ x + z, poisson, d), "HC2"),
  gaussian_cr1 = errors(lm(y ~ x + z, d), "HC1"),
  cox = sqrt(diag(vcov(cox)))
), "clusters.json", digits = NA)
