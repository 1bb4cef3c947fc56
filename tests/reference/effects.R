# Average marginal effects and contrasts from marginaleffects, on simulated rows that are stored with them.
# Run from this folder: Rscript effects.R
library(marginaleffects)
library(splines)

set.seed(1)
n <- 600
d <- data.frame(
  x = round(rlnorm(n), 2) + 0.05, z = round(rnorm(n), 2), flag = rbinom(n, 1, 0.4),
  g = sample(c("a", "b", "c"), n, TRUE), t = round(runif(n, 0.5, 3), 1), w = sample(1:3, n, TRUE)
)
eta <- with(d, 0.5 * log(x) + 0.4 * z * (g == "b") - 0.5 * flag + 0.3 * (g == "c"))
d$y <- round(eta + rnorm(n), 2)
d$yes <- rbinom(n, 1, plogis(eta))
d$count <- rpois(n, d$t * exp(eta))
d$amount <- round(rgamma(n, 4, 4 / exp(eta)), 3)
d$class <- c("p", "q", "r")[findInterval(eta + rlogis(n), c(-0.7, 0.7)) + 1]

simple <- "log(x) + z * g + flag"
tight <- glm.control(epsilon = 1e-13, maxit = 100)
of <- function(left, terms) as.formula(paste(left, "~", terms))
# The knots are given, as marginaleffects finds those of ns(z, 3) anew on the rows that it has shifted.
fits <- list(
  gaussian = lm(of("y", simple), d),
  binomial = glm(of("yes", "log(x) + ns(z, knots = c(-0.5, 0.5), Boundary.knots = c(-2, 2)) + flag * g"), binomial, d, control = tight),
  poisson = glm(of("count", paste(simple, "+ offset(log(t))")), poisson, d, control = tight),
  gamma = glm(of("amount", simple), Gamma("log"), d, control = tight),
  weighted = glm(of("yes", simple), binomial, d, weights = w, control = tight),
  multinomial = nnet::multinom(of("class", simple), d, reltol = 1e-14, maxit = 1000, trace = FALSE)
)
columns <- function(table) as.data.frame(table)[intersect(c("group", "term", "contrast", "estimate", "std.error"), names(table))]
margins <- function(name) {
  weights <- if (name == "weighted") "w" else FALSE
  found <- avg_slopes(fits[[name]], variables = c("x", "z", "flag", "g"), newdata = d, wts = weights,
                      eps = 1e-6, numderiv = list("fdcenter", eps = 1e-4))
  columns(found)
}
row <- data.frame(x = 1, z = 0.5, flag = 1, g = "b", t = 1, w = 1)
contrast <- function(fit, type) columns(comparisons(fit, variables = list(x = c(1, 3)), newdata = row, type = type,
                                                    numderiv = list("fdcenter", eps = 1e-4)))
results <- list(
  data = d,
  margins = sapply(names(fits), margins, simplify = FALSE),
  sandwich = columns(avg_slopes(fits$gaussian, variables = c("x", "z", "flag", "g"), vcov = "HC2", eps = 1e-6)),
  link = contrast(fits$binomial, "link"),
  response = contrast(fits$binomial, "response")
)
jsonlite::write_json(results, "effects.json", dataframe = "columns", digits = 10)
