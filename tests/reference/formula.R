# Writes formula.json: R's model matrices on simulated data, for training rows and for new ones.
# Run from this folder: Rscript formula.R
library(splines)
set.seed(11)
simulate <- function(n, spread) data.frame(
  y = round(rexp(n) + 0.1, 2), x = round(rnorm(n, sd = spread), 2), z = round(runif(n, 1, 9 * spread), 2),
  k = sample(rep_len(1:4, n)), t = sample(rep_len(c(0, 0, 0, 0, 1, 2, 3, 5, 9), n)),
  a = sample(rep_len(c("p", "q", "r"), n)), b = sample(rep_len(c("u", "v", "w"), n)),
  g = sample(rep_len(c("no", "yes"), n)), flag = sample(rep_len(c(TRUE, FALSE), n)))
train <- simulate(18, 1)
new <- simulate(5, 3)
formulas <- c(
  "y ~ .", "log(y) ~ . - a", "y ~ 0 + a", "y ~ x + a + b - 1", "y ~ 0 + x:a + b", "y ~ 0 + a:b", "y ~ a:b",
  "y ~ a*b", "y ~ b + a:b", "y ~ a/b", "y ~ a + b %in% a", "y ~ (a + g)/x", "y ~ x:a + x:b", "y ~ x:z + x:a",
  "y ~ a:g + a:b", "y ~ a*g*x", "y ~ a*g*x - a:g", "y ~ (x + z + g + flag)^3", "y ~ (x + z:k + g)^2",
  "y ~ (x + z):(a + g)", "y ~ g + (x + z + g)^2", "y ~ 0 + flag*x", "y ~ 0 + x:a + z:a", "y ~ x + (z - 1)",
  "y ~ poly(x, 2)*a", "y ~ a + poly(x, 3):g", "y ~ poly(x, 2):poly(z, 2)", "y ~ poly(z, degree = 3, raw = TRUE)",
  "y ~ ns(x, 3) + ns(z, knots = c(6, 3))", "y ~ ns(x, df = 1) + ns(z, df = 4, intercept = TRUE)",
  "y ~ ns(x, df = 3, Boundary.knots = c(-1, 1))", "y ~ ns(t, df = 4)", "y ~ bs(t, df = 6)",
  "y ~ bs(x, df = 5) + bs(z, knots = c(6, 3), degree = 2)", "y ~ bs(z) + bs(x, df = 3, degree = 1)",
  "y ~ scale(x) + scale(z, center = FALSE) + scale(k, scale = FALSE)",
  "y ~ ordered(k)*x", "y ~ C(factor(a), contr.sum)*g + C(factor(k), contr.helmert)",
  "y ~ relevel(factor(a), ref = 'q')*x + as.factor(k)", "y ~ factor(k, levels = c(3, 1, 2, 4))",
  "y ~ factor(g, labels = c('off', 'on'))", "y ~ cut(k, 3)", "y ~ cut(x, c(-Inf, 0, 1, Inf))",
  "y ~ cut(k, c(1, 2, 4), include.lowest = TRUE) + cut(t, c(0, 2, 10), right = FALSE)",
  "y - z ~ I(k^2) + I(k^(2+1)) + I(-k^2) + I(2^-k)", "y/100 ~ I(k %% 2) + I(2 * k %% 3) + I((2 * k) %% 3) + I(-k %/% 3)",
  "y ~ log(z, 2) + log(z, base = 10) + sqrt(z) + log1p(z) + exp(x) + abs(x) + round(z, 1) + floor(x)",
  "y ~ pmin(x, 0) + pmax(x, 0, k - 3) + ifelse(flag, x, -1) + I(flag * z)",
  "y ~ I(x > 0 & z < 5 | k == 1) + I(!flag) + I(!k > 2 & flag) + I(a == 'q') + I(flag == TRUE)",
  "y ~ I(a %in% c('p', 'r')) + I(k %in% 2:3) + I(!k %in% c(1, 4)) + ifelse(x > 0, 'up', 'down')")
cases <- lapply(formulas, function(text) suppressWarnings({
  frame <- model.frame(as.formula(text), train)
  terms <- terms(frame)
  exog <- model.matrix(terms, frame)
  kept <- attr(exog, "assign") > 0
  # R keeps no training state for cut(k, 3), so new rows would get other intervals.
  fresh <- if (text != "y ~ cut(k, 3)")
    unname(model.matrix(terms, model.frame(terms, new, xlev = .getXlevels(terms, frame)),
                        contrasts.arg = attr(exog, "contrasts"))[, kept, drop = FALSE])
  list(formula = jsonlite::unbox(text), intercept = jsonlite::unbox(!all(kept)), endog = unname(model.response(frame)),
       assign = attr(exog, "assign")[kept] - 1, exog = unname(exog[, kept, drop = FALSE]), new = fresh)
}))
jsonlite::write_json(list(train = as.list(train), new = as.list(new), cases = cases), "formula.json",
                     digits = I(11), null = "null")
