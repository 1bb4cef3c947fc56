# Writes double.json: simulated data, with hdm's plug-in lasso and double selection on it.
# Run it from this folder: Rscript double.R
library(hdm)
set.seed(5)
n <- 200
p <- 20
x <- round(matrix(rnorm(n * p), n) %*% chol(0.4^abs(outer(1:p, 1:p, "-"))), 2)
colnames(x) <- paste0("x", 1:p)
x <- x * rep(c(1, 10), each = n)
d <- round(x[, 1] - x[, 5] + 0.08 * x[, 8] + rnorm(n), 2)
y <- round(0.5 * d - 0.5 * x[, 1] + 2 * x[, 3] + 0.15 * x[, 12] + (0.5 + abs(x[, 3])) * rnorm(n), 2)
event <- rbinom(n, 1, plogis(0.5 * d + 1.5 * x[, 3]))
lasso <- rlasso(x, y)
effect <- rlassoEffect(x, y, d, method = "double selection")
logit <- rlassologitEffect(x, event, d)
answers <- list(
  data = data.frame(x, d, y, event),
  lambda0 = lasso$lambda0, loadings = as.vector(lasso$loadings), selected = colnames(x)[lasso$index],
  effect = list(estimate = unname(effect$alpha), se = unname(effect$se), controls = colnames(x)[effect$selection.index]),
  logit = list(estimate = unname(logit$alpha), se = unname(logit$se))
)
jsonlite::write_json(answers, "double.json", dataframe = "columns", digits = NA, auto_unbox = TRUE)
