# mgcv's REML fits of smooths, with their standard errors, on simulated rows that are stored with them.
# Run from this folder: Rscript smooths.R
library(mgcv)

set.seed(1)
n <- 300
d <- data.frame(
  x = round(runif(n), 3), z = round(rnorm(n), 2), skewed = round(rlnorm(n), 2) + 0.01, hour = sample(0:24, n, TRUE),
  w = round(rnorm(n, 1), 2), g = factor(sample(c("a", "b"), n, TRUE))
)
noisy <- function(mean, sd) round(mean + rnorm(n, sd = sd), 2)
# The first is Gu and Wahba's test function, which takes all of a default basis.
d$bump <- with(d, noisy(0.2 * x^11 * (10 * (1 - x))^6 + 10 * (10 * x)^3 * (1 - x)^10 + sin(1.5 * z), 1))
d$saturating <- with(d, noisy(log1p(skewed), 0.4))
d$daily <- with(d, noisy(sin(2 * pi * hour / 24), 0.5))
d$grouped <- with(d, noisy(ifelse(g == "a", sin(6 * x), 1 + 4 * (x - 0.3)^2), 0.4))
d$varying <- with(d, noisy(w * cos(5 * x), 0.5))
d$surface <- with(d, noisy(sin(3 * x) * z + x^2, 0.4))
d$yes <- with(d, rbinom(n, 1, plogis(2 * sin(6 * x))))

cases <- c(
  "bump ~ s(x) + s(z)", "bump ~ s(x, k=20) + s(z, bs='cr')", "saturating ~ s(skewed)", "saturating ~ s(log(skewed))",
  "daily ~ s(hour, bs='cc')", "grouped ~ g + s(x, by=g)", "varying ~ s(x, by=w)",
  "surface ~ s(x) + s(z) + ti(x, z)", "surface ~ te(x, z)", "yes ~ s(x)"
)
rows <- 1:60
fitted <- function(formula) {
  family <- if (startsWith(formula, "yes")) "binomial" else "gaussian"
  fit <- gam(as.formula(formula), family, d, method = "REML")
  predicted <- predict(fit, d[rows, ], se.fit = TRUE)
  list(family = family, linear = as.vector(predicted$fit), se = as.vector(predicted$se.fit), edf = I(summary(fit)$edf))
}
results <- list(data = d, fits = sapply(cases, fitted, simplify = FALSE))
jsonlite::write_json(results, "smooths.json", dataframe = "columns", digits = 4, auto_unbox = TRUE)
