# Writes fine_gray.json: cmprsk's answers on simulated competing risks. Run it in this folder with Rscript.
library(cmprsk)

set.seed(17)
n <- 150
x <- round(cbind(a = rnorm(n), b = rbinom(n, 1, 0.4), c = runif(n)), 3)
latent <- cbind(rexp(n, 0.5), rexp(n, 0.6 * exp(x %*% c(0.6, -0.5, 0))), rexp(n, 0.5 * exp(-0.7 * x[, 1])), rexp(n, 0.2))
time <- round(apply(latent, 1, min), 6)
state <- apply(latent, 1, which.min) - 1
tied <- ceiling(time * 6)

answers <- function(times, cause) {
  fit <- crr(times, state, x, failcode = cause, gtol = 1e-12, maxiter = 100)
  curves <- predict(fit, x[1:3, ])
  observed <- cuminc(times, state)[[paste(1, cause)]]
  list(
    coef = fit$coef, se = sqrt(diag(fit$var)), model_se = sqrt(diag(fit$invinf)), loglik = fit$loglik,
    times = curves[, 1], incidence = curves[, -1],
    aalen_johansen = observed$est[findInterval(curves[, 1], observed$time)]
  )
}

json <- function(value) {
  if (!is.list(value)) return(paste0("[", paste(format(c(value), digits = 12, trim = TRUE), collapse = ","), "]"))
  paste0("{", paste0('"', names(value), '":', sapply(value, json), collapse = ",\n"), "}")
}
writeLines(json(list(
  data = list(time = time, tied = tied, state = state, a = x[, 1], b = x[, 2], c = x[, 3]),
  "time 1" = answers(time, 1), "time 2" = answers(time, 2), "tied 1" = answers(tied, 1), "tied 3" = answers(tied, 3)
)), "fine_gray.json")
