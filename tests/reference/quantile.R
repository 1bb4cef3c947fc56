# Writes quantile.json: Rscript tests/reference/quantile.R, with quantreg, conquer and jsonlite installed.
library(quantreg)
set.seed(1)
n <- 400
data <- data.frame(a = round(rnorm(n), 4), b = round(runif(n), 4), g = sample(c("u", "v", "w"), n, TRUE))
data$y <- round(1 + data$a - 2 * data$b + (data$g == "w") + (1 + data$b) * rt(n, 5), 4)
data$w <- round(runif(n, 0.5, 2), 4)
x <- model.matrix(~ a + b + g, data)[, -1]
bandwidth <- 0.4

at <- function(tau) {
  fit <- rq(y ~ a + b + g, tau, data)
  smoothed <- conquer::conquer(x, data$y, tau, h = bandwidth, tol = 1e-12, iteMax = 1e5, ci = "asymptotic")
  list(
    tau = tau,
    rq = coef(fit),
    weighted = coef(rq(y ~ a + b + g, tau, data, weights = w)),
    rq_errors = summary(fit, se = "ker")$coefficients[, 2],
    r1 = 1 - fit$rho / rq(y ~ 1, tau, data)$rho,
    conquer = as.vector(smoothed$coeff),
    conquer_errors = as.vector(smoothed$asyCI[, 2] - smoothed$asyCI[, 1]) / (2 * qnorm(0.975))
  )
}
answers <- list(data = data, bandwidth = bandwidth, fits = lapply(c(0.11, 0.5, 0.87), at))
jsonlite::write_json(answers, "tests/reference/quantile.json", digits = NA, auto_unbox = TRUE, dataframe = "columns")
